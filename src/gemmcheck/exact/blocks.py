"""Cutting a product into pieces whose working memory doesn't grow with k. Only shapes decide the cuts."""

import math
import threading
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from gemmcheck.formats.catalog import Array
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.places import at_once, is_on_device
from gemmcheck.tiling import round_up, spans

Tile = tuple[slice, slice, slice]  # batches, rows, columns

_TILE_SIDE = 4096
_CHECKPOINTS = 8
_SHORTEST_STRETCH, _LONGEST_STEP = 256, 8192
_BLOCK = 2**23  # elements of an operand in one step
_PIECE = 2**18  # elements that stay in cache between one loop and the next
_PANEL_ROWS = 96  # a multiple of the rows that any engine packs together
_CACHE_LINE = 64


def k_stretches(a: Operand, b: Operand) -> list[list[slice]]:
    """Steps along k, in a few stretches. Running sums are seen at the end of each stretch."""
    k = a.values.shape[2]
    side = min(_TILE_SIDE, max(1, a.values.shape[1], b.values.shape[1]))
    longest = min(_LONGEST_STEP, _BLOCK // side)
    whole_blocks = math.lcm(a.block, b.block)
    stretch = round_up(max(_SHORTEST_STRETCH, -(-k // _CHECKPOINTS)), whole_blocks)
    step = round_up(math.ceil(stretch / math.ceil(stretch / longest)), whole_blocks)
    return [spans(part.stop, step, part.start) for part in spans(k, stretch)]


def k_steps(a: Operand, b: Operand) -> list[slice]:
    return [step for stretch in k_stretches(a, b) for step in stretch]


def tiles(a: Operand, b: Operand) -> Iterator[Tile]:
    """The parts of the output that are made and certified one at a time."""
    (batch, m, k), n = a.values.shape, b.values.shape[1]
    if is_on_device(a.values):
        return device_tiles((batch, m, n), k_steps(a, b)[0].stop if k else 0)
    batches = max(1, 2**20 // max(1, m * n, max(m, n) * k))
    return product(spans(batch, batches), spans(m, _TILE_SIDE), spans(n, _TILE_SIDE))


def device_tiles(shape: tuple[int, ...], depth: int) -> Iterator[Tile]:
    """As `tiles`, as large as a device's pieces, for operands of which `depth` steps are held at a time."""
    (batch, m, n), size = shape, at_once(_PIECE)
    lines = max(1, 2 * size // max(1, depth))
    rows = max(1, min(m, lines, max(math.isqrt(size), size // max(1, n))))
    columns = max(1, min(n, lines, size // rows))
    batches = max(1, size // max(rows * columns, max(rows, columns) * depth))
    return product(spans(batch, batches), spans(m, rows), spans(n, columns))


def pieces(shape: tuple[int, ...]) -> list[slice]:
    """Rows of a [batch, rows, columns] block, one thread's task at a time. Each piece is contiguous."""
    batch, rows, columns = shape
    step = max(1, rows if batch > 1 else _PIECE // max(1, columns))
    return spans(rows, round_up(step, _PANEL_ROWS))


class Scratch(threading.local):
    """A buffer for each thread, reused since touching fresh memory costs more than filling it."""

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self._buffer: Array = np.empty(0, dtype)

    def shaped(self, shape: tuple[int, ...]) -> Array:
        """This thread's buffer as an aligned array of that shape, with whatever it held before."""
        size, itemsize = math.prod(shape), self._buffer.itemsize
        if self._buffer.size < size:
            roomy = np.empty(size + _CACHE_LINE, self._buffer.dtype)
            self._buffer = roomy[-roomy.ctypes.data % _CACHE_LINE // itemsize :]
        return self._buffer[:size].reshape(shape)
