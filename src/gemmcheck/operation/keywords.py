"""The front end that reads hipBLASLt's keywords into the statement of one dense product."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Array, format_of
from gemmcheck.formats.sparsity import decompress
from gemmcheck.operation.functions import require_activation
from gemmcheck.operation.graph import Product
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation, real_parts
from gemmcheck.operation.scales import operand_of
from gemmcheck.operation.sizes import require_checkable_size
from gemmcheck.operation.statement import Statement
from gemmcheck.operation.terms import TERMS, Tensor, Terms
from gemmcheck.operation.zero_points import less_zero_points
from gemmcheck.resident.places import beside, workplace

_NUMBERS = ("factor", "addend", "output_factor")


def operation_of(a: Tensor, b: Tensor, **terms: Unpack[Terms]) -> Operation:
    """The operation of a dense product. `a` is [..., m, k], `b` is [..., k, n], and batch axes broadcast."""
    for name in terms.keys() - TERMS.keys():
        raise unknown_name("keyword", name, TERMS)
    return dense_statement(*matrices_of(a, b, terms), terms).operation()


def matrices_of(a: Tensor, b: Tensor, terms: Mapping[str, Any]) -> tuple[Array, Array]:
    """A and B as arrays, with the zeros put back into one that is compressed."""
    a, b = as_array(a), as_array(b)
    if min(a.ndim, b.ndim) >= 2:
        if (metadata := terms.get("a_metadata")) is not None:
            a = decompress(a, as_array(metadata))
        if (metadata := terms.get("b_metadata")) is not None:
            b = decompress(b.mT, np.atleast_2d(as_array(metadata)).mT).mT
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise InputError(f"{shapes_of(a, b)}, but they must be [..., m, k] and [..., k, n]")
    return a, b


def shapes_of(a: Array, b: Array) -> str:
    """The start of a message about the two."""
    return f"a is {list(a.shape)} and b is {list(b.shape)}"


def dense_statement(a: Array, b: Array, terms: Mapping[str, Any]) -> Statement:
    """That of every row of A with every column of B, in each batch."""
    try:
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"{shapes_of(a, b)}, and their batch axes don't broadcast") from None
    require_checkable_size(math.prod(batches), a.shape[-2], b.shape[-1], a.shape[-1])
    return statement_of(a, b, batches, terms)


def statement_of(a: Array, b: Array, batches: tuple[int, ...], terms: Mapping[str, Any]) -> Statement:
    """As `dense_statement`, with A and B broadcast to these batch axes, however large that makes it."""
    shape, a, b = (*batches, a.shape[-2], b.shape[-1]), beside(workplace(), a), beside(workplace(), b)
    kinds = {format_of(a.dtype).kind, format_of(b.dtype).kind}
    is_complex = "complex" in kinds
    if "scale" in kinds or (is_complex and a.dtype != b.dtype):
        raise InputError(f"cannot multiply {a.dtype} by {b.dtype}")
    left, a_factor = _operand("a", a, terms, batches, kinds)
    right, b_factor = _operand("b", b, terms, batches, kinds)
    product = Product(*_as_real(left, right)) if is_complex else Product(left, right)

    numbers = {
        name: beside(a, numbers_of(name, value))
        for name, value in terms.items()
        if value is not None and (TERMS[name].role in _NUMBERS or name == "e")
    }
    numbers |= {name: x for name, x in {"a_scale": a_factor, "b_scale": b_factor}.items() if x is not None}
    ignored_c = _without_unused_c(numbers)
    activation, arguments = terms.get("activation"), _arguments(terms.get("activation_args"))
    require_activation(activation, arguments, has_e="e" in numbers)
    if activation and is_complex:
        raise InputError("a complex product has no activation")
    c = as_array(terms["c"]) if "c" in numbers else None
    strides = None if c is None or c.shape != shape else tuple(x // c.itemsize for x in c.strides)
    with_zeros = ((name, x) for name, x in (("a", a), ("b", b)) if terms.get(f"{name}_zero") is not None)
    codes = {name: operand_of(name, x, None, batches)[0] for name, x in with_zeros}
    return Statement(
        product, shape, is_complex, numbers, ignored_c, activation, arguments, c_strides=strides, codes=codes
    )


def numbers_of(name: str, value: Tensor) -> Array:
    """A copy as float64, or complex128."""
    array = as_array(value)
    if not np.can_cast(array.dtype, np.complex128):
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _operand(
    name: str, matrix: Array, terms: Mapping[str, Any], batches: tuple[int, ...], kinds: set[Any]
) -> tuple[Operand, Array | None]:
    if (zero := terms.get(f"{name}_zero")) is None:
        return operand_of(name, matrix, terms.get(f"{name}_scale"), batches)
    differences = less_zero_points(
        name, matrix, beside(matrix, as_array(zero)), must_be_whole=kinds == {"integer"}
    )
    return operand_of(name, differences, terms.get(f"{name}_scale"), batches, format_of(matrix.dtype))


def _arguments(value: Tensor) -> tuple[float, ...]:
    numbers = numbers_of("activation_args", () if value is None else value)
    if np.iscomplexobj(numbers) or np.isnan(numbers).any():
        raise InputError("activation_args must be real numbers")
    return tuple(numbers.ravel().tolist())


def _as_real(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    if a.scales is not None or b.scales is not None:
        raise InputError("a complex product has no block scales")
    batch, n, k = b.values.shape
    pairs = np.empty((batch, n, 2, k, 2), b.values.real.dtype)
    pairs[:, :, 0, :, 0] = pairs[:, :, 1, :, 1] = b.values.real
    pairs[:, :, 1, :, 0] = b.values.imag
    pairs[:, :, 0, :, 1] = -b.values.imag
    return Operand(real_parts(a.values)), Operand(pairs.reshape(batch, 2 * n, 2 * k))


def _without_unused_c(numbers: dict[str, Array]) -> Array | None:
    """Takes out, and returns, a C that beta = 0 leaves out."""
    beta = numbers.get("beta")
    if beta is None and "c" in numbers:
        raise InputError("c is given without beta; say beta=1 to add it, or beta=0 to ignore it")
    if beta is None or not beta.any():
        return numbers.pop("c", None)
    if "c" not in numbers:
        raise InputError("beta is not 0, but there is no c")
    return None
