"""How far a correct accumulator may be from the exact sum. docs/limits.md derives every constant."""

import math
from dataclasses import dataclass

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.problems.arithmetic import Arithmetic

LAMBDA = 5.0  # 2·exp(−3λ²/2) = 1e-16 is the chance that independent roundings exceed the limit
MOST_SPLITS = 32  # partial sums that a declared low-precision reduction is assumed to combine
_TINY = 2.0**-1022


@dataclass(frozen=True)
class _Conversion:
    noise: float  # half the width of the range of a product's relative error
    bias: float  # the largest relative error
    bits: int  # significant bits that survive unchanged
    passes: int = 1  # products accumulated per step along k


_CONVERSIONS = {
    "tf32": _Conversion(2.0**-10, 2.0**-9, 11),
    "tf32x1": _Conversion(2.0**-7, 2.0**-7, 8),
    "tf32x3": _Conversion(2.0**-15, 2.0**-15, 8, passes=3),
}


@dataclass(frozen=True)
class Sizes:
    """What is known of some elements' sums, in the accumulator's units."""

    k: int
    sums: Floats
    peak: Floats
    spread: Floats
    start: Floats  # what the accumulator may have started from: C and the bias

    @property
    def gross(self) -> Floats:
        """No partial sum is larger, in any order."""
        return math.sqrt(self.k) * self.spread + np.abs(self.start)

    def running(self, share: float = 1.0) -> Floats:
        """The size of the running sums in a chain that covers this share of k."""
        ratio = share * self.peak / (self.spread + _TINY)  # squares of the sizes themselves could overflow
        return self.spread * np.sqrt(ratio * ratio + share) + np.abs(self.start)


def allowance(sizes: Sizes, arithmetic: Arithmetic) -> Floats:
    """τ, assuming that rounding errors are independent."""
    conversion = _CONVERSIONS.get(arithmetic.compute or "")
    steps = sizes.k * (conversion.passes if conversion else 1)
    running = sizes.running()
    total = LAMBDA * arithmetic.accumulator.unit_roundoff * math.sqrt(steps) * running
    if cuts := [
        _truncation(unit, sizes, steps) for unit in arithmetic.units if unit.product_cut or unit.step_cut
    ]:
        total = total + np.maximum.reduce(cuts)
    if conversion:
        total = total + LAMBDA * conversion.noise * sizes.spread + conversion.bias * np.abs(sizes.sums)
    if reduction := arithmetic.reduction:
        roundings = math.sqrt(min(MOST_SPLITS, sizes.k) + 1)
        total = total + LAMBDA * roundings * (reduction.unit_roundoff * running + reduction.smallest / 2)
    return total


def _truncation(unit: UnitModel, sizes: Sizes, steps: int) -> Floats:
    """Noise in √k from cutting products, and two terms linear in k from always cutting the same way."""
    chain = max(1, min(unit.chain or steps, steps))
    in_chain = sizes.running(chain / max(1, steps))
    imbalance = np.minimum(1.0, sizes.peak / (math.sqrt(sizes.k) * sizes.spread + _TINY))
    products = unit.product_cut * in_chain * (LAMBDA * math.sqrt(steps) + imbalance * steps)
    return products + unit.step_cut * math.ceil(chain / unit.block) * sizes.running()


def underflow(k: int, arithmetic: Arithmetic) -> float:
    """The most that sums and products near zero can lose, whatever their size."""
    flushes = any(unit.flushes for unit in arithmetic.units)
    accumulator = arithmetic.accumulator
    return 2 * k * (2.0**accumulator.min_exponent if flushes else accumulator.smallest)


def provably_exact(sizes: Sizes, grid: Floats, largest: Floats, arithmetic: Arithmetic) -> Array:
    """Where every product and partial sum fits every register that it passes through."""
    registers = [arithmetic.accumulator, *filter(None, [arithmetic.reduction])]
    bits = min(format.fraction_bits + 1 for format in registers)
    gross = sizes.gross
    fits = (gross < grid * 2.0**bits) & (grid >= max(2.0**format.min_exponent for format in registers))
    if conversion := _CONVERSIONS.get(arithmetic.compute or ""):
        fits &= largest < grid * 2.0**conversion.bits
    for unit in arithmetic.units:
        if unit.product_cut:
            in_chain = np.minimum(gross, (unit.chain or sizes.k) * largest + np.abs(sizes.start))
            kept = max(unit.product_cut, 2.0**-unit.result_bits) / 2
            fits &= np.maximum(in_chain, largest) * kept < grid
    if fits.any():
        fits &= (np.fmod(sizes.start, grid) == 0) | (sizes.spread == 0)
    return np.asarray(fits)
