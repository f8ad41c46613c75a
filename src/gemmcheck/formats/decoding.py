"""Widening stored values to float64, quickly."""

from functools import cache
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.jit import compiled
from gemmcheck.resident.places import is_on_device

_LEAST_FOR_VECTORS = 2**18  # codes, so that small problems don't wait for the vector code to compile
_GROUP = 8  # columns that are transposed together
_PADDING = 32  # codes after each transposed row, since strides that are powers of two thrash the cache
_FLOATS = {row.dtype: row for row in FORMATS.values() if row.kind == "float"}
_FRACTION_BITS, _BIAS = 23, 127  # of float32


def decode(values: Array, out: Floats | None = None) -> Floats:
    """Real [batch, rows, columns] values with any strides, as contiguous float64."""
    if out is None and is_on_device(values):  # where any order will do
        return values.astype(np.float64)
    if out is None:
        out = np.empty(values.shape)
    if values.itemsize > 2:
        with np.errstate(invalid="ignore"):  # a signalling NaN is still just a NaN
            np.copyto(out, values)
        return out
    codes = values.view(f"u{values.itemsize}")
    codes.flags.writeable = False  # one compiled signature serves mapped files and users' arrays
    table, fields = rules_of(values.dtype)
    if codes.size < _LEAST_FOR_VECTORS:
        _look_up(codes, table, out)
    else:
        by_column = codes.strides[1] == codes.itemsize != codes.strides[2]
        by_row = _transposed(codes) if by_column else np.ascontiguousarray(codes)
        by_row.flags.writeable = False
        _widen(by_row, table, fields, out)
    return out


@cache
def rules_of(dtype: np.dtype[Any]) -> tuple[Floats, Array]:
    """Every code's value, and the fields that `move_bits` takes, if it suits the format."""
    with np.errstate(invalid="ignore"):
        table = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    format = _FLOATS.get(dtype)
    if not format or table[sign := 2 ** (format.bits - 1)] != 0:
        return table, np.zeros(0, np.int32)
    rebias = (format.min_exponent + _BIAS - 1) << _FRACTION_BITS
    least = np.float32(format.smallest_normal if rebias else 0).view(np.int32)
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
def _transposed(codes: Array) -> Array:
    """A copy with contiguous, padded rows, of codes whose columns are contiguous."""
    batches, rows, columns = codes.shape
    copy = np.empty((batches, rows, columns + _PADDING), codes.dtype)
    for batch in range(batches):
        for left in range(0, columns, _GROUP):
            for row in range(rows):
                for offset in range(_GROUP):
                    column = np.uint64(min(left + offset, columns - 1))
                    copy[batch, row, np.uint64(left + offset)] = codes[batch, row, column]
    return copy


@compiled
def _widen(codes: Array, table: Floats, fields: Array, out: Floats) -> None:
    """Moving bits vectorises, best into float32. The table takes the formats and rows that it cannot."""
    singles = np.empty(out.shape[2], np.float32)
    for batch in range(out.shape[0]):
        for row in range(out.shape[1]):
            source, target = codes[batch, row], out[batch, row]
            if len(fields) and move_bits(source, fields, singles):
                for column in range(len(target)):
                    target[column] = singles[column]
            else:
                for column in range(len(target)):
                    target[column] = table[source[column]]


@compiled
def move_bits(codes: Array, fields: Array, out: Array) -> bool:
    """Moves each code's bits to their place in a float32. Returns whether all of them were finite."""
    unsigned, sign_shift, top, shift, rebias = fields[0], fields[1] & 31, fields[2], fields[3] & 31, fields[4]
    least = np.int32(fields[5]).view(np.float32)
    room = np.int32(0)  # turns negative past the largest finite code
    for i in range(len(out)):
        size = np.int32(codes[i] & unsigned)
        room = np.int32(room | (top - size))
        # A subnormal is read with a leading one, which is then taken off. Only for it is that the lesser.
        normal = np.int32((size << shift) + rebias).view(np.float32)
        subnormal = normal - least + normal
        bits = np.float32(subnormal if subnormal < normal else normal).view(np.int32)
        out[i] = np.int32(bits | (codes[i] ^ size) << sign_shift).view(np.float32)
    return bool(room >= 0)
