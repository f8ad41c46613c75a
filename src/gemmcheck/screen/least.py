"""The least limits: those of an IEEE accumulator, with no replay. Every device's are at least as wide."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from gemmcheck.exact.reference import Outer, Reference
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.limits.allowance import Sizes, sources
from gemmcheck.limits.limits import Limits
from gemmcheck.limits.replay import SAMPLE, Points, Replay
from gemmcheck.limits.statistics import rms_limit
from gemmcheck.limits.whole_output import WholeOutputTests
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.functions import LAMBDA
from gemmcheck.operation.graph import Constant, Edit, Index, Product, edited
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import beside, namespace, to_host, widened

_FEW = 1 / 64  # of the elements; a gain or a biased conversion changes the rounding of many more
TYPICAL = 1 / (LAMBDA * math.sqrt(3))  # a correct accumulator's root mean square error, over its limit
_NARROW = FORMATS["bf16"], FORMATS["f16"]


def weighed(weights: Floats, sizes: Tensor, spread: Tensor) -> Tensor:
    """At most `Sizes.weighed`, from the magnitudes of the sums alone, and on any device."""
    running, _, _, by_spread, by_sum = weights.tolist()
    total = running * namespace(sizes).maximum(sizes, spread)
    return total + by_spread * spread + by_sum * sizes if by_spread or by_sum else total


@dataclass(frozen=True)
class _LeastSizes(Sizes):
    share: float

    def weighed(self, weights: Floats, arithmetic: Arithmetic) -> Floats:
        total = weighed(weights, np.abs(self.sums), self.spread) + weights[0] * np.abs(self.start)
        return np.asarray(self.share * total)


@dataclass(frozen=True)
class _LeastLimits(Limits):
    """They compile nothing."""

    share: float = 1.0  # of the accumulator's allowance

    def _sizes(self, index: Index, epilogue: Epilogue) -> Sizes:
        return _LeastSizes(**vars(super()._sizes(index, epilogue)), share=self.share)


@dataclass(frozen=True)
class Least:
    """Makes the least limits of one operation."""

    operation: Operation
    arithmetic: Arithmetic  # without what only widens a limit: units, a reduction, a 16-bit accumulator
    epilogue: Epilogue
    weights: Floats  # of the allowance
    elements: int

    @classmethod
    def of(cls, operation: Operation, arithmetic: Arithmetic) -> "Least":
        arithmetic, weights = _least(operation.k, arithmetic)
        return cls(operation, arithmetic, operation.epilogue(), weights, math.prod(operation.shape))

    @property
    def is_linear(self) -> bool:
        return all(step.function.linear or step.multiplies for step in self.epilogue.steps)

    def limits(self, format: Format, points: Index, *sizes: Floats | None, share: float = 1.0) -> Limits:
        """Those of some elements, as [1, 1, elements], from their sums, spreads and grids. None is 0."""
        count, one = len(points[0]), np.ones((1, 1, 1))
        product, zeros = _blank_product(count, self.operation.k), np.zeros((1, 1, count))
        sums, spread, grid = (zeros if x is None else x[None, None] for x in sizes)

        def picked(constant: Constant) -> Constant:
            own = replace(constant, values=constant.values[points][None, None])
            vars(own)["is_whole"] = constant.is_whole  # which the other elements decide too
            return own

        constants = (x for step in self.epilogue.steps for x in step.constants)
        edit: Edit = {**dict.fromkeys(constants, picked), self.operation.product: lambda _: product}
        listed = Operation(product, {"d": edited(self.epilogue.output, edit)}, (1, count))
        spreads, grids, zero = (Outer(x, one) for x in (spread, grid, zeros))
        reference = Reference(sums, np.abs(sums), spreads, grids, largest=zero, error=zero, exact=True)
        all_integer = format.kind == self.arithmetic.accumulator.kind == "integer"
        return _LeastLimits(listed, reference, self.arithmetic, integer_output=all_integer, share=share)


@lru_cache(64)
def _least(k: int, arithmetic: Arithmetic) -> tuple[Arithmetic, Floats]:
    accumulator = FORMATS["f32"] if arithmetic.accumulator.bits == 16 else arithmetic.accumulator
    arithmetic = replace(arithmetic, units=(), reduction=None, accumulator=accumulator)
    return arithmetic, np.asarray(sum(source.least for source in sources(k, arithmetic).values()))


def _blank_product(elements: int, k: int) -> Product:
    return Product(*(Operand(np.broadcast_to(np.float32(0), (1, rows, k))) for rows in (1, elements)))


class _Gates(WholeOutputTests):
    """Says what its limits may hide, as if there were a replay to make each test with."""

    replays = [None]  # type: ignore[list-item]  # noqa: RUF012


@dataclass(frozen=True)
class Sample:
    """What the least limits of a few elements, from all over the output, say of the tests beyond them."""

    least: Least
    format: Format
    points: Points
    sums: Floats
    spread: Floats

    @cached_property
    def limits(self) -> Limits:
        return self.least.limits(self.format, self.points, self.sums, self.spread, None)

    @cached_property
    def is_sharp(self) -> bool:
        """Whether zeros would fail."""
        if self._has_wide_margins:
            return True
        interval = self.limits.everywhere
        return bool(np.any(np.abs(interval.centre) - 2 * interval.radius > self.format.smallest))

    @cached_property
    def _has_wide_margins(self) -> bool:
        """Whether most sums and typical products plainly exceed their limits, which then need no work."""
        least, format, sizes = self.least, self.format, np.abs(self.sums)
        if least.epilogue.steps or least.arithmetic.compute == "tf32" or format.kind != "float":
            return False
        reach = 4 * (weighed(least.weights, sizes, self.spread) + FORMATS["f32"].smallest_normal)
        is_plain = (sizes > reach + format.smallest) & (sizes < format.largest / 2)
        is_plain &= self.spread > reach * math.sqrt(least.operation.k)
        return 2 * int(np.count_nonzero(is_plain)) > len(sizes)

    def allows(self, squares: float, share: float) -> bool:
        """Whether the ratios' root mean square is within this share of what a perfect replay allows."""
        rms = math.sqrt(squares / self.least.elements)
        if squares < share * abs(share) or rms <= share * self._least_rms_limit:
            return True
        return rms <= share * self._rms_limit

    @property
    def _least_rms_limit(self) -> float:
        """Every sum with any products is granted a typical error, and one in SAMPLE / 2 may show it."""
        if self.least.epilogue.steps or self.least.arithmetic.accumulator.kind != "float":
            return 0.0
        spread = self.spread[:: -(-len(self.spread) // SAMPLE)]
        return TYPICAL * math.sqrt(2 / SAMPLE * np.count_nonzero(spread) / len(spread))

    @cached_property
    def _rms_limit(self) -> float:
        operation, count = self.limits.operation, self.limits.operation.shape[2]
        columns = np.arange(0, count, -(-count // SAMPLE))
        errors = {name: np.zeros((1, len(columns))) for name in self.limits.sources}
        whole = replace(operation, product=_blank_product(self.least.elements, operation.k))
        perfect = Replay((0 * columns, 0 * columns, columns), errors, np.zeros(len(columns)))
        return rms_limit(replace(self.limits, operation=whole), perfect, self.format)

    def hides_nothing(self, d: Tensor, differing: int) -> bool:
        """Whether an output within these limits needs no test of the whole.

        `differing` of its elements are not the product's rounding.
        """
        are_few = differing <= _FEW * self.least.elements
        if are_few and self._has_wide_margins:
            return True
        gates, found = self._gates, to_host(widened(d[tuple(beside(d, np.array(self.points)))], self.format))
        if gates.hides_steps or gates.hides_bf16 or self._may_be_narrow(found):
            return False
        return are_few or not (gates.hides_gain or gates.hides_conversion)

    @cached_property
    def _gates(self) -> _Gates:
        return _Gates(self.limits, self.format, ())

    def _may_be_narrow(self, found: Array) -> bool:
        """Whether the output, or its product, may have been rounded to fewer bits. Floats are float32."""
        format, epilogue = self.format, self.least.epilogue
        narrower = (x for x in _NARROW if format.kind == "float" and x.fraction_bits < format.fraction_bits)
        if any(not (found.view(np.uint32) << np.uint32(9 + x.fraction_bits)).any() for x in narrower):
            return True
        if format.bits < 32 or not epilogue.additions or epilogue.linear_end is not epilogue.output:
            return False
        interval, epilogue = self.limits.everywhere, self.limits.epilogue
        products = np.abs(interval.centre - epilogue.apply(np.zeros(interval.centre.shape)))
        return bool(np.mean(4 * interval.radius < _NARROW[1].unit_roundoff * products) < 0.25)
