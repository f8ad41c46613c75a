"""The engines that run on this project's own x86 kernels."""

import math
from itertools import product

import numpy as np

from gemmcheck.exact.blocks import Scratch, spans
from gemmcheck.exact.engines import x86_kernels as kernels
from gemmcheck.exact.engines.engine import A, B, Engine, Piece
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import in_threads
from gemmcheck.operation.operand import Operand

_WIDTHS = kernels.ROWS, kernels.COLUMNS
_CACHED_BYTES = 2**18  # of B's panels, which stay in the second-level cache while A's go past
_TASK_ROWS = 1024


class _Panels(Engine):
    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch(np.int32), Scratch(np.int32)

    def _allocate(self, a: Operand, b: Operand, words: int) -> None:
        counts = a.values.shape[1], b.values.shape[1]
        self._units = [np.empty(count) for count in counts]
        self._panels = [
            scratch.shaped((-(-count // width), words, width))
            for scratch, count, width in zip(self._scratch, counts, _WIDTHS, strict=True)
        ]

    def _panels_for(self, piece: Piece, units: Floats) -> Array:
        """The panels that a piece starts at. The units that it counts in are kept."""
        self._units[piece.side][piece.rows] = units
        return self._panels[piece.side][piece.rows.start // _WIDTHS[piece.side] :]

    def _multiply(self, sums: Floats, is_fp4: bool, period: int) -> None:
        (left, right), (a_units, b_units) = self._panels, self._units

        def multiply(task: tuple[slice, slice]) -> None:
            rows, columns = task
            corner = rows.start * kernels.ROWS, columns.start * kernels.COLUMNS
            kernels.multiply(left[rows], right[columns], is_fp4, period, a_units, b_units, sums[0], *corner)

        groups = spans(len(right), max(1, _CACHED_BYTES // right[0].nbytes))
        in_threads(multiply, list(product(spans(len(left), _TASK_ROWS // kernels.ROWS), groups)))


class Int16(_Panels):
    """For rows that are 16-bit integers times a power of two."""

    name = "int16"

    def begin(self, a: Operand, b: Operand) -> None:
        self._allocate(a, b, words=-(-a.values.shape[2] // 2))
        self._widest: tuple[list[float], list[float]] = [], []

    def put(self, piece: Piece) -> bool:
        widest = piece.sizes.widest()
        if len(piece.values) > 1 or not widest < 2**15:
            return False
        self._pack(piece, piece.sizes.unit[0], widest)
        return True

    def _pack(self, piece: Piece, units: Floats, widest: float) -> None:
        self._widest[piece.side].append(widest)
        kernels.pack_int16(piece.values[0], units, self._panels_for(piece, units))

    def add(self, sums: Floats) -> None:
        self._multiply(sums, False, kernels.pairs_between_carries(max(self._widest[A]), max(self._widest[B])))


class Fp4(_Panels):
    """For block-scaled E2M1, whose sums over a block fit int16."""

    name = "fp4"

    def begin(self, a: Operand, b: Operand) -> None:
        batch, _, k = a.values.shape
        self._suits = (
            batch == 1 and a.block == b.block in (16, 32) and a.format.name == b.format.name == "e2m1"
        )
        self._block_words = a.block // 4 + kernels.FP4_EXTRA_WORDS
        # Two scales multiply in int16, and the step's sums must fit int32.
        self._largest_scale = math.isqrt(min(2**15, 2**31 // (k * kernels.FP4_LARGEST**2)) - 1)
        if self._suits:
            self._allocate(a, b, words=self._block_words * -(-k // a.block))

    def put(self, piece: Piece) -> bool:
        if not self._suits:
            return False
        units = piece.sizes.unit[0]
        scales = np.asarray(piece.stored.scale_values())[0] * (0.5 / units[:, None])
        if not np.array_equal(scales, np.rint(scales).clip(1, self._largest_scale)):
            return False
        excess = kernels.FP4_LARGEST if piece.side == A else 0
        kernels.pack_fp4(
            piece.values[0], units, scales, piece.stored.block, excess, self._panels_for(piece, units)
        )
        return True

    def add(self, sums: Floats) -> None:
        self._multiply(sums, True, self._block_words)
