"""The shape that a set of wrong elements makes."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.limits.replay import Points

_MOST_BLOCKS = 6
_SQUARES = (256, 128, 64, 32, 16, 8)  # the sides of tiles that may be wrong as a whole
_SOLID = 0.8  # the share of a block that must be wrong; the rest may be right by chance
_NEARLY_ALL = 0.97
_FEW = 8


@dataclass(frozen=True)
class Block:
    """Every combination of these batches, rows and columns."""

    batches: Array
    rows: Array
    columns: Array

    @property
    def axes(self) -> Points:
        return self.batches, self.rows, self.columns

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes))

    def clear(self, mask: Array) -> int:
        """Unmarks its elements in a [batch, m, n] mask, and says how many were marked."""
        lines = np.ix_(self.batches, self.rows)  # whole rows are far quicker to index than elements
        outside = np.ones(mask.shape[2], bool)
        outside[self.columns] = False
        before = mask[lines]
        mask[lines] = after = before & outside
        return int(np.count_nonzero(before) - np.count_nonzero(after))


@dataclass(frozen=True)
class Region:
    """Blocks that hold `count` wrong elements between them."""

    count: int
    blocks: tuple[Block, ...]
    solid: bool  # whether nearly all of each block is wrong
    confined: bool  # whether much of the output lies outside the blocks
    tile: int = 0  # the blocks' side, if they are more tiles than can be listed

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def is_regular(self) -> bool:
        """Whether tiles and loops could make its blocks, whose lines are then not picked by their data."""
        axes = (axis for block in self.blocks for axis in block.axes)
        return all(np.count_nonzero(np.diff(axis) > 1) < _FEW // 2 or period_of(axis) for axis in axes)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Elements of the blocks, wrong or not."""
        blocks = self.blocks[:_MOST_BLOCKS]
        each = -(-count // len(blocks))
        drawn = [[axis[rng.integers(len(axis), size=each)] for axis in block.axes] for block in blocks]
        batch, row, column = np.stack(drawn, axis=2).reshape(3, -1)
        return batch, row, column


def everything(shape: tuple[int, ...], count: int) -> Region:
    """The whole output, as the region of `count` wrong elements."""
    return Region(count, (Block(*map(np.arange, shape)),), solid=False, confined=False)


def region_of(mask: Array) -> Region:
    """The region of the elements that a [batch, m, n] mask marks. There must be at least one."""
    count = int(np.count_nonzero(mask))
    hull = Block(*(np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))))
    blocks, tile = ((hull,) if count == hull.size else _peeled(mask, count)), 0
    # Where nearly all is wrong, a thin block is just a line in which more elements happened to pass.
    are_exact = count == sum(block.size for block in blocks) and count < _NEARLY_ALL * hull.size
    if (
        count >= _SOLID * hull.size
        and not are_exact
        and any([not blocks, *map(partial(_is_sliver, hull), blocks)])
    ):
        blocks = (hull,)
    if not blocks:
        blocks, tile = _tiles(mask)
    if blocks:
        blocks = tuple(_without_chance_gaps(block, mask.shape) for block in blocks)
        covered = sum(block.size for block in blocks)
        return Region(count, blocks, solid=True, confined=covered < mask.size, tile=tile)
    # Lines that are hit once or twice may be hit by chance, and say nothing of their neighbours.
    loose = Block(*(axis if count >= 4 * len(axis) or period_of(axis) else _span(axis) for axis in hull.axes))
    return Region(count, (loose,), solid=False, confined=2 * loose.size <= mask.size)


def period_of(indices: Array) -> int | None:
    """The step at which the same gaps come round again, if they do so at least three times."""
    gaps = np.diff(indices)
    if len(gaps) < 3 or gaps.max() == 1:
        return None
    for length in range(1, min(len(gaps) // 3, 256) + 1):
        if gaps[length] == gaps[0] and (gaps[length:] == gaps[:-length]).all():
            return int(gaps[:length].sum())
    return None


def _is_sliver(hull: Block, block: Block) -> bool:
    sides = zip(block.axes[1:], hull.axes[1:], strict=True)
    return any(len(own) <= 2 and len(whole) > _FEW for own, whole in sides)


def _span(indices: Array) -> Array:
    return np.arange(indices[0], indices[-1] + 1)


def _peeled(mask: Array, count: int) -> tuple[Block, ...]:
    """A few solid blocks that hold every wrong element, if there are such."""
    left = mask.copy()
    blocks: list[Block] = []
    while count and len(blocks) < _MOST_BLOCKS:
        block = _around_worst_row(left)
        wrong = block.clear(left)
        if wrong < _SOLID * block.size:
            return ()
        count -= wrong
        blocks.append(block)
    return () if count else tuple(sorted(blocks, key=lambda block: [axis[0] for axis in block.axes]))


def _around_worst_row(mask: Array) -> Block:
    batch, row = np.unravel_index(mask.sum(axis=2, dtype=np.int32).argmax(), mask.shape[:2])
    rows = _mostly(mask[batch].compress(mask[batch, row], axis=1))
    columns = _mostly(mask[batch, rows].T)
    return Block(_mostly(mask[:, rows].take(columns, axis=2).reshape(len(mask), -1)), rows, columns)


def _mostly(lines: Array) -> Array:
    return np.flatnonzero(2 * lines.sum(axis=1, dtype=np.int32) > lines.shape[1])


def _tiles(mask: Array) -> tuple[tuple[Block, ...], int]:
    """The largest aligned square tiles that are each either right or nearly all wrong."""
    _, m, n = mask.shape
    finest = _summed(mask, _SQUARES[-1])
    for side in _SQUARES:
        counts = _summed(finest, side // _SQUARES[-1])
        rows, columns = (np.split(np.arange(length), range(side, length, side)) for length in (m, n))
        sizes = np.outer([len(part) for part in rows], [len(part) for part in columns])
        if ((counts == 0) | (counts >= _SOLID * sizes)).all():
            places = np.argwhere(counts)
            return tuple(Block(place[:1], rows[place[1]], columns[place[2]]) for place in places), side
    return (), 0


def _summed(counts: Array, side: int) -> Array:
    for axis in (2, 1):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], side), axis, np.int32)
    return counts


def _without_chance_gaps(block: Block, shape: tuple[int, ...]) -> Block:
    """In a block that is one row thick, a column is left out whenever one element happens to be right."""

    def filled(axis: Array, length: int) -> Array:
        if len(axis) < _FEW or block.size >= 4 * len(axis) or period_of(axis) or np.diff(axis).max() > 4:
            return axis
        return np.arange(length) if len(_span(axis)) >= 0.95 * length else _span(axis)

    return Block(*map(filled, block.axes, shape))
