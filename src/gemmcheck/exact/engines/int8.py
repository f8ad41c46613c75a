"""Products of int8 slices, on ONNX Runtime's MatMulInteger."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from gemmcheck.exact.blocks import spans
from gemmcheck.exact.engines.engine import Block
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, in_threads, processor_has

# Without a dot-product instruction, x86 adds two uint8 × int8 products in 16 bits, and saturates.
_LARGEST_DIGIT = 127 if any(map(processor_has, ("avx512vnni", "avxvnni", "dotprod"))) else 90
_BASE = 128
_PANEL = 1008  # rows. Strides that are powers of two thrash the cache, so k is padded too
_PADDING = 16


class Int8:
    name = "int8"

    def __init__(self, most_slices: int) -> None:
        self._widest = _LARGEST_DIGIT * _BASE ** (most_slices - 1)

    def takes(self, a: Block, b: Block) -> bool:
        return len(a.values) == 1 and a.sizes.widest() <= self._widest and b.sizes.widest() <= self._widest

    def add(self, a: Block, b: Block, sums: Floats) -> None:
        session, zero = _session(), np.array(_LARGEST_DIGIT, np.uint8)

        def add_task(task: tuple[Any, Any]) -> None:
            (rows, a_slices), (columns, b_slices) = task
            for (left, a_units), (right, b_units) in product(a_slices, b_slices):
                (counts,) = session.run(None, {"a": left.view(np.uint8), "b": right, "zero": zero})
                _add_scaled(counts, a_units, b_units, sums[0], rows.start, columns.start)

        in_threads(add_task, list(product(_panels(a, "C", _LARGEST_DIGIT), _panels(b, "F", 0))))


def _panels(block: Block, order: Any, zero: int) -> list[tuple[slice, list[tuple[Array, Floats]]]]:
    """Groups of rows, each with its slices and their units. Order F gives them as [k, rows]."""
    count, widest = 1, block.sizes.widest()
    while widest > _LARGEST_DIGIT * _BASE ** (count - 1):
        count += 1

    def sliced(rows: slice) -> tuple[slice, list[tuple[Array, Floats]]]:
        values, units = block.values[0, rows], block.sizes.unit[0, rows]
        slices = []
        for place in range(count):
            digits = np.full((len(values), values.shape[1] + _PADDING), zero, np.int8, order)
            _write_digits(values, units, place, place == count - 1, zero, digits)
            slices.append((digits if order == "C" else digits.T, units * _BASE**place))
        return rows, slices

    return in_threads(sliced, spans(block.values.shape[1], _PANEL))


@compiled
def _write_digits(values: Floats, units: Floats, place: int, leading: bool, zero: int, digits: Array) -> None:
    """Digits lie in [−64, 63], but for the leading one, which takes what is left."""
    half, shift = _BASE // 2, 7 * place
    offset = half * (_BASE**place - 1) // (_BASE - 1) + half * _BASE**place
    mask = -1 if leading else _BASE - 1
    for row in range(len(values)):
        inverse = 1 / units[row]
        for step in range(values.shape[1]):
            digits[row, step] = ((np.int32(values[row, step] * inverse) + offset) >> shift & mask) - half + zero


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
