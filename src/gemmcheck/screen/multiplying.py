"""Cutting the screen's product into tiles, and a tile into steps that are read once."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from gemmcheck.blas import is_serial
from gemmcheck.exact.blocks import Tile
from gemmcheck.jit import in_threads, thread_count
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import is_by_column, is_on_host, matmul, piece_size, scratch
from gemmcheck.screen.sides import Side
from gemmcheck.tiling import round_up, spans

_ALL = slice(None)
_SIDE, _DEVICE_SIDE, _BLOCK = 2048, 8192, 2**21  # of a tile, and the elements of an operand in one step
_THIN = 256  # rows of the smaller operand, up to which reading the larger one is much of the work
_PANEL, _THIN_BLOCK = 512, 2**20  # the rows of the larger one that a thread then takes, and a step's size


def tiles(a: Side, b: Side) -> list[Tile]:
    """Those of A · Bᵀ. A thin one is as large as the others, and so longer."""
    (batch, m, k), n = a.shape, b.shape[1]
    side = _SIDE if is_on_host(a.values) else min(_DEVICE_SIDE, math.isqrt(piece_size(a.values)))
    longest = max(side, side * side // max(_THIN // 4, min(m, n))) if min(m, n) <= _THIN else side
    down, across = (-(-length // -(-length // longest)) for length in (m, n))
    batches = max(1, side**2 // max(down * across, 2 * max(down, across) * k))
    return [*product(spans(batch, batches), spans(m, down), spans(n, across))]


def k_steps(wide: Side, narrow: Side, block: int | None = None) -> list[slice]:
    """In which neither has much over `block` elements."""
    block = block or (_BLOCK if is_on_host(wide.values) else piece_size(wide.values))
    batch, rows, k = wide.shape
    count = -(-k * batch * max(rows, narrow.shape[1]) // block)
    return spans(k, round_up(-(-k // count), math.lcm(wide.block, narrow.block)))


def multiply(wide: Side, narrow: Side, weights: Tensor, out: Tensor) -> Tensor:
    """Writes wide · narrowᵀ. Returns, for each row of `wide`, its two sums in wide · (narrowᵀ · weights)
    and its two moments, as float64.
    """
    (batch, rows, k), threads = wide.shape, thread_count()
    is_thin = is_on_host(out) and narrow.shape[1] <= _THIN and batch * rows * k >= 2 * threads * _THIN_BLOCK
    if not (is_thin and (is_serial() or threads == 1)):
        return _in_steps(wide, narrow, weights, out, k_steps(wide, narrow), matmul)
    # Each thread multiplies what it has just decoded, while that is in its cache.
    down = round_up(-(-rows // -(-rows // _PANEL)), 8)
    panels = [*product(spans(batch, max(1, _THIN_BLOCK // (down * k))), spans(rows, down))]
    steps = k_steps(wide.part(*panels[0]), narrow.part(panels[0][0], _ALL), _THIN_BLOCK)
    runs = spans(len(steps), -(-len(steps) // -(-4 * threads // len(panels))))
    tasks = [*product(panels, runs)]

    def multiplied(task: tuple[tuple[slice, slice], slice]) -> tuple[Tensor, Tensor]:
        panel, run = task
        own = np.empty(out[panel].shape, out.dtype)  # by row, which OpenBLAS fills half as fast again
        sides = wide.part(*panel), narrow.part(panel[0], _ALL)
        return own, _in_steps(*sides, weights[panel[0]], own, steps[run], np.matmul)

    totals = np.zeros((batch, rows, 4))
    for (panel, run), (sums, scanned) in zip(tasks, in_threads(multiplied, tasks), strict=True):
        totals[panel] += scanned
        out[panel] = out[panel] + sums if run.start else sums
    return totals


def _in_steps(
    wide: Side, narrow: Side, weights: Tensor, out: Tensor, steps: list[slice], times: Callable[..., object]
) -> Tensor:
    dtype, totals = f"float{8 * out.itemsize}", None
    for step in steps:
        y, projected = narrow.part(_ALL, _ALL, step).decoded(dtype, "narrow", weights, transposed=True)
        x, scanned = wide.part(_ALL, _ALL, step).decoded(dtype, "wide", projected, measured=True)
        if totals is None:
            times(x, y.mT, out)
            totals = scanned
        else:
            times(x, y.mT, more := scratch(out, out.shape, dtype, "step", is_by_column(out)))
            out += more
            totals += scanned
    return totals
