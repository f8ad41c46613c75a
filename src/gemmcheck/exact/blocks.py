"""Cutting a product into pieces whose working memory doesn't grow with k."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.problems.operand import Operand

Tile = tuple[slice, slice, slice]  # batches, rows, columns

_TILE_SIDE = 4096
_OPERAND_ELEMENTS = 2**22
_CHECKPOINTS = 8


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def k_steps(a: Operand, b: Operand) -> list[slice]:
    """Running sums are seen at the end of each step. The steps depend on the shapes alone."""
    k = a.values.shape[2]
    side = min(_TILE_SIDE, max(1, a.values.shape[1], b.values.shape[1]))
    step = max(256, min(k // _CHECKPOINTS, _OPERAND_ELEMENTS // side))
    whole_blocks = math.lcm(a.block, b.block)
    return spans(k, -(-step // whole_blocks) * whole_blocks)


def tiles(a: Operand, b: Operand) -> Iterator[Tile]:
    (batch, m, k), n = a.values.shape, b.values.shape[1]
    batches = max(1, 2**20 // max(1, m * n, max(m, n) * k))
    return product(spans(batch, batches), spans(m, _TILE_SIDE), spans(n, _TILE_SIDE))


class Scratch:
    """A float64 buffer that is reused, since touching fresh memory costs more than filling it."""

    def __init__(self) -> None:
        self._buffer = np.empty(0)

    def shaped(self, shape: tuple[int, ...]) -> Floats:
        if self._buffer.size < math.prod(shape):
            self._buffer = np.empty(math.prod(shape))
        return self._buffer[: math.prod(shape)].reshape(shape)
