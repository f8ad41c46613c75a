"""Skinny products in float64. They are bound by memory, so each piece is multiplied while it is in cache."""

import numpy as np

from gemmcheck.exact.blocks import Scratch
from gemmcheck.exact.engines.engine import A, Engine, Piece, wide_side
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import compiled_products
from gemmcheck.operation.operand import Operand

_RUN = 512  # steps along k for which four rows stay in the first-level cache


class Direct(Engine):
    name = "direct"

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch(), Scratch()

    def begin(self, a: Operand, b: Operand) -> None:
        self._wide = wide_side(a, b)
        wide, narrow = (a.values, b.values) if self._wide == A else (b.values, a.values)
        self._narrow = self._scratch[0].shaped(narrow.shape)
        self._partial = self._scratch[1].shaped((*wide.shape[:2], narrow.shape[1]))

    def put(self, piece: Piece) -> bool:
        if piece.side == self._wide:
            _multiply(piece.values, self._narrow, self._partial[:, piece.rows])
        else:
            self._narrow[:, piece.rows] = piece.values
        return True

    def add(self, sums: Floats) -> None:
        sums += self._partial if self._wide == A else self._partial.swapaxes(1, 2)


@compiled_products
def _multiply(wide: Floats, narrow: Floats, out: Floats) -> None:
    """Four rows by two at a time. At an edge, the last row stands in for those that are missing."""
    batches, rows, columns = out.shape
    for batch in range(batches):
        x, y, z = wide[batch], narrow[batch], out[batch]
        for i0 in range(0, rows, 4):
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            z[i0 : i0 + 4] = 0
            for first in range(0, x.shape[1], _RUN):
                for j0 in range(0, columns, 2):
                    j1 = min(j0 + 1, columns - 1)
                    s0, s1, s2, s3 = z[i0, j0], z[i1, j0], z[i2, j0], z[i3, j0]
                    t0, t1, t2, t3 = z[i0, j1], z[i1, j1], z[i2, j1], z[i3, j1]
                    for step in range(np.uint64(first), np.uint64(min(first + _RUN, x.shape[1]))):
                        x0, x1, x2, x3 = x[i0, step], x[i1, step], x[i2, step], x[i3, step]
                        y0, y1 = y[j0, step], y[j1, step]
                        s0, s1, s2, s3 = s0 + x0 * y0, s1 + x1 * y0, s2 + x2 * y0, s3 + x3 * y0
                        t0, t1, t2, t3 = t0 + x0 * y1, t1 + x1 * y1, t2 + x2 * y1, t3 + x3 * y1
                    z[i0, j0], z[i1, j0], z[i2, j0], z[i3, j0] = s0, s1, s2, s3
                    z[i0, j1], z[i1, j1], z[i2, j1], z[i3, j1] = t0, t1, t2, t3
