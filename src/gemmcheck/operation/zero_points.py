"""Taking zero points off an integer operand, exactly and in as few bytes as will hold the result."""

from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array, Format, format_of
from gemmcheck.operation.scales import broadcasts_to, tiling_of
from gemmcheck.operation.terms import k_last
from gemmcheck.resident.places import array_of, place_of


def less_zero_points(name: str, matrix: Array, given: Array, must_be_whole: bool) -> Array:
    """The matrix `a` or `b` less its zero points, which tile it as scales do."""
    format = format_of(matrix.dtype)
    if format.kind != "integer" or format.bits > 8:
        raise InputError(f"{name}_zero needs {name} to hold integers of up to 8 bits, not {matrix.dtype}")
    zeros, row_block, block = tiling_of(f"{name}_zero", matrix, given)
    if not broadcasts_to(zeros.shape[:-2], matrix.shape[:-2]):
        raise InputError(f"{name}_zero is {list(given.shape)}, which has batches that {name} does not")
    if not np.can_cast(zeros.dtype, np.float64) or not np.isfinite(zeros := zeros.astype(np.float64)).all():
        raise InputError(f"{name}_zero must hold finite real numbers")
    is_whole = np.array_equal(zeros, np.rint(zeros))
    if must_be_whole and not is_whole:
        raise InputError(f"{name}_zero must hold whole numbers, since both matrices are integers")
    dtype = _narrowest(format, zeros, is_whole)
    rows, k = k_last(name, matrix).shape[-2:]
    stored = k_last(name, np.broadcast_to(without_repeats(matrix), matrix.shape))
    zeros = zeros.astype(dtype).repeat(row_block, -2)[..., :rows, :]
    differences = np.empty(stored.shape, dtype, like=place_of(stored))
    zeros = np.broadcast_to(zeros, (*stored.shape[:-2], *zeros.shape[-2:]))
    for batch in np.ndindex(stored.shape[:-2]):  # one expert at a time
        spread = zeros[batch] if zeros.shape[-1] == 1 else zeros[batch].repeat(block, -1)[:, :k]
        np.subtract(stored[batch].astype(dtype), spread, out=differences[batch])
    return array_of(k_last(name, differences))


def _narrowest(format: Format, zeros: Array, is_whole: bool) -> Any:
    """A type that holds every zero point and every difference."""
    reach = max(format.largest, -format.lowest) + np.abs(zeros).max(initial=0)
    if is_whole and reach < 2**24:
        return np.int8 if reach <= 127 else np.int32
    units = zeros * 2.0 ** (23 - np.ceil(np.log2(reach)))
    return np.float32 if np.array_equal(units, np.rint(units)) else np.float64
