"""For rows that are nearly all 16-bit integers times a power of two, as bf16 and fp8 tensors are.

Each operand is a dense part and a few strays. A·B = dense A · dense B + stray A · B + dense A · stray B.
The first product is in int16 and the others in float64. Each product of two elements is formed once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import core, extending, types

from gemmcheck.exact.blocks import Scratch
from gemmcheck.exact.engines.engine import A, B, Piece
from gemmcheck.exact.engines.x86 import Int16
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, compiled_sums, in_threads
from gemmcheck.operation.operand import Operand

cgutils: Any = core.cgutils
intrinsic: Callable[[Any], Any] = extending.intrinsic

_TYPICAL, _WIDEST = 2**11, 2**13 - 1  # a row's root mean square and its largest dense value, in units
_MOST_STRAYS = 0.08  # as a share of a piece; beyond it, float64 is faster
_WIDTH, _GROUP = 32, 8  # rows of a panel, and rows of strays that are added to the sums together


@dataclass(frozen=True)
class _Strays:
    """The first `counts[row]` entries of each row are in use."""

    steps: Array
    values: Array
    counts: Array


class Sparse(Int16):
    name = "sparse"

    def __init__(self) -> None:
        super().__init__()
        self._buffers = [(Scratch(np.float32), Scratch(np.uint16), Scratch(np.float32)) for _ in (A, B)]

    def begin(self, a: Operand, b: Operand) -> None:
        super().begin(a, b)
        self._factors, self._strays = [], []
        for operand, (factors, steps, values) in zip((a, b), self._buffers, strict=True):
            _, rows, k = operand.values.shape
            self._factors.append(factors.shaped((-(-rows // _WIDTH), k, _WIDTH)))
            shape = rows, k // 3 + 1
            self._strays.append(_Strays(steps.shaped(shape), values.shaped(shape), np.empty(rows, np.int64)))

    def put(self, piece: Piece) -> bool:
        if len(piece.values) > 1 or not piece.sizes.finite.all():
            return False
        values, strays, rows = piece.values[0], self._strays[piece.side], piece.rows
        units, factors = _units(values), self._factors[piece.side][rows.start // _WIDTH :]
        fits = _split(
            values,
            units,
            piece.side == B,
            factors,
            strays.steps[rows],
            strays.values[rows],
            strays.counts[rows],
        )
        if not fits or strays.counts[rows].sum() > _MOST_STRAYS * values.size:
            return False
        self._pack(piece, units, _WIDEST)
        return True

    def add(self, sums: Floats) -> None:
        super().add(sums)
        self._add_strays(self._strays[A], self._factors[B], sums[0])
        self._add_strays(self._strays[B], self._factors[A], sums[0].T)

    def _add_strays(self, strays: _Strays, factors: Array, sums: Floats) -> None:
        def add_panel(panel: int) -> None:
            _multiply(strays.steps, strays.values, strays.counts, factors[panel], sums, panel * _WIDTH)

        in_threads(add_panel, range(len(factors)))


@compiled_sums
def _units(values: Floats) -> Floats:
    units = np.ones(len(values))
    for row in range(len(values)):
        squares = 0.0
        for step in range(values.shape[1]):
            squares += values[row, step] * values[row, step]
        if squares:
            units[row] = 2.0 ** round(math.log2(squares / values.shape[1]) / 2) / _TYPICAL
    return units


@compiled
def _split(
    values: Floats, units: Floats, whole: bool, factors: Array, steps: Array, strays: Array, counts: Array
) -> bool:
    """Takes the strays out of `values`. `factors` gets the `whole` rows, or else their dense part.

    False if a row has too many strays, or float32 cannot hold a value.
    """
    rows, k = values.shape
    lines, marks, places = (
        np.zeros((_GROUP, k + 16), np.float32),
        np.empty(k, np.uint8),
        np.empty(k + 1, np.uint16),
    )
    for row in range(rows):
        line, inverse, lossy = lines[row % _GROUP], 1 / units[row], 0
        for step in range(k):
            value = values[row, step]
            is_dense = (np.floor(value * inverse) == value * inverse) & (abs(value * inverse) <= _WIDEST)
            line[step] = np.float32(value)
            lossy += np.float32(value) != value
            marks[step], values[row, step] = not is_dense, value if is_dense else 0.0
        count = np.uint64(0)
        for step in range(k):
            places[count] = step
            count += marks[step]
        if lossy or count > steps.shape[1]:
            return False
        counts[row] = count
        for index in range(count):
            place = steps[row, index] = places[index]
            strays[row, index] = line[place]
            line[place] = line[place] if whole else 0
        if row % _GROUP == _GROUP - 1 or row == rows - 1:
            panel, first = factors[row // _WIDTH], np.uint64(row % _WIDTH - row % _GROUP)
            for step in range(k):
                for lane in range(_GROUP):
                    panel[step, first + np.uint64(lane)] = lines[lane, step]
    return True


def _emit_weighted_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    steps, values, panel, out = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args[:4], arguments, strict=False)
    )
    doubles, singles, lanes = (
        ir.VectorType(kind, _WIDTH) for kind in (ir.DoubleType(), ir.FloatType(), ir.IntType(32))
    )
    total = cgutils.alloca_once_value(builder, doubles(None))
    with cgutils.for_range(builder, arguments[4]) as loop:
        step = builder.zext(builder.load(builder.gep(steps, [loop.index])), loop.index.type)
        line = builder.load(builder.gep(builder.bitcast(panel, singles.as_pointer()), [step]), align=4)
        value = builder.fpext(builder.load(builder.gep(values, [loop.index])), doubles.element)
        first = builder.insert_element(doubles(None), value, step.type(0))
        products = builder.fmul(
            builder.shuffle_vector(first, first, lanes(None)),
            builder.fpext(line, doubles),
            flags=["contract"],
        )
        builder.store(builder.fadd(builder.load(total), products, flags=["contract"]), total)
    builder.store(builder.load(total), builder.bitcast(out, doubles.as_pointer()), align=8)


@intrinsic
def _weighted_sum(typing: Any, steps: Any, values: Any, panel: Any, out: Any, count: Any) -> Any:
    """out = Σ values[i] · panel[steps[i]], with the sum in registers."""
    return types.void(steps, values, panel, out, count), _emit_weighted_sum


@compiled
def _multiply(steps: Array, values: Array, counts: Array, panel: Array, sums: Floats, left: int) -> None:
    """Adds every row of strays, times one panel, to the columns of `sums` from `left` on."""
    rows, columns = sums.shape
    totals = np.empty((_GROUP, _WIDTH))
    for top in range(0, rows, _GROUP):
        height = min(_GROUP, rows - top)
        for row in range(height):
            _weighted_sum(steps[top + row], values[top + row], panel, totals[row], counts[top + row])
        for lane in range(min(_WIDTH, columns - left)):
            for row in range(height):
                sums[np.uint64(top + row), np.uint64(left + lane)] += totals[row, lane]
