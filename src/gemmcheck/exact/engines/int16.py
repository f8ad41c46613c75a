"""For rows that are 16-bit integers times a power of two, on this project's own x86 kernel."""

from itertools import product

import numpy as np

from gemmcheck.exact.blocks import Scratch
from gemmcheck.exact.engines import int16_kernel as kernel
from gemmcheck.exact.engines.engine import A, B, Engine, Piece
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import in_threads
from gemmcheck.operation.operand import Operand
from gemmcheck.tiling import spans

_WIDTHS = kernel.ROWS, kernel.COLUMNS
_CACHED_BYTES = 2**18  # of B's panels, which stay in the second-level cache while A's go past
_TASK_ROWS = 1024


class Int16(Engine):
    name = "int16"

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch(np.int32), Scratch(np.int32)

    def begin(self, a: Operand, b: Operand) -> None:
        counts, words = (a.values.shape[1], b.values.shape[1]), -(-a.values.shape[2] // 2)
        self._units = [np.empty(count) for count in counts]
        self._panels = [
            scratch.shaped((-(-count // width), words, width))
            for scratch, count, width in zip(self._scratch, counts, _WIDTHS, strict=True)
        ]
        self._widest: tuple[list[float], list[float]] = [], []

    def put(self, piece: Piece) -> bool:
        widest = piece.sizes.widest()
        if len(piece.values) > 1 or not widest < 2**15:
            return False
        self._widest[piece.side].append(widest)
        units = self._units[piece.side][piece.rows] = piece.sizes.unit[0]
        kernel.pack(
            piece.values[0], units, self._panels[piece.side][piece.rows.start // _WIDTHS[piece.side] :]
        )
        return True

    def add(self, sums: Floats) -> None:
        (left, right), (a_units, b_units) = self._panels, self._units
        period = kernel.pairs_between_carries(max(self._widest[A]), max(self._widest[B]))

        def multiply(task: tuple[slice, slice]) -> None:
            rows, columns = task
            corner = rows.start * kernel.ROWS, columns.start * kernel.COLUMNS
            kernel.multiply(left[rows], right[columns], period, a_units, b_units, sums[0], *corner)

        groups = spans(len(right), max(1, _CACHED_BYTES // right[0].nbytes))
        in_threads(multiply, list(product(spans(len(left), _TASK_ROWS // kernel.ROWS), groups)))
