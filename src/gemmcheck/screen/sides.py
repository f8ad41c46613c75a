"""An operand as the screen reads it: a block at a time, where it is stored."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gemmcheck.exact.blocks import Tile
from gemmcheck.exact.rows import smallest_nominal
from gemmcheck.formats.catalog import FORMATS, Floats, Format
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import (
    beside,
    cast,
    each,
    grids,
    is_by_column,
    is_on_host,
    moments,
    namespace,
    piece_size,
    scratch,
    times,
    to_host,
    widen,
    widened,
)
from gemmcheck.tiling import round_up, spans

_ALL = slice(None)
_FEWEST = 64  # lines across memory in a block, so that sums over them are worth their overhead
# Of a row's mean square. Within it, float32 holds the fourth powers that matter, and every sum.
_RANGE = 2.0**-52, 2.0**44


@dataclass(frozen=True)
class Side:
    """As an `Operand`, but its arrays may be on a device."""

    values: Tensor  # [batch, rows, k], as stored
    format: Format
    scales: Tensor | None  # float64, [batch, rows, ceil(k / block)]
    block: int

    @classmethod
    def of(cls, operand: Operand, values: Tensor | None = None) -> "Side":
        """`values` stand in for the operand's own."""
        values = operand.values if values is None else values
        scales = None if operand.scales is None else beside(values, operand.scales.astype(np.float64))
        return cls(values, operand.format, scales, operand.block)

    @classmethod
    def of_values(cls, values: Tensor) -> "Side":
        """From float32 or float64."""
        return cls(values, FORMATS[f"f{8 * values.itemsize}"], None, 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def part(self, batches: slice, rows: slice, steps: slice = _ALL) -> "Side":
        """A view. The steps start on a block boundary."""
        start, stop, _ = steps.indices(self.shape[2])
        blocks = slice(start // self.block, -(-stop // self.block))
        scales = None if self.scales is None else self.scales[batches, rows, blocks]
        return Side(self.values[batches, rows, steps], self.format, scales, self.block)

    def take(self, batches: Tensor, rows: Tensor) -> "Side":
        """The listed rows, as one batch."""
        scales = None if self.scales is None else self.scales[batches, rows][None]
        return Side(self.values[batches, rows][None], self.format, scales, self.block)

    def dense(self, dtype: str) -> Tensor:
        """The values that are multiplied, which float32 may round. They are not to be changed."""
        if self.scales is None and self.format.dtype == dtype:
            return self.values
        return self._write(self._room(dtype, "dense"))

    def decoded(
        self, dtype: str, purpose: str, pair: Tensor, transposed: bool = False, measured: bool = False
    ) -> tuple[Tensor, Tensor]:
        """As `dense`, with their product with two float64 columns, or their transpose's. If they are to be
        `measured`, their moments are two more columns.

        The next call for this purpose takes the memory over.
        """
        is_ready, blocks = self.scales is None and self.format.dtype == dtype, self.blocks()
        values = self.values if is_ready else self._room(dtype, purpose)
        xp, is_whole = namespace(values), len(blocks) == 1

        def multiplied(block: Tile) -> Tensor:
            part, own = (self, values) if is_whole else (self.part(*block), values[block])
            if not is_ready:
                part._write(own)
            factors = pair if is_whole else pair[block[:2] if transposed else block[::2]]
            found = times(own.mT if transposed else own, factors)
            if not measured:
                return found
            return xp.concatenate([found, moments(own) if is_on_host(own) else part._moments()], -1)

        found = each(values, multiplied, blocks)
        return values, self._summed(found, blocks, axis=2 if transposed else 1)

    def _room(self, dtype: str, purpose: str) -> Tensor:
        return scratch(self.values, self.shape, dtype, purpose, is_by_column(self.values))

    def _write(self, out: Tensor) -> Tensor:
        widen(self.values, self.format, out)
        if self.scales is not None:
            (batch, rows, k), whole = self.shape, self.shape[2] // self.block
            scales = cast(self.scales, f"float{8 * out.itemsize}")
            blocks = out[..., : whole * self.block].reshape(batch, rows, whole, self.block)  # a view
            blocks *= scales[..., :whole, None]
            if whole * self.block < k:
                out[..., whole * self.block :] *= scales[..., whole:]
        return out

    def _summed(self, sums: list[Tensor], blocks: list[Tile], axis: int = 1) -> Tensor:
        """The blocks' few sums for each row, or each step, added up in float64."""
        if len(blocks) == 1:
            return cast(sums[0], "float64")
        xp, shape = namespace(self.values), (self.shape[0], sums[0].shape[2], self.shape[axis])
        total = xp.zeros(shape, dtype=xp.float64, device=self.values.device).mT
        for block, own in zip(blocks, sums, strict=True):
            total[block[0], block[axis]] += own
        return total

    def blocks(self) -> list[Tile]:
        """Batches, rows and steps that cover it in pieces."""
        (batch, rows, k), size = self.shape, piece_size(self.values)
        if batch * rows * k <= size:
            return [(slice(0, batch), slice(0, rows), slice(0, k))]
        if is_by_column(self.values):
            down = min(rows, size // min(k, max(_FEWEST, self.block)))
            along = min(k, round_up(size // max(1, down), self.block))
        else:
            along = min(k, round_up(size // min(rows, _FEWEST), self.block))
            down = min(rows, size // along)
        down = max(1, down)
        return [*product(spans(batch, max(1, size // (down * along))), spans(rows, down), spans(k, along))]

    def moments(self) -> Tensor:
        """As `arrays.moments`, in float64."""
        blocks = self.blocks()
        if len(blocks) == 1:
            return cast(self._moments(), "float64")
        return self._summed(each(self.values, lambda block: self.part(*block)._moments(), blocks), blocks)

    def _moments(self) -> Tensor:
        """A device widens 16-bit floats as it reads them."""
        is_plain = self.scales is None and self.format.kind == "float" and self.format.bits >= 16
        return moments(self.values if is_plain and not is_on_host(self.values) else self.dense("float32"))

    def grids(self, steps: int) -> Tensor:
        """As `arrays.grids`, of the first steps and in float64."""
        xp, first = namespace(self.values), self.part(_ALL, _ALL, slice(steps))
        if len(blocks := first.blocks()) == 1:
            return first._grids()
        least = xp.full(self.shape[:2], np.inf, dtype=xp.float64, device=self.values.device)
        for block, own in zip(
            blocks, each(self.values, lambda x: first.part(*x)._grids(), blocks), strict=True
        ):
            least[block[:2]] = xp.minimum(least[block[:2]], own)
        return least

    def _grids(self) -> Tensor:
        return cast(grids(self.dense("float32" if self.scales is None else "float64")), "float64")


@dataclass(frozen=True)
class Norms:
    """What the limits need to know of an operand's rows."""

    norm4: Floats  # [batch, rows]; to float32's accuracy, at most that of `RowSizes`
    # Likewise at least that of `RowSizes`; NaN if a row is not finite, or out of range; 0 if all are zeros.
    kurtosis: float
    has_zeros: bool  # whole rows of them

    @classmethod
    def of(cls, side: Side, totals: Floats) -> "Norms":
        """From each row's sums of squares and of fourth powers."""
        squares, fourths, k = totals[..., 0], totals[..., 1], side.shape[2]
        norm4, has_zeros = np.sqrt(np.sqrt(fourths)), (least := squares.min()) == 0
        # A subnormal counts as the smallest normal value there.
        floors = k if side.scales is None else side.block * to_host(((side.scales**2) ** 2).sum(-1))
        fourths = fourths + floors * smallest_nominal(side.format) ** 4
        if has_zeros:
            zero = squares == 0
            if widened(side.values[beside(side.values, zero)], side.format).any():  # too small to square
                return cls(norm4, np.nan, has_zeros)
            if zero.all():
                return cls(norm4, 0.0, has_zeros)
            squares, fourths = squares[~zero], fourths[~zero]
            least = squares.min()
        in_range = k * _RANGE[0] < least and squares.max() < k * _RANGE[1]
        return cls(norm4, k * float((fourths / squares**2).max()) if in_range else np.nan, has_zeros)
