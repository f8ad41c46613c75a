"""What the keywords say of one dense product, and the graph that they make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array, Format
from gemmcheck.operation.dequantising import dequantised, times_scales
from gemmcheck.operation.gates import GATED
from gemmcheck.operation.graph import Constant, Node, Product, step
from gemmcheck.operation.moves import constant, sliced
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation, real_parts
from gemmcheck.operation.precision import QUANTISED_BITS, held
from gemmcheck.operation.scales import batched, broadcasts_to
from gemmcheck.operation.source import Source, named
from gemmcheck.operation.terms import TERMS, Role, terms_with
from gemmcheck.resident.places import array_of

Lines = slice | Array  # some rows, or some columns
Naming = Callable[[str], Source | None]  # gives a step its source
ALL = slice(None)


@dataclass(frozen=True)
class Statement:
    """It makes a graph's constants by broadcasting the terms over the real output."""

    product: Product
    shape: tuple[int, ...]  # of a @ b
    is_complex: bool
    numbers: dict[str, Array]  # the terms that were given, with the scales that don't vary along k
    ignored_c: Array | None
    activation: str | None
    arguments: tuple[float, ...]
    weights_role: Role = "factor"  # that of `topk_weights`, which only a part has among its numbers
    c_strides: tuple[int, ...] | None = None  # as in `Operation`
    codes: dict[str, Operand] = field(default_factory=dict)  # of `a` or `b`, before zero points came off

    @property
    def is_gated(self) -> bool:
        return self.activation in GATED

    @property
    def output_shape(self) -> tuple[int, ...]:
        """That of D. Raises InputError if a gated activation's columns don't halve."""
        *lead, n = self.shape
        if self.is_gated and n % 2:
            raise InputError(f"{self.activation} needs as many up columns as gate columns, but b has {n}")
        return *lead, n // 2 if self.is_gated else n

    def operation(self) -> Operation:
        """With the outputs `aux` and `d`. A gated activation is no epilogue, so its `d` is its `aux`."""
        product, c = self.product, self.ignored_c
        node = self._scaled(step("to_float", product) if product.is_of_integers else product)
        for name in self.given("addend"):
            node = step("add", node, self.addend(name))
        outputs = {
            "aux": node,
            "d": node if self.is_gated else self.finished(self.activated(node, _unnamed), _unnamed),
        }
        ignored = None if c is None or c.shape != self.shape else Constant("c", "C", self._spread_addend(c))
        return Operation(
            product,
            outputs,
            self.shape,
            self.is_complex,
            ignored,
            self.c_strides,
            dequantised=self._dequantised if self.quantised else None,
            prescaled=self._prescaled if self.given("scale") else None,
        )

    def activated(self, node: Node, named: Naming = named) -> Node:
        """The activation of [batch, m, n] values."""
        if not self.activation:
            return node
        if not self.is_gated:
            e = [self.multiplier("e", "E", self.product_of(["e"]))] if "e" in self.numbers else []
            return step(self.activation, node, *e, parameters=self.arguments, source=named(self.activation))

        def applied(function: str, *inputs: Any, parameters: tuple[float, ...] = ()) -> Node:
            nodes = (constant(x) if isinstance(x, float) else x for x in inputs)
            return step(function, *nodes, parameters=parameters, source=named(function))

        half = self.output_shape[-1]
        halves = (sliced(node, -1, part) for part in (slice(half), slice(half, None)))
        factors = GATED[self.activation].factors(applied, *halves, *self.arguments)
        return step("multiply", *factors, source=named("gate · up"))

    def finished(self, node: Node, named: Naming = named, weighed_in: Format | None = None) -> Node:
        """An activated node times the output's factors. A kernel may apply top-k weights in `weighed_in`."""
        own = replace(self, shape=self.output_shape)
        for name in self.given("output_factor"):
            factor = own.multiplier(name, TERMS[name].title, own.product_of([name]))
            inputs = [node, factor]
            if weighed_in and TERMS[name].role == "routing_weight":
                inputs = [held(x, weighed_in) for x in inputs]
            node = step("multiply", *inputs, source=named(factor.title))
        return node

    def given(self, role: Role) -> list[str]:
        """The names of the terms with this role that were given."""
        weights = terms_with("routing_weight") if role == self.weights_role else []
        return [name for name in (*terms_with(role), *weights) if name in self.numbers]

    # Other statements.

    def part(self, batch: int, rows: Lines = ALL, columns: Lines = ALL, steps: slice = ALL) -> "Statement":
        """Some lines of one batch of a real [batch, m, n] product, summed over some steps of k."""
        a, b = self.product.a.lines(batch, rows, steps), self.product.b.lines(batch, columns, steps)

        def picked(name: str, term: Array) -> Array:
            term = term.reshape((1,) * (3 - term.ndim) + term.shape)
            term = term[batch if len(term) > 1 else 0]
            own = columns
            if self.is_gated and name in terms_with("output_factor") and isinstance(columns, np.ndarray):
                own = columns[: len(columns) // 2]  # its gates
            return array_of(term[rows if len(term) > 1 else ALL][:, own if term.shape[1] > 1 else ALL])

        numbers = {name: picked(name, term) for name, term in self.numbers.items()}
        product = Product(a, b)
        shape = product.shape[1:]
        codes = {x: own.lines(batch, rows if x == "a" else columns, steps) for x, own in self.codes.items()}
        return replace(
            self, product=product, shape=shape, numbers=numbers, codes=codes, ignored_c=None, c_strides=None
        )

    def require_terms_fit(self) -> None:
        """Raises InputError for a term that does not broadcast to what it enters."""
        for name, term in self.numbers.items():
            is_last = name in terms_with("output_factor")
            (replace(self, shape=self.output_shape) if is_last else self)._require_fit(name, term)

    @property
    def quantised(self) -> str | None:
        """`a` or `b`, if that operand alone has up to 8 bits, and it has scales."""
        sides = vars(self.product).items()
        narrow = [(name, x) for name, x in sides if x.stored_format.bits <= QUANTISED_BITS]
        scaled = [name for name, x in narrow if x.scales is not None or f"{name}_scale" in self.numbers]
        return scaled[0] if scaled and len(narrow) == 1 else None

    def with_scales_inside(self, *names: str | None) -> "Statement":
        """With these operands' scales on the operands, even if they don't vary along k."""
        numbers, sides = dict(self.numbers), {}
        for name in filter(None, names):
            if (factor := numbers.pop(f"{name}_scale", None)) is not None:
                side = getattr(self.product, name)
                scales = batched(factor if name == "a" else factor.mT, self.shape[:-2])
                scales = np.broadcast_to(scales, (*side.values.shape[:2], 1))
                sides[name] = replace(side, scales=scales, block=max(1, side.values.shape[2]))
        return replace(self, product=replace(self.product, **sides), numbers=numbers)

    def _dequantised(self, format: Format) -> Iterator[tuple[str, Operation]]:
        inside, name = self.with_scales_inside(self.quantised), str(self.quantised)
        for how, side in dequantised(getattr(inside.product, name), self.codes.get(name), format):
            yield how, replace(inside, product=replace(inside.product, **{name: side})).operation()

    def _prescaled(self, names: Sequence[str]) -> Operation:
        inside = self.with_scales_inside(*names)
        moved = [name for name in names if f"{name}_scale" in self.numbers]
        sides = {name: times_scales(getattr(inside.product, name)) for name in moved}
        return replace(inside, product=replace(inside.product, **sides)).operation()

    # Constants.

    def addend(self, name: str) -> Constant:
        """The term times its own factors."""
        names = [other for other in (*terms_with("factor", name), name) if other in self.numbers]
        title = " · ".join(TERMS[other].title for other in names if not TERMS[other].folded_into)
        factors = {TERMS[other].title: self.numbers[other] for other in names}
        return Constant(name, title, self._spread_addend(self.product_of(names)), factors=factors)

    def multiplier(self, name: str, title: str, factor: Array) -> Constant:
        spread = self._spread(factor)
        return Constant(name, title, spread.repeat(2, axis=2) if self.is_complex else spread)

    def product_of(self, names: list[str]) -> Array:
        for name in names:
            self._require_fit(name, self.numbers[name])
        with np.errstate(all="ignore"):
            return array_of(reduce(np.multiply, (self.numbers[name] for name in names)))

    def _require_fit(self, name: str, term: Array) -> None:
        if not broadcasts_to(term.shape, self.shape):
            raise InputError(
                f"{name} is {list(term.shape)}, which doesn't broadcast to D, {list(self.shape)}"
            )
        if np.iscomplexobj(term) and (not self.is_complex or TERMS[name].role == "output_factor"):
            raise InputError(f"{name} must be real")

    def _scaled(self, node: Node) -> Node:
        """The node times alpha, and times the scales that don't vary along k."""
        names = [*self.given("factor"), *self.given("scale")]
        if not names:
            return node
        factor, title = self.product_of(names), "alpha (with any tensor or vector scales)"
        real = self.multiplier("alpha", title, factor.real)
        if np.iscomplexobj(factor):
            return step("complex_scale", node, real, self.multiplier("alpha_imag", title, factor.imag))
        factors = {} if self.is_complex else {TERMS[name].title: self.numbers[name] for name in names}
        return step("scale", node, replace(real, factors=factors))

    def _spread(self, term: Array) -> Array:
        return batched(np.broadcast_to(term, self.shape), self.shape[:-2])

    def _spread_addend(self, term: Array) -> Array:
        return real_parts(self._spread(term).astype(np.complex128)) if self.is_complex else self._spread(term)


def _unnamed(words: str) -> None:
    """The diagnosis of an epilogue takes a step with no source for one that keywords stated."""
