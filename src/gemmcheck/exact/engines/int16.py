"""Products of rows that are 16-bit integers times a power of two."""

from itertools import product

import numpy as np

from gemmcheck.exact.blocks import Scratch, pieces, spans
from gemmcheck.exact.engines.engine import Block
from gemmcheck.exact.engines.int16_kernel import COLUMNS, ROWS, multiply, pack, pairs_between_carries
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import in_threads

_CACHED_BYTES = 2**18  # of B's panels, which stay in the second-level cache while A's go past
_TASK_ROWS = 1024


class Int16:
    name = "int16"

    def __init__(self) -> None:
        self._scratch = Scratch(np.int32), Scratch(np.int32)

    def takes(self, a: Block, b: Block) -> bool:
        return len(a.values) == 1 and a.sizes.widest() < 2**15 and b.sizes.widest() < 2**15

    def add(self, a: Block, b: Block, sums: Floats) -> None:
        a_units, b_units = a.sizes.unit[0], b.sizes.unit[0]
        left = _packed(a.values, a_units, ROWS, self._scratch[0])
        right = _packed(b.values, b_units, COLUMNS, self._scratch[1])
        period = pairs_between_carries(a.sizes.widest(), b.sizes.widest())

        def add_task(task: tuple[slice, slice]) -> None:
            rows, columns = task
            corner = rows.start * ROWS, columns.start * COLUMNS
            multiply(left[rows], right[columns], period, a_units, b_units, sums[0], *corner)

        groups = spans(len(right), max(1, _CACHED_BYTES // right[0].nbytes))
        in_threads(add_task, list(product(spans(len(left), _TASK_ROWS // ROWS), groups)))


def _packed(values: Floats, units: Floats, width: int, scratch: Scratch) -> Array:
    _, rows, k = values.shape
    panels = scratch.shaped((-(-rows // width), -(-k // 2), width))
    in_threads(
        lambda piece: pack(values[0, piece], units[piece], panels[piece.start // width :]),
        pieces(values.shape, width),
    )
    return panels
