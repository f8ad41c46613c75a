"""For rows that are 8-bit integers times a power of two, on ONNX Runtime's MatMulInteger."""

from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gemmcheck.exact.engines.engine import A, B, Engine, Piece
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, in_threads, processor_has
from gemmcheck.operation.operand import Operand
from gemmcheck.tiling import spans

_HAS_DOT_PRODUCT = any(map(processor_has, ("avx512vnni", "avxvnni", "dotprod")))
IS_FAST = _HAS_DOT_PRODUCT or processor_has("avx2")
# Without a dot-product instruction, x86 adds two uint8 × int8 products in 16 bits, and saturates.
_LARGEST = 127 if _HAS_DOT_PRODUCT else 90
_MODEL = Path(__file__).with_name("matmul_integer.onnx")  # one node: y = MatMulInteger(a, b, zero), opset 13
_PANEL = 1040  # rows. Strides that are powers of two thrash the cache, so k is padded too
_PADDING = 16


class Int8(Engine):
    name = "int8"

    def begin(self, a: Operand, b: Operand) -> None:
        shapes = [(rows, k + _PADDING) for _, rows, k in (a.values.shape, b.values.shape)]
        self._counts = [np.zeros(shape, np.int8) for shape in shapes]
        self._units = [np.empty(rows) for rows, _ in shapes]

    def put(self, piece: Piece) -> bool:
        if len(piece.values) > 1 or not piece.sizes.widest() <= _LARGEST:
            return False
        units = self._units[piece.side][piece.rows] = piece.sizes.unit[0]
        zero = _LARGEST if piece.side == A else 0  # A is unsigned
        _write_counts(piece.values[0], units, zero, self._counts[piece.side][piece.rows])
        return True

    def add(self, sums: Floats) -> None:
        session, zero = _session(), np.array(_LARGEST, np.uint8)
        row_groups, column_groups = (spans(length, _PANEL) for length in sums.shape[1:])
        transposed = in_threads(lambda columns: self._counts[B][columns].T.copy(), column_groups)

        def multiply(task: tuple[slice, tuple[slice, Array]]) -> None:
            rows, (columns, b) = task
            (counts,) = session.run(None, {"a": self._counts[A][rows].view(np.uint8), "b": b, "zero": zero})
            _add_scaled(
                counts, self._units[A][rows], self._units[B][columns], sums[0], rows.start, columns.start
            )

        in_threads(multiply, list(product(row_groups, zip(column_groups, transposed, strict=True))))


@compiled
def _write_counts(values: Floats, units: Floats, zero: int, counts: Array) -> None:
    for row in range(len(values)):
        inverse = 1 / units[row]
        for step in range(values.shape[1]):
            counts[row, step] = np.int32(values[row, step] * inverse) + zero


@compiled
def _add_scaled(counts: Array, a_units: Floats, b_units: Floats, sums: Floats, top: int, left: int) -> None:
    for row in range(len(a_units)):
        totals = sums[top + row, left:]
        for column in range(len(b_units)):
            totals[column] += counts[row, column] * a_units[row] * b_units[column]


@cache
def _session() -> Any:
    """Single-threaded, since one call per thread is faster than ONNX Runtime's own threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(_MODEL, options, providers=["CPUExecutionProvider"])
