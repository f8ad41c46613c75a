"""Widening stored values to float64, quickly."""

from functools import cache
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled

_CACHE_LINE = 8  # float64 values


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
    along_rows = abs(values.strides[2]) <= abs(values.strides[1]) or values.shape[1] == 1
    (_look_up if along_rows else _look_up_transposed)(codes, _table(values.dtype), out)
    return out


@cache
def _table(dtype: np.dtype[Any]) -> Floats:
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return codes.view(dtype).astype(np.float64)


@compiled
def _look_up(codes: Array, table: Floats, out: Floats) -> None:
    batches, rows, columns = codes.shape
    for batch in range(batches):
        for row in range(rows):
            for column in range(columns):
                out[batch, row, column] = table[codes[batch, row, column]]


@compiled
def _look_up_transposed(codes: Array, table: Floats, out: Floats) -> None:
    """Reads a few columns side by side, so that each cache line of `out` is written in one go."""
    batches, rows, columns = codes.shape
    for batch in range(batches):
        for strip in range(columns // _CACHE_LINE):
            for row in range(rows):
                for offset in range(_CACHE_LINE):
                    column = np.uint64(strip * _CACHE_LINE + offset)
                    out[batch, row, column] = table[codes[batch, row, column]]
        for last in range(columns - columns % _CACHE_LINE, columns):
            for row in range(rows):
                out[batch, row, last] = table[codes[batch, row, last]]
