"""Widening stored values to float64, quickly."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import core, extending, types

from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.jit import compiled

cgutils: Any = core.cgutils
intrinsic: Callable[[Any], Any] = extending.intrinsic

_LEAST_FOR_VECTORS = 2**18  # codes, so that small problems don't wait for the vector code to compile
_SIDE = 8  # of a square of codes that is transposed in registers
_BAND = 512  # columns that are transposed before they are widened, so that they stay in cache
_FLOATS = {row.dtype: row for row in FORMATS.values() if row.kind == "float"}
_FRACTION_BITS, _BIAS = 23, 127  # of float32
_WORD = ir.IntType(32)
_WORDS, _SINGLES, _DOUBLES = (ir.VectorType(kind, _SIDE) for kind in (_WORD, ir.FloatType(), ir.DoubleType()))


def decode(values: Array, out: Floats | None = None) -> Floats:
    """Real [batch, rows, columns] values with any strides, as contiguous float64."""
    if out is None:
        out = np.empty(values.shape)
    if values.itemsize > 2:
        with np.errstate(invalid="ignore"):  # a signalling NaN is still just a NaN
            np.copyto(out, values)
        return out
    codes = values.view(f"u{values.itemsize}")
    codes.flags.writeable = False  # one compiled signature serves mapped files and users' arrays
    table, fields = _rules(values.dtype)
    if codes.size < _LEAST_FOR_VECTORS:
        _look_up(codes, table, out)
    else:
        _decode(codes, table, fields, out)
    return out


@cache
def _rules(dtype: np.dtype[Any]) -> tuple[Floats, Array]:
    """Every code's value, and the fields that `_widen_line` takes, if it suits the format."""
    with np.errstate(invalid="ignore"):
        table = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    format = _FLOATS.get(dtype)
    if not format or table[sign := 2 ** (format.bits - 1)] != 0:
        return table, np.zeros(0, np.int32)
    rebias = (format.min_exponent + _BIAS - 1) << _FRACTION_BITS
    least = np.float32(2.0**format.min_exponent if rebias else 0).view(np.int32)
    top, shift = np.argmax(table == format.largest), _FRACTION_BITS - format.fraction_bits
    return table, np.array([~sign, 32 - format.bits, top, shift, rebias, least], np.int32)


@compiled
def _look_up(codes: Array, table: Floats, out: Floats) -> None:
    batches, rows, columns = codes.shape
    for batch in range(batches):
        for row in range(rows):
            for column in range(columns):
                out[batch, row, column] = table[codes[batch, row, column]]


@compiled
def _decode(codes: Array, table: Floats, fields: Array, out: Floats) -> None:
    batches, rows, columns = codes.shape
    transposed = codes.strides[1] == codes.itemsize != codes.strides[2]
    squared = columns - columns % _SIDE if transposed and rows >= _SIDE else 0
    band = np.empty((rows if squared else 0, min(_BAND, squared) + 4 * _SIDE), codes.dtype)
    for batch in range(batches):
        source = codes[batch]
        for left in range(0, squared, _BAND):
            width = min(_BAND, squared - left)
            for column in range(0, width, _SIDE):
                for first in range(0, rows, _SIDE):
                    row = min(first, rows - _SIDE)  # the last square may overlap the one before
                    _transpose(source, band, row, left + column, column)
            _widen(band[:, :width], table, fields, out[batch, :, left : left + width])
        _widen(source[:, squared:], table, fields, out[batch, :, squared:])


@compiled
def _widen(codes: Array, table: Floats, fields: Array, out: Floats) -> None:
    """The table takes whatever the vector code cannot."""
    rows, columns = codes.shape
    suits = len(fields) > 0 and codes.strides[1] == codes.itemsize and out.strides[1] == out.itemsize
    count = columns - columns % _SIDE if suits else 0
    for row in range(rows):
        done = count if count and _widen_line(codes, fields, out, row, count) else 0
        for column in range(np.uint64(done), np.uint64(columns)):
            out[row, column] = table[codes[row, column]]


class _Emitter:
    """Writes vector code in LLVM's own language, for any processor."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder = builder
        self._codes = ir.VectorType(context.get_data_type(signature.args[0].dtype), _SIDE)
        self._arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def widen(self) -> Any:
        builder, (codes, fields, out, row, count) = self._builder, self._arguments
        zero, source, target = _WORDS(None), self._at(codes, row), self._at(out, row)
        unsigned, sign_shift, top, shift, rebias, least = (
            builder.shuffle_vector(builder.insert_element(zero, builder.load(field), _WORD(0)), zero, zero)
            for field in (builder.gep(fields.data, [_WORD(index)]) for index in range(6))
        )
        room = cgutils.alloca_once_value(builder, zero)  # turns negative past the largest finite code
        ahead = self._at(codes, builder.add(row, row.type(1)))
        with cgutils.for_range_slice(builder, count.type(0), count, count.type(_SIDE)) as (index, _):
            self._prefetch(builder.gep(ahead, [index]))
            code = builder.zext(self._load(builder.gep(source, [index])), _WORDS)
            size = builder.and_(code, unsigned)
            builder.store(builder.or_(builder.load(room), builder.sub(top, size)), room)
            # A subnormal is read with a leading one, which is then taken off. Only for it is that the lesser.
            normal = builder.bitcast(builder.add(builder.shl(size, shift), rebias), _SINGLES)
            subnormal = builder.fadd(builder.fsub(normal, builder.bitcast(least, _SINGLES)), normal)
            value = builder.select(builder.fcmp_ordered("<", subnormal, normal), subnormal, normal)
            bits = builder.or_(
                builder.bitcast(value, _WORDS), builder.shl(builder.xor(code, size), sign_shift)
            )
            self._store(
                builder.fpext(builder.bitcast(bits, _SINGLES), _DOUBLES), builder.gep(target, [index])
            )
        lanes = builder.bitcast(builder.icmp_signed("<", builder.load(room), zero), ir.IntType(_SIDE))
        return builder.icmp_signed("==", lanes, lanes.type(0))

    def transpose(self) -> None:
        builder, (source, target, row, column, place) = self._builder, self._arguments
        half, offsets = _SIDE // 2, [row.type(offset) for offset in range(_SIDE)]
        weaves = [_WORDS([start + i // 2 + i % 2 * _SIDE for i in range(_SIDE)]) for start in (0, half)]
        lines = [self._load(self._at(source, row, builder.add(column, offset))) for offset in offsets]
        for _ in range(half.bit_length()):
            lines = [
                builder.shuffle_vector(lines[i], lines[i + half], w) for i in range(half) for w in weaves
            ]
        for offset, line in zip(offsets, lines, strict=True):
            self._store(line, self._at(target, builder.add(row, offset), place))

    def _at(self, array: Any, *indices: Any) -> Any:
        builder, pointer = self._builder, array.data
        for axis, index in enumerate(indices):
            offset = builder.mul(index, builder.extract_value(array.strides, axis))
            pointer = builder.bitcast(
                builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [offset]), pointer.type
            )
        return pointer

    def _load(self, pointer: Any) -> Any:
        return self._builder.load(self._builder.bitcast(pointer, self._codes.as_pointer()), align=1)

    def _store(self, vector: Any, pointer: Any) -> None:
        self._builder.store(vector, self._builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def _prefetch(self, pointer: Any) -> None:
        """Only a hint, so any address will do."""
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_WORD] * 3])
        function = cgutils.get_or_insert_function(self._builder.module, kind, "llvm.prefetch.p0")
        self._builder.call(
            function, [self._builder.bitcast(pointer, cgutils.voidptr_t), *map(_WORD, (0, 3, 1))]
        )


@intrinsic
def _widen_line(typing: Any, codes: Any, fields: Any, out: Any, row: Any, count: Any) -> Any:
    """Moves each code's bits to their place in a float32. False if one of them was not finite."""
    return types.boolean(codes, fields, out, types.intp, types.intp), lambda *call: _Emitter(*call).widen()


@intrinsic
def _transpose(typing: Any, source: Any, target: Any, row: Any, column: Any, place: Any) -> Any:
    """Copies a square from contiguous columns at [row, column] to contiguous rows at [row, place]."""
    return types.void(source, target, *[types.intp] * 3), lambda *call: _Emitter(*call).transpose()
