"""Telling from the shape of an operand's scales which elements each of them covers."""

import math
from dataclasses import replace

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import (
    FORMATS,
    TILE_SIDES,
    USUAL_BLOCK,
    Array,
    Format,
    format_of,
    is_block_length,
)
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.terms import Tensor, k_last
from gemmcheck.resident.places import beside


def batched(array: Array, batches: tuple[int, ...]) -> Array:
    """The matrices of an array that broadcasts to these batch axes, along a single one."""
    return np.broadcast_to(array, (*batches, *array.shape[-2:])).reshape(
        math.prod(batches), *array.shape[-2:]
    )


def operand_of(
    name: str, matrix: Array, scale: Tensor, batches: tuple[int, ...], stored_as: Format | None = None
) -> tuple[Operand, Array | None]:
    """The operand, and its scale as a factor of D if that doesn't vary along k."""
    operand = Operand(batched(k_last(name, matrix), batches), stored_as=stored_as)
    if scale is None:
        return operand, None
    given, term = beside(matrix, as_array(scale)), f"{name}_scale"
    if given.dtype == np.int64:  # as Python's whole numbers arrive
        given = given.astype(np.float64)
    scales, row_block, block = tiling_of(term, matrix, given)
    rows, k = operand.values.shape[1:]
    if scales.dtype == np.uint8 and (block == 32 or scales.shape[-1] == 1):  # MX scales travel as bytes
        scales = scales.view(FORMATS["e8m0"].dtype)
    if not broadcasts_to(scales.shape[:-2], batches):
        raise _misfit(term, matrix, given)
    if scales.dtype == np.uint8:
        raise InputError(f"{term} holds bytes, one per {block} along k; state its format (e4m3, e8m0)")
    format = format_of(scales.dtype)
    if format.kind not in ("float", "scale"):
        raise InputError(f"{term} must be real floating point, not {scales.dtype}")
    if scales.shape[-1] > 1 and not is_block_length(block, format.name):
        raise _misfit(term, matrix, given)
    if scales.shape[-2] != 1 and row_block > 1:
        scales = scales.repeat(row_block, axis=-2)[..., :rows, :]
    if scales.shape[-1] == 1:
        if (usual := USUAL_BLOCK.get(format.name, 0)) < max(k, 1):
            return operand, k_last(name, scales.astype(np.float64))
        block = usual
    scales = np.broadcast_to(scales, (*scales.shape[:-2], rows, scales.shape[-1]))
    return replace(operand, scales=batched(scales, batches), block=block), None


def tiling_of(term: str, matrix: Array, given: Array) -> tuple[Array, int, int]:
    """A matrix's scales or zero points with k last, and the rows and the steps along k that share each."""
    tiles = given.reshape(-1, 1) if given.ndim < 2 else k_last(term, given)
    rows, k = k_last(term, matrix).shape[-2:]
    span = _span(rows, k, *tiles.shape[-2:], may_be_tiles=given.ndim > 1)
    if span is None:
        raise _misfit(term, matrix, given)
    return tiles, *span


def block_length(length: int, count: int) -> int | None:
    """The power of two that cuts a length into so many blocks, the last of which may be ragged."""
    block = 1 << max(-(-length // max(count, 1)) - 1, 0).bit_length()
    return block if count in (1, -(-length // block)) else None


def _misfit(term: str, matrix: Array, given: Array) -> InputError:
    wanted = "[m] or [m, k/block]" if term.startswith("a") else "[n] or [k/block, n]"
    return InputError(
        f"{term} is {list(given.shape)}, which does not tile {term[0]}, {list(matrix.shape)};"
        f" give a scalar, {wanted}, with block a power of two, unpadded and unswizzled"
    )


def _span(rows: int, k: int, down: int, along: int, *, may_be_tiles: bool) -> tuple[int, int] | None:
    """The rows and the steps along k that share each of `down` × `along` scales. The last may be ragged.

    Few spans are admitted, or scales that are transposed or another operand's would fit one by chance.
    """
    if down == along == 1:
        return 1, max(k, 1)
    if down == rows:
        return (1, block) if (block := block_length(k, along)) else None
    sides = [side for side in TILE_SIDES if (-(-rows // side), -(-k // side)) == (down, along)]
    return (sides[0], sides[0]) if sides and may_be_tiles else None


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether an array of this shape broadcasts to the target."""
    return len(shape) <= len(target) and all(
        s in (1, t) for s, t in zip(shape[::-1], target[::-1], strict=False)
    )
