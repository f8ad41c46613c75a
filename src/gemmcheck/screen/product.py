"""One tile of the screen's own product, and a certificate of its error.

For two random normal columns V, the residual (P − A·Bᵀ)·V is worked out in float64 as P·V − A·(Bᵀ·V). Each of
its rows is normal, with the norm of that row's errors as its standard deviation. That bounds every error of
a float64 product. A float32 one has too many errors for their norm to be of use, so there the residual gives
their root mean square, and shows that the library adds as a plain float32 kernel does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import all_to_host, beside, cast, each, is_on_host, namespace, scratch, to_host
from gemmcheck.screen.multiplying import multiply
from gemmcheck.screen.sides import Norms, Side

# The multiple of a residual's root mean square that a row's errors exceed in norm with a chance, over V,
# of at most 1e-6.
CONFIDENCE = 1001.0
# The largest error of float32 sums, over the root mean square of all and of the worst row's estimate.
_OVER_ALL, _OVER_WORST = 14.0, 4.5
SLACK = 0.98  # of a size, for the roundings of the float32 sums that it comes from
PREFIXES = 16, 128  # steps along k, which as a rule show that no sum is exact


@cache
def _vectors(rows: int) -> Floats:
    return np.random.default_rng(0).standard_normal((1, rows, 2))


@dataclass(frozen=True)
class Product:
    """A · Bᵀ as [batch, m, n]. Only the operands and `values` may be on a device."""

    a: Side
    b: Side
    values: Tensor
    norms: tuple[Norms, Norms]
    # Root mean squares of the residuals, [batch, rows of the larger operand], over the norm of the smaller
    # operand's row. None of an element's error exceeds CONFIDENCE times that.
    residuals: Floats
    first_grids: list[Floats]  # on a device, those of A's and B's first steps, which spare it a wait

    @classmethod
    def of(cls, a: Side, b: Side, dtype: str, by_column: bool = False) -> "Product":
        """The sums lie by row, or else `by_column`. On the host, this thread's next tile takes them over."""
        xp, is_flipped = namespace(a.values), a.shape[1] < b.shape[1]
        wide, narrow = (b, a) if is_flipped else (a, b)
        moments, rows = narrow.moments(), narrow.shape[1]
        fourths = moments[..., 1:]
        vectors = beside(fourths, _vectors(1 << (rows - 1).bit_length())[:, :rows])
        weights = vectors * xp.where(fourths > 0, fourths, np.inf) ** -0.25
        values = scratch(a.values, (*a.shape[:2], b.shape[1]), dtype, "sums", by_column)
        by_wide = values.mT if is_flipped else values
        scanned = multiply(wide, narrow, weights, by_wide)
        found = Side.of_values(by_wide).decoded(dtype, "", weights)[1]
        grids = [] if is_on_host(values) else [side.grids(PREFIXES[1]) for side in (a, b)]
        moments, scanned, found, *grids = all_to_host(moments, scanned, found, *grids)
        errors = found - scanned[..., :2]
        of_wide, of_narrow = Norms.of(wide, scanned[..., 2:]), Norms.of(narrow, moments)
        norms = (of_narrow, of_wide) if is_flipped else (of_wide, of_narrow)
        return cls(a, b, values, norms, np.sqrt((errors[..., 0] ** 2 + errors[..., 1] ** 2) / 2), grids)

    def certified(self) -> Iterator[tuple[float, float]]:
        """The largest error and the root mean square of all, over the rows' norms; then over |sums| too.

        So each pair is no larger than the last. There are none if a sum of zeros is not zero.
        """
        (wide, narrow), values = (x.norm4 for x in self.norms), self.values
        if wide.shape[1] < narrow.shape[1]:
            wide, narrow, values = narrow, wide, values.mT
        has_zeros = self.norms[0].has_zeros or self.norms[1].has_zeros
        if has_zeros and any(x[beside(x, y == 0)].any() for x, y in ((values, wide), (values.mT, narrow))):
            return

        def over(sizes: Floats) -> tuple[float, float]:
            shares = self.residuals / (np.where(sizes > 0, sizes, np.inf) if has_zeros else sizes)
            largest, per_element = float(shares.max()) / SLACK, narrow.shape[1] ** -0.5
            rms = math.sqrt(float((shares * shares).sum()) / shares.size) / SLACK * per_element
            if values.itemsize == 8:
                return CONFIDENCE * largest, rms
            return max(_OVER_ALL * rms, _OVER_WORST * largest * per_element), rms

        yield over(wide)
        yield over(np.maximum(_least_over(values, narrow), wide))


def _least_over(values: Tensor, norms: Floats) -> Floats:
    """Each row's least magnitude over its column's norm, where that is not zero."""
    xp, blocks = namespace(values), Side.of_values(values).blocks()
    divisors = cast(beside(values, norms[:, None]), f"float{8 * values.itemsize}")

    def least_of(block: tuple[slice, ...]) -> Floats:
        own = divisors[block[0], :, block[2]]
        sizes = abs(values[block])
        sizes /= own
        return to_host(xp.amin(sizes if norms.all() else xp.where(own > 0, sizes, np.inf), -1))

    least = np.full(values.shape[:2], np.inf)
    for block, own in zip(blocks, each(values, least_of, blocks), strict=True):
        np.minimum(least[block[:2]], own, out=least[block[:2]])
    return least
