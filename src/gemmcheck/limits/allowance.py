"""How far a correct accumulator may be from the exact sum. docs/explanation/derivation.md derives it.

Each source of error is a weighted sum of five sizes of an element, so their total is one as well.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.jit import compiled
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.functions import LAMBDA
from gemmcheck.resident.formulas import on_arrays
from gemmcheck.resident.places import array_of, is_on_device, place_of

USUAL_SPLITS = 32  # partial sums that a declared reduction is granted, unless their number is declared too
_NARROW_ROUNDINGS = 16  # that a 16-bit accumulator is granted without a replay
_TINY = 2.0**-1022


@dataclass(frozen=True)
class ErrorSource:
    """One kind of error. Replays find the gain: the multiple of `shape` that these inputs need."""

    shape: Floats  # weights, from a model in which errors are independent
    least: Floats  # weights that are granted whatever the replays show
    typical: Floats  # weights of the root mean square that is granted likewise
    margin: float = 4.0  # over the largest error in a replay

    @classmethod
    def independent(cls, shape: Floats, margin: float = 4.0) -> "ErrorSource":
        return cls(shape, shape, shape / (LAMBDA * math.sqrt(3)), margin)

    def weights(self, gain: float) -> Floats:
        return np.maximum(self.least, gain * self.shape)


@dataclass(frozen=True)
class Sizes:
    """What is known of some elements' sums, in the accumulator's units. The arrays have one shape."""

    k: int
    sums: Floats
    peak: Floats
    spread: Floats
    start: Floats  # the most that the accumulator may have started from: C and the bias

    @property
    def gross(self) -> Floats:
        """No partial sum is larger, in any order."""
        return math.sqrt(self.k) * self.spread + np.abs(self.start)

    def running(self) -> Floats:
        """The size of the running sums."""
        return np.hypot(self.peak, self.spread) + np.abs(self.start)

    def weighed(self, weights: Floats, arithmetic: Arithmetic) -> Floats:
        sizes, k = [self.sums, self.peak, self.spread, self.start], max(1, self.k)
        figures = longest_chain(k, arithmetic) / k, 1 / math.sqrt(k), *weights.tolist()
        if is_on_device(self.sums):
            return array_of(on_arrays(_weighed)(*sizes, figures))
        total = np.empty(self.sums.shape)
        # Copies, so that the loop is compiled for one kind of array.
        _weigh(np.array(sizes).reshape(4, -1), figures, total.reshape(-1))
        return total


def _weights(
    running: float = 0, in_chain: float = 0, one_signed: float = 0, spread: float = 0, sums: float = 0
) -> Floats:
    return np.array([running, in_chain, one_signed, spread, sums], np.float64)


@compiled
def _weighed(total: float, peak: float, spread: float, start: float, figures: tuple[float, ...]) -> float:
    share, per_root_k, by_running, by_chain, by_one_signed, by_spread, by_sum = figures
    start, ratio = abs(start), peak / (spread + _TINY)  # squares of the sizes themselves could overflow
    size = by_running * spread * math.sqrt(ratio * ratio + 1) + by_running * start
    by_cut = by_chain + by_one_signed * min(1.0, ratio * per_root_k)
    size += by_cut * spread * math.sqrt(share * share * ratio * ratio + share) + by_cut * start
    return size + by_spread * spread + by_sum * abs(total)


@compiled
def _weigh(sizes: Floats, figures: tuple[float, ...], total: Floats) -> None:
    sums, peaks, spreads, starts = sizes[0], sizes[1], sizes[2], sizes[3]
    for i in range(len(total)):
        total[i] = _weighed(sums[i], peaks[i], spreads[i], starts[i], figures)


def allowance(sizes: Sizes, arithmetic: Arithmetic, gains: Mapping[str, float] | None = None) -> Floats:
    """τ. A source with no gain has its closed form."""
    parts = sources(sizes.k, arithmetic).items()
    weights = sum((source.weights((gains or {}).get(name, 1.0)) for name, source in parts), _weights())
    return sizes.weighed(weights, arithmetic)


def longest_chain(k: int, arithmetic: Arithmetic) -> int:
    """The products that a matrix unit adds without a break."""
    return min(k, max((unit.chain or k for unit in arithmetic.units), default=k))


@lru_cache(64)
def sources(k: int, arithmetic: Arithmetic) -> Mapping[str, ErrorSource]:
    """The sources of error that this arithmetic has, by name."""
    mode = arithmetic.mode
    steps = max(1, k) * mode.passes
    rounding = LAMBDA * arithmetic.accumulator.unit_roundoff * math.sqrt(steps)
    rounding += max((_step_cuts(unit, steps) for unit in arithmetic.units if not unit.drifts), default=0)
    shape = _weights(running=rounding)
    found = {"rounding": ErrorSource.independent(shape)}
    if arithmetic.accumulator.bits == 16:  # where the closed form is a large share of the sum
        least = shape * math.sqrt(min(1, _NARROW_ROUNDINGS / steps))
        found["rounding"] = ErrorSource(shape, least, typical=_weights())
    if truncating := [unit for unit in arithmetic.units if unit.drifts]:
        found["truncation"] = _truncation(truncating, steps)
    if mode.multiplied_as:  # its replay is exact, since no order of summation changes it
        shape = _weights(spread=LAMBDA * mode.noise, sums=mode.bias)
        found["conversion"] = ErrorSource.independent(shape, margin=2.0)
    if arithmetic.reduction:  # its few roundings have short tails
        shape = _weights(running=_reduction_roundings(k, arithmetic) * arithmetic.reduction.unit_roundoff)
        found["reduction"] = ErrorSource(shape, least=shape, typical=_weights(), margin=2.0)
    return found


def _truncation(units: list[UnitModel], steps: int) -> ErrorSource:
    """Noise in √k from cutting products, and two terms linear in k from always cutting the same way.

    Short products often lose nothing at all, so only a few cuts are granted without a replay.
    """
    cut = max(unit.product_cut for unit in units)
    shape = _weights(
        running=max(_step_cuts(unit, steps) for unit in units),
        in_chain=cut * LAMBDA * math.sqrt(steps),
        one_signed=cut * steps,
    )
    few = _weights(in_chain=max(max(unit.product_cut, unit.step_cut) for unit in units) * LAMBDA)
    return ErrorSource(shape, least=few, typical=_weights())


def _step_cuts(unit: UnitModel, steps: int) -> float:
    return unit.step_cut * math.ceil(min(unit.chain or steps, steps) / unit.block)


def _reduction_roundings(k: int, arithmetic: Arithmetic) -> float:
    return LAMBDA * math.sqrt(min(arithmetic.split_k or USUAL_SPLITS, k) + 1)


def underflow(k: int, arithmetic: Arithmetic) -> float:
    """The most that sums and products near zero can lose, whatever their size."""
    flushes = any(unit.flushes for unit in arithmetic.units)
    lost = 2 * k * max(arithmetic.accumulator.smallest, FORMATS["f32"].smallest_normal if flushes else 0.0)
    return lost + reduction_underflow(k, arithmetic)


def reduction_underflow(k: int, arithmetic: Arithmetic) -> float:
    """The most that a declared reduction can lose near zero; 0 if there is none."""
    reduction = arithmetic.reduction
    return _reduction_roundings(k, arithmetic) * reduction.smallest / 2 if reduction else 0.0


def fits_registers(sizes: Sizes, grid: Floats, arithmetic: Arithmetic) -> Array:
    """Where every partial sum, in any order, is a value of the accumulator and of the reduction."""
    registers = [arithmetic.accumulator, *filter(None, [arithmetic.reduction])]
    bits = min(format.fraction_bits + 1 for format in registers)
    fits = sizes.gross < grid * 2.0**bits
    if fits.any():
        fits &= grid >= max(format.smallest_normal for format in registers)
        if sizes.start.any():
            fits &= np.fmod(sizes.start, grid) == 0
    return array_of(fits)


def loses_no_bits(sizes: Sizes, grid: Floats, largest: Floats, arithmetic: Arithmetic) -> Array:
    """Where neither converting an input nor aligning a product can drop a bit."""
    kept = np.ones(grid.shape, bool, like=place_of(grid))
    if narrow := arithmetic.mode.multiplied_as:
        kept &= largest < grid / narrow.unit_roundoff
    for unit in arithmetic.units:
        if unit.product_cut:
            in_chain = np.minimum(sizes.gross, (unit.chain or sizes.k) * largest + np.abs(sizes.start))
            kept &= np.maximum(in_chain, largest) * max(unit.product_cut, 2.0**-unit.result_bits) / 2 < grid
    return kept
