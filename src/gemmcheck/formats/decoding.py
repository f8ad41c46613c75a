"""Widening stored values to float64, quickly."""

from functools import cache
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled

_TILE = 64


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
    _look_up(codes, _table(values.dtype), out, max(1, values.shape[2]) if along_rows else _TILE)
    return out


@cache
def _table(dtype: np.dtype[Any]) -> Floats:
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return codes.view(dtype).astype(np.float64)


@compiled
def _look_up(codes: Array, table: Floats, out: Floats, width: int) -> None:
    """Strips of `width` columns keep a transposed source in cache."""
    batches, rows, columns = codes.shape
    for batch in range(batches):
        for start in range(0, columns, width):
            for row in range(rows):
                source = codes[batch, row, start : start + width]
                target = out[batch, row, start : start + width]
                for column in range(len(source)):
                    target[column] = table[source[column]]
