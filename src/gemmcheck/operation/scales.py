"""Telling from the shape of an operand's scales which elements each of them covers."""

import math

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import FORMATS, TILE_SIDES, USUAL_BLOCK, Array, format_of, is_block_length
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.terms import Tensor


def batched(array: Array, batches: tuple[int, ...]) -> Array:
    """The matrices of an array that broadcasts to these batch axes, along a single one."""
    return np.broadcast_to(array, (*batches, *array.shape[-2:])).reshape(
        math.prod(batches), *array.shape[-2:]
    )


def operand_of(
    name: str, matrix: Array, scale: Tensor, batches: tuple[int, ...]
) -> tuple[Operand, Array | None]:
    """The operand, and its scale as a factor of D if that doesn't vary along k."""

    def k_last(array: Array) -> Array:
        return array if name == "a" else array.swapaxes(-1, -2)

    values = batched(k_last(matrix), batches)
    if scale is None:
        return Operand(values), None
    given = as_array(scale)
    if given.dtype == np.int64:  # as Python's whole numbers arrive
        given = given.astype(np.float64)
    scales = given.reshape(-1, 1) if given.ndim < 2 else k_last(given)
    rows, k = values.shape[1:]
    span = _span(rows, k, *scales.shape[-2:], may_be_tiles=given.ndim > 1)
    row_block, block = span or (1, 1)
    if scales.dtype == np.uint8 and (block == 32 or scales.shape[-1] == 1):  # MX scales travel as bytes
        scales = scales.view(FORMATS["e8m0"].dtype)
    wanted = "[m] or [m, k/block]" if name == "a" else "[n] or [k/block, n]"
    misfit = InputError(
        f"{name}_scale is {list(given.shape)}, which does not tile {name}, {list(matrix.shape)};"
        f" give a scalar, {wanted}, with block a power of two, unpadded and unswizzled"
    )
    if span is None or not broadcasts_to(scales.shape[:-2], batches):
        raise misfit
    if scales.dtype == np.uint8:
        raise InputError(f"{name}_scale holds bytes, one per {block} along k; state its format (e4m3, e8m0)")
    format = format_of(scales.dtype)
    if format.kind not in ("float", "scale"):
        raise InputError(f"{name}_scale must be real floating point, not {scales.dtype}")
    if scales.shape[-1] > 1 and not is_block_length(block, format.name):
        raise misfit
    if scales.shape[-2] != 1:
        scales = scales.repeat(row_block, axis=-2)[..., :rows, :]
    if scales.shape[-1] == 1:
        if (usual := USUAL_BLOCK.get(format.name, 0)) < max(k, 1):
            return Operand(values), k_last(scales.astype(np.float64))
        block = usual
    scales = np.broadcast_to(scales, (*scales.shape[:-2], rows, scales.shape[-1]))
    return Operand(values, batched(scales, batches), block), None


def _span(rows: int, k: int, down: int, along: int, *, may_be_tiles: bool) -> tuple[int, int] | None:
    """The rows and the steps along k that share each of `down` × `along` scales. The last may be ragged.

    Few spans are admitted, or scales that are transposed or another operand's would fit one by chance.
    """
    if down == along == 1:
        return 1, max(k, 1)
    if down == rows:
        block = 1 << max(-(-k // max(along, 1)) - 1, 0).bit_length()
        return (1, block) if along in (1, -(-k // block)) else None
    sides = [side for side in TILE_SIDES if (-(-rows // side), -(-k // side)) == (down, along)]
    return (sides[0], sides[0]) if sides and may_be_tiles else None


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether an array of this shape broadcasts to the target."""
    return len(shape) <= len(target) and all(
        s in (1, t) for s, t in zip(shape[::-1], target[::-1], strict=False)
    )
