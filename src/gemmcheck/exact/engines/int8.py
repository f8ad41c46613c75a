"""Products of int8 slices, on ONNX Runtime's MatMulInteger."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from gemmcheck.exact.blocks import spans
from gemmcheck.exact.engines.engine import A, B, Engine, Piece
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, in_threads, processor_has
from gemmcheck.operation.operand import Operand

HAS_DOT_PRODUCT = any(map(processor_has, ("avx512vnni", "avxvnni", "dotprod")))
# Without a dot-product instruction, x86 adds two uint8 × int8 products in 16 bits, and saturates.
_LARGEST_DIGIT = 127 if HAS_DOT_PRODUCT else 90
_BITS = 7
_BASE = 2**_BITS
_PANEL = 1040  # rows. Strides that are powers of two thrash the cache, so k is padded too
_PADDING = 16


class Int8(Engine):
    name = "int8"

    def __init__(self, slices: int) -> None:
        super().__init__()
        self._slices = slices

    def begin(self, a: Operand, b: Operand) -> None:
        shapes = [(self._slices, rows, k + _PADDING) for _, rows, k in (a.values.shape, b.values.shape)]
        self._digits = [np.zeros(shape, np.int8) for shape in shapes]
        self._units = [np.empty(shape[1]) for shape in shapes]

    def put(self, piece: Piece) -> bool:
        if len(piece.values) > 1 or not piece.sizes.widest() <= _LARGEST_DIGIT * _BASE ** (self._slices - 1):
            return False
        units, zero = piece.sizes.unit[0], _LARGEST_DIGIT if piece.side == A else 0
        for place, digits in enumerate(self._digits[piece.side]):
            _write_digits(piece.values[0], units, place, place == self._slices - 1, zero, digits[piece.rows])
        self._units[piece.side][piece.rows] = units
        return True

    def add(self, sums: Floats) -> None:
        session, zero = _session(), np.array(_LARGEST_DIGIT, np.uint8)
        row_groups, column_groups = (spans(length, _PANEL) for length in sums.shape[1:])
        transposed = in_threads(
            lambda columns: self._digits[B][:, columns].swapaxes(1, 2).copy(), column_groups
        )

        def multiply(task: tuple[slice, int]) -> None:
            rows, group = task
            columns, counts = column_groups[group], None
            for left, right in product(range(self._slices), repeat=2):
                a, b = self._digits[A][left, rows].view(np.uint8), transposed[group][right]
                (part,) = session.run(None, {"a": a, "b": b, "zero": zero})
                counts = part if counts is None else counts + part * np.int64(_BASE ** (left + right))
            units = self._units[A][rows], self._units[B][columns]
            _add_scaled(np.asarray(counts), *units, sums[0], rows.start, columns.start)

        in_threads(multiply, list(product(row_groups, range(len(column_groups)))))


@compiled
def _write_digits(values: Floats, units: Floats, place: int, leading: bool, zero: int, digits: Array) -> None:
    """Digits lie in [−64, 63], but for the leading one, which takes what is left."""
    half, shift = _BASE // 2, _BITS * place
    offset = half * (_BASE**place - 1) // (_BASE - 1) + half * _BASE**place
    mask = -1 if leading else _BASE - 1
    for row in range(len(values)):
        inverse = 1 / units[row]
        for step in range(values.shape[1]):
            digits[row, step] = (
                ((np.int32(values[row, step] * inverse) + offset) >> shift & mask) - half + zero
            )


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
    return onnxruntime.InferenceSession(_model(), options, providers=["CPUExecutionProvider"])


def _model() -> bytes:
    """The one-node graph as protobuf. Field numbers and element types are those of onnx.proto."""

    def field(number: int, *content: bytes) -> bytes:
        body = b"".join(content)  # always shorter than 128 bytes, so its length is one byte
        return bytes([number << 3 | 2, len(body)]) + body

    def integer(number: int, value: int) -> bytes:
        return bytes([number << 3, value])

    def tensor(number: int, name: bytes, element: int) -> bytes:
        return field(number, field(1, name), field(2, field(1, integer(1, element))))

    uint8, int8, int32 = 2, 3, 6
    inputs = {b"a": uint8, b"b": int8, b"zero": uint8}
    node = field(1, *(field(1, name) for name in inputs), field(2, b"y"), field(4, b"MatMulInteger"))
    declared = [tensor(11, *named) for named in inputs.items()]
    graph = field(7, node, field(2, b"product"), *declared, tensor(12, b"y", int32))
    return integer(1, 8) + graph + field(8, integer(2, 13))  # IR version 8, operator set 13
