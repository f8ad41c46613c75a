"""Matrix products on x86's integer multiply-adds, in int16 with wide sums, which libraries don't offer.

Operands are packed as panels of [words along k, rows], where a word is an int32. Numba's vectoriser does not
keep a tile of sums in registers, so the innermost loops are written in LLVM's own language.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import core, extending, types

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, processor_has

cgutils: Any = core.cgutils
intrinsic: Callable[[Any], Any] = extending.intrinsic

_LANES, _MULTIPLY_SHORTS = (
    (16, "llvm.x86.avx512.pmaddw.d.512") if processor_has("avx512bw") else (8, "llvm.x86.avx2.pmadd.wd")
)
_VECTORS = 2
ROWS, COLUMNS = 6, _VECTORS * _LANES  # twelve sums and their operands fill AVX2's sixteen registers
_LOW_BITS = 16
_INTS, _SHORTS = (ir.VectorType(ir.IntType(bits), _LANES * 32 // bits) for bits in (32, 16))


def pairs_between_carries(a_largest: float, b_largest: float) -> int:
    """How many pairs of products an int32 can take, on top of the low bits that a carry leaves in it."""
    return int((2**31 - 2**_LOW_BITS) // max(1, 2 * a_largest * b_largest))


@compiled
def pack(values: Floats, units: Floats, panels: Array) -> None:
    """Writes rows into panels. A word is two values, as multiples of their row's unit."""
    line = np.zeros(2 * panels.shape[1], np.int16)
    for row in range(len(values)):
        inverse = 1 / units[row]
        for step in range(values.shape[1]):
            line[step] = np.int32(values[row, step] * inverse)
        panel, lane = divmod(np.uint64(row), np.uint64(panels.shape[2]))
        for word, pair in enumerate(line.view(np.int32)):
            panels[panel, word, lane] = pair


class _TileEmitter:
    """Writes the code that multiplies one panel by another, into `halves`: the sums' high and low bits."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder = builder
        self._a, self._b, self._halves = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:3], arguments, strict=False)
        )
        self._words, self._period = arguments[3:]
        self._sums = {
            (row, vector): cgutils.alloca_once_value(builder, _INTS(None))
            for row in range(ROWS)
            for vector in range(_VECTORS)
        }
        for half in range(2):
            for row, vector in self._sums:
                builder.store(_INTS(None), self._half(half, row, vector), align=4)

    def emit(self) -> None:
        """After each `period` words, the sums' high bits are carried out of their registers."""
        builder, words = self._builder, self._words
        with cgutils.for_range_slice(builder, words.type(0), words, self._period) as (start, _):
            stop = builder.add(start, self._period)
            self._accumulate(start, builder.select(builder.icmp_signed("<", stop, words), stop, words))
            for place, total in self._sums.items():
                value = builder.load(total)
                self._add(self._half(0, *place), builder.ashr(value, _INTS([_LOW_BITS] * _LANES)))
                builder.store(builder.and_(value, _INTS([2**_LOW_BITS - 1] * _LANES)), total)
        for place, total in self._sums.items():
            self._add(self._half(1, *place), builder.load(total))

    def _accumulate(self, start: Any, stop: Any) -> None:
        builder = self._builder
        with cgutils.for_range_slice(builder, start, stop, start.type(1)) as (word, _):
            right = [self._b_words(word, vector) for vector in range(_VECTORS)]
            for row in range(ROWS):
                left = self._a_word(word, row)
                for vector in range(_VECTORS):
                    self._add(self._sums[row, vector], self._multiply(left, right[vector]))
            body = builder.block
        # Unrolling would spill the sums out of their registers. A loop's options name themselves first.
        rolled = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        options = builder.module.add_metadata([rolled, body.name])
        options.operands = (options, rolled)
        body.terminator.set_metadata("llvm.loop", options)

    def _multiply(self, *vectors: Any) -> Any:
        builder, signature = self._builder, ir.FunctionType(_INTS, [_SHORTS] * 2)
        function = cgutils.get_or_insert_function(builder.module, signature, _MULTIPLY_SHORTS)
        return builder.call(function, [builder.bitcast(vector, _SHORTS) for vector in vectors])

    def _add(self, pointer: Any, addend: Any) -> None:
        builder = self._builder
        builder.store(builder.add(builder.load(pointer, align=4), addend), pointer, align=4)

    def _a_word(self, word: Any, row: int) -> Any:
        """In every lane."""
        value = self._builder.load(self._at(self._a, word, ROWS, row))
        first = self._builder.insert_element(_INTS(None), value, value.type(0))
        return self._builder.shuffle_vector(first, first, _INTS(None))

    def _b_words(self, word: Any, vector: int) -> Any:
        pointer = self._at(self._b, word, COLUMNS, vector * _LANES)
        return self._builder.load(self._builder.bitcast(pointer, _INTS.as_pointer()), align=4)

    def _half(self, half: int, row: int, vector: int) -> Any:
        pointer = self._at(self._halves, self._words.type(half * ROWS + row), COLUMNS, vector * _LANES)
        return self._builder.bitcast(pointer, _INTS.as_pointer())

    def _at(self, base: Any, line: Any, width: int, offset: int) -> Any:
        builder = self._builder
        return builder.gep(builder.gep(base, [builder.mul(line, line.type(width))]), [line.type(offset)])


@intrinsic
def _int16_tile(typing: Any, a: Any, b: Any, halves: Any, words: Any, period: Any) -> Any:
    return types.void(a, b, halves, words, period), lambda *call: _TileEmitter(*call).emit()


@compiled
def multiply(
    a: Array, b: Array, period: int, a_units: Floats, b_units: Floats, sums: Floats, top: int, left: int
) -> None:
    """Adds the product of panels to `sums`, from row `top` and column `left` on."""
    buffer = np.empty(2 * ROWS * COLUMNS + 16, np.int32)
    halves = buffer[-np.int64(buffer.ctypes.data) % 64 // 4 :][: 2 * ROWS * COLUMNS].reshape(2, ROWS, COLUMNS)
    for a_panel in range(len(a)):
        for b_panel in range(len(b)):
            _int16_tile(a[a_panel], b[b_panel], halves, a.shape[1], period)
            first_row, first = top + a_panel * ROWS, left + b_panel * COLUMNS
            units = b_units[first : first + COLUMNS]
            for row in range(min(ROWS, len(a_units) - first_row)):
                totals, unit = sums[first_row + row, first:], a_units[first_row + row]
                for column in range(len(units)):
                    whole = halves[0, row, column] * 2.0**_LOW_BITS + halves[1, row, column]
                    totals[column] += whole * unit * units[column]
