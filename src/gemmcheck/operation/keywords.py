"""A GEMM with its data, checked and brought into one form: real, with a single batch axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import FORMATS, Array, Floats, format_of
from gemmcheck.formats.catalog import USUAL_BLOCK as USUAL_BLOCK
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.operand import Operand
from gemmcheck.problems.problem import (
    TILE_SIDES,
    Problem,
    is_block_length,
    require_activation,
    require_checkable_size,
)

Tensor = Any  # a NumPy array, a PyTorch tensor or, where it makes sense, a number


class Terms(TypedDict, total=False):
    """The keywords of D = d_scale · activation(alpha · (a_scale · A) @ (b_scale · B) + beta · C + bias)."""

    a_scale: Tensor
    b_scale: Tensor
    alpha: Tensor
    beta: Tensor
    c: Tensor
    bias: Tensor
    activation: str | None
    activation_args: tuple[float, ...]
    d_scale: Tensor
    alpha_vector: Tensor  # hipBLASLt's further factors on alpha
    c_scale: Tensor  # and on beta


@dataclass(frozen=True)
class Operation:
    """A complex product is held as a real one with twice the k and twice the columns."""

    a: Operand
    b: Operand
    epilogue: Epilogue
    output_shape: tuple[int, ...]  # as the user sees D
    is_complex: bool
    ignored_c: Array | None  # a C that beta = 0 leaves out, for the diagnosis

    @property
    def shape(self) -> tuple[int, int, int]:
        """[batch, m, n] of the real output."""
        return self.a.values.shape[0], self.a.values.shape[1], self.b.values.shape[1]

    @property
    def k(self) -> int:
        return int(self.a.values.shape[2])

    def flatten(self, d: Array) -> Array:
        """An output as the user sees it, as [batch, m, n]."""
        return (_parts(d) if self.is_complex else d).reshape(self.shape)

    def unflatten(self, values: Floats) -> Array:
        return (values.view(np.complex128) if self.is_complex else values).reshape(self.output_shape)


def operation_of(a: Tensor, b: Tensor, **terms: Unpack[Terms]) -> Operation:
    """`a` is [..., m, k] and `b` is [..., k, n]; the leading axes broadcast."""
    for name in terms.keys() - Terms.__annotations__.keys():
        raise unknown_name("keyword", name, Terms.__annotations__)
    a, b = as_array(a), as_array(b)
    shape = _output_shape(a, b)
    kinds = {format_of(a.dtype).kind, format_of(b.dtype).kind}
    is_complex = "complex" in kinds
    if "scale" in kinds or (is_complex and a.dtype != b.dtype):
        raise InputError(f"cannot multiply {a.dtype} by {b.dtype}")
    left, a_factor = _operand("a", a, terms.get("a_scale"), shape[:-2])
    right, b_factor = _operand("b", b, terms.get("b_scale"), shape[:-2])
    if is_complex:
        left, right = _as_real(left, right)

    def numbers(*names: str) -> dict[str, Array | None]:
        return {name: _numbers(name, terms.get(name)) for name in names}

    c, beta = numbers("c", "beta").values()
    if beta is None and c is not None:
        raise InputError("c is given without beta; say beta=1 to add it, or beta=0 to ignore it")
    uses_c = beta is not None and bool(beta.any())
    if uses_c and c is None:
        raise InputError("beta is not 0, but there is no c")
    spread = _Spreader(shape, is_complex)
    factor = spread.product(**numbers("alpha", "alpha_vector"), a_scale=a_factor, b_scale=b_factor)
    twisted = factor is not None and np.iscomplexobj(factor)
    epilogue = Epilogue(
        factor=spread.multiplier(None if factor is None else factor.real),
        twist=spread.multiplier(factor.imag if factor is not None and twisted else None),
        c=spread.addend(spread.product(beta=beta, **numbers("c_scale"), c=c) if uses_c else None),
        bias=spread.addend(spread.product(**numbers("bias"))),
        activation=terms.get("activation"),
        activation_args=_arguments(terms.get("activation_args")),
        d_scale=spread.multiplier(spread.product(**numbers("d_scale"))),
    )
    require_activation(epilogue.activation, epilogue.activation_args)
    if is_complex and epilogue.activation:
        raise InputError("a complex product has no activation")
    ignored_c = None if uses_c or c is None or c.shape != shape else spread.addend(c)
    return Operation(left, right, epilogue, shape, is_complex, ignored_c)


def operation_for(problem: Problem, tensors: Mapping[str, Any]) -> Operation:
    """A problem with its generated inputs."""
    return operation_of(**tensors, activation=problem.activation, activation_args=problem.activation_args)


def _output_shape(a: Array, b: Array) -> tuple[int, ...]:
    shapes = f"a is {list(a.shape)} and b is {list(b.shape)}"
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise InputError(f"{shapes}, but they must be [..., m, k] and [..., k, n]")
    try:
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"{shapes}, and their batch axes don't broadcast") from None
    require_checkable_size(math.prod(batches), a.shape[-2], b.shape[-1], a.shape[-1])
    return (*batches, a.shape[-2], b.shape[-1])


def _numbers(name: str, value: Tensor) -> Array | None:
    """As float64, or complex128."""
    if value is None:
        return None
    array = as_array(value)
    if not np.can_cast(array.dtype, np.complex128):
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _arguments(value: Tensor) -> tuple[float, ...]:
    numbers = _numbers("activation_args", value)
    if numbers is not None and (np.iscomplexobj(numbers) or np.isnan(numbers).any()):
        raise InputError("activation_args must be real numbers")
    return () if numbers is None else tuple(numbers.ravel().tolist())


def _batched(array: Array, batches: tuple[int, ...]) -> Array:
    return np.broadcast_to(array, (*batches, *array.shape[-2:])).reshape(
        math.prod(batches), *array.shape[-2:]
    )


def _operand(
    name: str, matrix: Array, scale: Tensor, batches: tuple[int, ...]
) -> tuple[Operand, Array | None]:
    """The operand, and its scale as a factor of D if that doesn't vary along k."""

    def k_last(array: Array) -> Array:
        return array if name == "a" else array.swapaxes(-1, -2)

    values = _batched(k_last(matrix), batches)
    if scale is None:
        return Operand(values), None
    given = as_array(scale)
    if given.dtype == np.int64:  # as Python's whole numbers arrive
        given = given.astype(np.float64)
    scales = given.reshape(-1, 1) if given.ndim < 2 else k_last(given)
    rows, k = values.shape[1:]
    span = _span(rows, k, *scales.shape[-2:], may_be_tiles=given.ndim > 1)
    row_block, block = span or (1, 1)
    if scales.dtype == np.uint8 and (block == 32 or scales.shape[-1] == 1):  # MX scales travel as bytes
        scales = scales.view(FORMATS["e8m0"].dtype)
    wanted = "[m] or [m, k/block]" if name == "a" else "[n] or [k/block, n]"
    misfit = InputError(
        f"{name}_scale is {list(given.shape)}, which does not tile {name}, {list(matrix.shape)};"
        f" give a scalar, {wanted}, with block a power of two, unpadded and unswizzled"
    )
    if span is None or not _fits(scales.shape[:-2], batches):
        raise misfit
    if scales.dtype == np.uint8:
        raise InputError(f"{name}_scale holds bytes, one per {block} along k; state its format (e4m3, e8m0)")
    format = format_of(scales.dtype)
    if format.kind not in ("float", "scale"):
        raise InputError(f"{name}_scale must be real floating point, not {scales.dtype}")
    if scales.shape[-1] > 1 and not is_block_length(block, format.name):
        raise misfit
    if scales.shape[-2] != 1:
        scales = scales.repeat(row_block, axis=-2)[..., :rows, :]
    if scales.shape[-1] == 1:
        if (usual := USUAL_BLOCK.get(format.name, 0)) < max(k, 1):
            return Operand(values), k_last(scales.astype(np.float64))
        block = usual
    scales = np.broadcast_to(scales, (*scales.shape[:-2], rows, scales.shape[-1]))
    return Operand(values, _batched(scales, batches), block), None


def _span(rows: int, k: int, down: int, along: int, *, may_be_tiles: bool) -> tuple[int, int] | None:
    """The rows and the steps along k that share each of `down` × `along` scales. The last may be ragged.

    Few spans are admitted, or scales that are transposed or another operand's would fit one by chance.
    """
    if down == along == 1:
        return 1, max(k, 1)
    if down == rows:
        block = 1 << max(-(-k // max(along, 1)) - 1, 0).bit_length()
        return (1, block) if along in (1, -(-k // block)) else None
    sides = [side for side in TILE_SIDES if (-(-rows // side), -(-k // side)) == (down, along)]
    return (sides[0], sides[0]) if sides and may_be_tiles else None


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(
        s in (1, t) for s, t in zip(shape[::-1], target[::-1], strict=False)
    )


def _parts(array: Array) -> Array:
    return np.ascontiguousarray(array).view(array.real.dtype)


def _as_real(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    if a.scales is not None or b.scales is not None:
        raise InputError("a complex product has no block scales")
    batch, n, k = b.values.shape
    pairs = np.empty((batch, n, 2, k, 2), b.values.real.dtype)
    pairs[:, :, 0, :, 0] = pairs[:, :, 1, :, 1] = b.values.real
    pairs[:, :, 1, :, 0] = b.values.imag
    pairs[:, :, 0, :, 1] = -b.values.imag
    return Operand(_parts(a.values)), Operand(pairs.reshape(batch, 2 * n, 2 * k))


@dataclass(frozen=True)
class _Spreader:
    """Broadcasts the epilogue's terms over the real output."""

    shape: tuple[int, ...]
    is_complex: bool

    def product(self, **terms: Array | None) -> Array | None:
        product = None
        for name, term in terms.items():
            if term is None:
                continue
            if not _fits(term.shape, self.shape):
                raise InputError(
                    f"{name} is {list(term.shape)}, which doesn't broadcast to D, {list(self.shape)}"
                )
            if np.iscomplexobj(term) and (not self.is_complex or name == "d_scale"):
                raise InputError(f"{name} must be real")
            with np.errstate(all="ignore"):
                product = term if product is None else np.asarray(product * term)
        return product

    def multiplier(self, term: Array | None) -> Floats | None:
        if term is None:
            return None
        spread = _batched(np.broadcast_to(term, self.shape), self.shape[:-2])
        return spread.repeat(2, axis=2) if self.is_complex else spread

    def addend(self, term: Array | None) -> Floats | None:
        if term is None:
            return None
        spread = _batched(np.broadcast_to(term, self.shape), self.shape[:-2])
        return _parts(spread.astype(np.complex128)) if self.is_complex else spread
