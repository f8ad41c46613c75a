"""The front end that builds an operation's graph from hipBLASLt's keywords."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Unpack

import numpy as np

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Array, Format, format_of
from gemmcheck.operation.functions import require_activation
from gemmcheck.operation.graph import Constant, Node, Product, step
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation, real_parts
from gemmcheck.operation.precision import QUANTISED_BITS
from gemmcheck.operation.scales import batched, broadcasts_to, operand_of
from gemmcheck.operation.sizes import require_checkable_size
from gemmcheck.operation.terms import TERMS, Role, Tensor, Terms, terms_with


def operation_of(a: Tensor, b: Tensor, **terms: Unpack[Terms]) -> Operation:
    """The operation with the output `d`. `a` is [..., m, k], `b` is [..., k, n], and batch axes broadcast."""
    return statement_of(a, b, **terms).operation()


def statement_of(a: Tensor, b: Tensor, **terms: Unpack[Terms]) -> "Statement":
    """As `operation_of`, but short of the graph, so that a gated activation can be stated too."""
    for name in terms.keys() - TERMS.keys():
        raise unknown_name("keyword", name, TERMS)
    a, b = as_array(a), as_array(b)
    shape = _output_shape(a, b)
    kinds = {format_of(a.dtype).kind, format_of(b.dtype).kind}
    is_complex = "complex" in kinds
    if "scale" in kinds or (is_complex and a.dtype != b.dtype):
        raise InputError(f"cannot multiply {a.dtype} by {b.dtype}")
    left, a_factor = operand_of("a", a, terms.get("a_scale"), shape[:-2])
    right, b_factor = operand_of("b", b, terms.get("b_scale"), shape[:-2])
    product = Product(*_as_real(left, right)) if is_complex else Product(left, right)

    numbers = {
        name: _numbers(name, value)
        for name, value in terms.items()
        if value is not None and TERMS[name].role not in ("scale", "activation")
    }
    numbers |= {name: x for name, x in {"a_scale": a_factor, "b_scale": b_factor}.items() if x is not None}
    ignored_c = _without_unused_c(numbers)
    activation, arguments = terms.get("activation"), _arguments(terms.get("activation_args"))
    require_activation(activation, arguments, may_be_gated=True)
    if activation and is_complex:
        raise InputError("a complex product has no activation")
    return Statement(product, shape, is_complex, numbers, ignored_c, activation, arguments)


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


def _numbers(name: str, value: Tensor) -> Array:
    """A copy as float64, or complex128."""
    array = as_array(value)
    if not np.can_cast(array.dtype, np.complex128):
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _arguments(value: Tensor) -> tuple[float, ...]:
    numbers = _numbers("activation_args", () if value is None else value)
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


@dataclass(frozen=True)
class Statement:
    """What the keywords say. It makes a graph's constants by broadcasting the terms over the real output."""

    product: Product
    shape: tuple[int, ...]  # of a @ b
    is_complex: bool
    numbers: dict[str, Array]  # the terms that were given, with the scales that don't vary along k
    ignored_c: Array | None
    activation: str | None
    arguments: tuple[float, ...]

    def operation(self) -> Operation:
        require_activation(self.activation, self.arguments)
        product, c = self.product, self.ignored_c
        is_whole = product.a.format.kind == product.b.format.kind == "integer"
        node = self.scaled(step("to_float", product) if is_whole else product)
        for name in self.given("addend"):
            node = step("add", node, self.addend(name))
        if self.activation:
            node = step(self.activation, node, parameters=self.arguments)
        for name in self.given("output_factor"):
            node = step("multiply", node, self.multiplier(name, TERMS[name].title, self.product_of([name])))
        ignored = None if c is None or c.shape != self.shape else Constant("c", "C", self._spread_addend(c))
        dequantised = self._dequantised if self.quantised else None
        return Operation(product, {"d": node}, self.shape, self.is_complex, ignored, dequantised=dequantised)

    def given(self, role: Role) -> list[str]:
        """The names of the terms with this role that were given."""
        return [name for name in terms_with(role) if name in self.numbers]

    @property
    def quantised(self) -> str | None:
        """`a` or `b`, if that operand alone has up to 8 bits, and it has scales."""
        narrow = [(name, x) for name, x in vars(self.product).items() if x.format.bits <= QUANTISED_BITS]
        scaled = [name for name, x in narrow if x.scales is not None or f"{name}_scale" in self.numbers]
        return scaled[0] if scaled and len(narrow) == 1 else None

    def with_scales_inside(self) -> "Statement":
        """With the quantised operand's scales on that operand, even if they don't vary along k."""
        name, numbers = self.quantised, dict(self.numbers)
        if not name or (factor := numbers.pop(f"{name}_scale", None)) is None:
            return self
        values = getattr(self.product, name).values
        scales = batched(factor if name == "a" else factor.mT, self.shape[:-2])
        operand = Operand(values, np.broadcast_to(scales, (*values.shape[:2], 1)), max(1, values.shape[2]))
        return replace(self, product=replace(self.product, **{name: operand}), numbers=numbers)

    def _dequantised(self, format: Format) -> Operation:
        """A kernel multiplies elements and scales in f32, or in a narrower type that gives the same."""
        inside, name = self.with_scales_inside(), str(self.quantised)
        operand = getattr(inside.product, name)
        with np.errstate(all="ignore"):
            values = operand.values.astype(np.float32) * operand.spread_scales().astype(np.float32)
        product = replace(inside.product, **{name: Operand(values).cast(format)})
        return replace(inside, product=product).operation()

    def scaled(self, node: Node) -> Node:
        """The node times alpha, and times the scales that don't vary along k."""
        names = [*self.given("factor"), *self.given("scale")]
        if not names:
            return node
        factor, title = self.product_of(names), "alpha (with any tensor or vector scales)"
        real = self.multiplier("alpha", title, factor.real)
        if np.iscomplexobj(factor):
            return step("complex_scale", node, real, self.multiplier("alpha_imag", title, factor.imag))
        return step("scale", node, real)

    def addend(self, name: str) -> Constant:
        """The term times its own factors."""
        names = [other for other in (*terms_with("factor", name), name) if other in self.numbers]
        title = " · ".join(TERMS[other].title for other in names if not TERMS[other].folded_into)
        return Constant(name, title, self._spread_addend(self.product_of(names)))

    def multiplier(self, name: str, title: str, factor: Array) -> Constant:
        spread = self._spread(factor)
        return Constant(name, title, spread.repeat(2, axis=2) if self.is_complex else spread)

    def product_of(self, names: list[str]) -> Array:
        for name in names:
            term = self.numbers[name]
            if not broadcasts_to(term.shape, self.shape):
                raise InputError(
                    f"{name} is {list(term.shape)}, which doesn't broadcast to D, {list(self.shape)}"
                )
            if np.iscomplexobj(term) and (not self.is_complex or TERMS[name].role == "output_factor"):
                raise InputError(f"{name} must be real")
        with np.errstate(all="ignore"):
            return np.asarray(reduce(np.multiply, (self.numbers[name] for name in names)))

    def _spread(self, term: Array) -> Array:
        return batched(np.broadcast_to(term, self.shape), self.shape[:-2])

    def _spread_addend(self, term: Array) -> Array:
        return real_parts(self._spread(term).astype(np.complex128)) if self.is_complex else self._spread(term)
