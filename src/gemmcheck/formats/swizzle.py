"""The orders in which kernels want their block scales.

Scales here are [..., rows, blocks]: rows of A or columns of B, by blocks along k. So B's are transposed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gemmcheck.errors import InputError, unknown_name
from gemmcheck.formats.catalog import Array
from gemmcheck.tiling import round_up


@dataclass(frozen=True)
class ScaleLayout:
    """Pad to whole tiles, view as (row tiles, *rows, block tiles, *blocks), and store the axes in `order`."""

    name: str
    rows: tuple[int, ...]
    blocks: tuple[int, ...] | int  # a bare number is a tile's length in elements along k, whatever the block
    order: tuple[int, ...]
    any_transpose: bool = False  # or else it is defined only for operands stored with k contiguous

    def padded(self, rows: int, blocks: int, block: int) -> tuple[int, int]:
        """The size in whole tiles of `rows` × `blocks` scales, each for `block` elements along k."""
        return round_up(rows, math.prod(self.rows)), round_up(blocks, math.prod(self._blocks(block)))

    def axes(self, rows: int, blocks: int, block: int) -> tuple[int, ...]:
        """The lengths of the axes that `order` permutes."""
        rows, blocks = self.padded(rows, blocks, block)
        split = self._blocks(block)
        return rows // math.prod(self.rows), *self.rows, blocks // math.prod(split), *split

    def _blocks(self, block: int) -> tuple[int, ...]:
        if isinstance(self.blocks, tuple):
            return self.blocks
        if block < 1 or self.blocks % block:
            raise InputError(
                f"the {self.name} scale layout needs a block that divides {self.blocks}, not {block}"
            )
        return (self.blocks // block,)


SCALE_LAYOUTS = {
    layout.name: layout
    for layout in (
        ScaleLayout("gfx950", rows=(2, 16), blocks=(2, 4), order=(0, 3, 5, 2, 4, 1), any_transpose=True),
        ScaleLayout("gfx1250", rows=(), blocks=128, order=(1, 0, 2)),
        ScaleLayout("nvidia", rows=(4, 32), blocks=(4,), order=(0, 3, 2, 1, 4)),
    )
}


def scale_layout_named(name: str) -> ScaleLayout:
    """The layout, in any case. Raises InputError for any other name."""
    if name.lower() not in SCALE_LAYOUTS:
        raise unknown_name("scale layout", name, SCALE_LAYOUTS)
    return SCALE_LAYOUTS[name.lower()]


def swizzle(scales: Array, layout: ScaleLayout, block: int) -> Array:
    """[..., rows, blocks] scales as a kernel reads them: [..., padded size], with zero bits for padding."""
    *batches, rows, blocks = scales.shape
    size = layout.padded(rows, blocks, block)
    padded = np.zeros((*batches, *size), scales.dtype)
    padded[..., :rows, :blocks] = scales
    tiles = padded.reshape(math.prod(batches), *layout.axes(rows, blocks, block))
    return tiles.transpose(0, *(axis + 1 for axis in layout.order)).reshape(*batches, math.prod(size))


def unswizzle(stored: Array, layout: ScaleLayout, block: int, shape: Sequence[int]) -> Array:
    """The [..., rows, blocks] scales of that `shape`, from swizzled ones of any shape, taken in C order."""
    *batches, rows, blocks = shape
    padded = (*batches, *layout.padded(rows, blocks, block))
    if stored.size != math.prod(padded):
        raise InputError(
            f"there are {stored.size:,} scales, but {list(shape)} in the {layout.name} layout "
            f"takes {math.prod(padded):,}"
        )
    axes = layout.axes(rows, blocks, block)
    tiles = stored.reshape(math.prod(batches), *(axes[axis] for axis in layout.order))
    return tiles.transpose(0, *(np.argsort(layout.order) + 1)).reshape(padded)[..., :rows, :blocks]
