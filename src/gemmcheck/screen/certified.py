"""Tiles of a product whose errors are known to be within the least limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeVar

import numpy as np

from gemmcheck.exact.blocks import Tile
from gemmcheck.exact.reference import LARGEST_OVERSTATEMENT, Reference
from gemmcheck.formats.catalog import FORMATS, Floats, Format
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import cast
from gemmcheck.screen.least import weighed
from gemmcheck.screen.product import SLACK, Product
from gemmcheck.screen.sides import Side
from gemmcheck.screen.sizes import Factors, TileSizes

MOST_DOUBT = 0.9  # of a limit, that the product's own error may take
# The least for float32 sums, whose scaled operands were rounded too. Heavy rows' norms overstate the limits.
_SINGLE_DOUBT, _HEAVY_DOUBT = 0.25, 0.6
_FEW = 1 / 256  # of a tile's elements
_EXACT_DOUBT = 2.0**-10  # more than a reference's error comes to at the largest k
_Result = TypeVar("_Result")
Sizes = tuple[Tensor, Tensor | None]  # spreads, and grids unless no sum can be exact


@dataclass(frozen=True, eq=False)
class Certified:
    """Its errors are in units of the least limits. There are none where a limit may be 0."""

    tile: Tile
    sums: Tensor
    doubt: float  # no element's error is larger
    noise: float  # their root mean square
    is_heavy: bool  # or else the spreads have a factor for each row, and one for each column
    spreads: Callable[[], Factors]  # at most the reference's
    grids: Callable[[], Factors | None]  # None if no sum can be exact
    listed_sizes: Callable[[tuple[Tensor, ...]], Sizes] | None = None  # quicker for a few, if it is heavy
    # If it serves many outputs: by format and saturation, its rounding as stored, and the saturated elements.
    roundings: dict[tuple[Format, bool], tuple[Tensor, int]] = field(default_factory=dict)

    @classmethod
    def of_reference(cls, reference: Reference) -> "Certified":
        spread, grid, (batch, m, n) = reference.spread, reference.grid, reference.sums.shape
        return cls(
            (slice(0, batch), slice(0, m), slice(0, n)),
            reference.sums,
            _EXACT_DOUBT,
            0.0,
            spread.left.shape != (batch, m, 1) or spread.right.shape != (batch, 1, n),
            lambda: (spread.left, spread.right),
            lambda: (grid.left, grid.right) if reference.exact else None,
        )

    @classmethod
    def of_product(cls, sizes: TileSizes, tile: Tile, weights: Floats) -> "Certified | None":
        """None if the certificate leaves too much doubt. `weights` are those of the least limits."""
        product, is_heavy = sizes.product, sizes.is_heavy
        # A sum that float32 holds in any order is a multiple of more than twice this share of its spread.
        below_grids = FORMATS["f32"].unit_roundoff * math.sqrt(product.a.shape[2]) / 2
        least = 0.0 if product.values.itemsize == 8 else _HEAVY_DOUBT if is_heavy else _SINGLE_DOUBT
        bounds = zip((at_zero(weights), weights[0]), product.certified(), strict=False)
        for number, (allowed, (largest, rms)) in enumerate(bounds):
            if not (number or least or largest < below_grids) and sizes.grids():
                return None
            if largest < MOST_DOUBT * allowed:
                errors, listed = (
                    (max(least, largest / allowed), rms / allowed),
                    sizes.at if is_heavy else None,
                )
                return cls(tile, product.values, *errors, is_heavy, cache(sizes.spreads), sizes.grids, listed)
        return None

    def sizes(self, index: tuple[Tensor, ...]) -> Sizes:
        """Those of a piece of the tile, or of listed elements."""
        if self.listed_sizes and self._are_few(index):
            return self.listed_sizes(index)
        return self._at(self.spreads(), index), (grids := self.grids()) and self._at(grids, index)

    def spread(self, index: tuple[Tensor, ...]) -> Tensor:
        """As `sizes`, without the work of the grids."""
        return (
            self.sizes(index)[0]
            if self.listed_sizes and self._are_few(index)
            else self._at(self.spreads(), index)
        )

    def _are_few(self, index: tuple[Tensor, ...]) -> bool:
        return not isinstance(index[0], slice) and 0 < len(index[0]) < _FEW * math.prod(self.sums.shape)

    def _at(self, factors: Factors, index: tuple[Tensor, ...]) -> Tensor:
        only, shape = slice(None) if isinstance(index[0], slice) else 0, self.sums.shape
        left, right = (
            x[tuple(at if own == full else only for at, own, full in zip(index, x.shape, shape, strict=True))]
            for x in factors
        )
        return left * right

    def narrowed(self, allowed: float) -> "Certified":
        """With its sums rounded to float32, if an error may be `allowed` times a sum."""
        error, sums = FORMATS["f32"].unit_roundoff / allowed, cast(self.sums, "float32")
        return replace(self, sums=sums, doubt=self.doubt + error, noise=self.noise + error / 2)


class Certifier:
    """Makes tiles of A · Bᵀ. Whether it is heavy depends on all rows, of which a tile sees only its own."""

    def __init__(self, a: Side, b: Side, weights: Floats, by_column: bool = False) -> None:
        """`weights` are those of the least limits. The sums lie by row, or else `by_column`."""
        self.a, self.b, self._weights, self._by_column = a, b, weights, by_column
        self._kurtoses, self._has_light_tiles = np.zeros(2), False

    @property
    def is_heavy(self) -> bool:
        """As far as is known."""
        return bool(self._kurtoses.prod() > SLACK * LARGEST_OVERSTATEMENT**4)

    @property
    def is_in_range(self) -> bool:
        """Whether every element so far is finite, and of a size that float32 can measure."""
        return math.isfinite(self._kurtoses.sum())

    def certified(self, tile: Tile, dtype: str) -> Certified | None:
        """None if it is out of range, or in too much doubt."""
        product = Product.of(self.a.part(*tile[:2]), self.b.part(*tile[::2]), dtype, self._by_column)
        self._kurtoses = np.maximum(self._kurtoses, [x.kurtosis for x in product.norms])
        self._has_light_tiles |= not (is_heavy := self.is_heavy)
        if not self.is_in_range:
            return None
        return Certified.of_product(TileSizes(product, is_heavy), tile, self._weights)

    def settled(self, work: Callable[[], _Result]) -> _Result | None:
        """The result of work on all the tiles, which is done again if a late one shows them to be heavy.

        None if an operand is all zeros, so that there may be nothing to check.
        """
        self._has_light_tiles = False
        result = work()
        if result and self._has_light_tiles and self.is_heavy:
            result = work()
        return result if self._kurtoses.all() else None


def at_zero(weights: Floats) -> float:
    """The least limit of a sum that is zero, over its spread."""
    return float(weighed(weights, np.float64(0), np.float64(1)))
