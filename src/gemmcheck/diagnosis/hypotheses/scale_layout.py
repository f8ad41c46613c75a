"""Block scales that were read from the wrong places."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.sides import Reading, either_side
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.swizzle import SCALE_LAYOUTS, ScaleLayout, swizzle, unswizzle
from gemmcheck.operation.operand import Operand

_Misreading = Callable[[Array, int], Array | None]  # from [batch, rows, blocks] scales and the block's length


def misread_scales(clues: Clues) -> Iterator[Hypothesis]:
    operation = clues.failure.operation
    a, b = operation.a, operation.b
    if (a.scales is None and b.scales is None) or clues.in_patches:
        return
    for what, misreading in _misreadings():
        for side, predict in either_side(_reading(a, 1, misreading), _reading(b, 2, misreading)):
            yield Hypothesis("scale_layout", f"the block scales of {side} {what}", predict)
    if a.scales is not None and b.scales is not None and a.scales.shape == b.scales.shape:
        swapped = either_side(partial(_with_scales, b.scales, 1), partial(_with_scales, a.scales, 2))
        claims = ("A had B's block scales", "B had A's block scales", "A and B had each other's block scales")
        for claim, (_, predict) in zip(claims, swapped, strict=True):
            yield Hypothesis("scale_layout", claim, predict)


def _misreadings() -> Iterator[tuple[str, _Misreading]]:
    yield "were ignored", lambda scales, _: np.ones_like(scales)
    yield (
        "were all taken from the first block",
        lambda scales, _: np.broadcast_to(scales[..., :1], scales.shape),
    )
    for backwards in (False, True):
        yield "were read transposed", partial(_transposed, backwards)
    for layout in SCALE_LAYOUTS.values():
        for padded in (False, True):
            yield (
                f"are linear, but were read in the {layout.name} swizzle",
                partial(_unswizzled, layout, padded),
            )
            yield (
                f"are in the {layout.name} swizzle, but were read as linear",
                partial(_swizzled, layout, padded),
            )
    for shift in (1, -1):
        yield "were shifted by one block along k", partial(_shifted, 2, shift, "wrap")
        yield "were shifted by one block along k", partial(_shifted, 2, shift, "clip")
        yield "were shifted by one row or column", partial(_shifted, 1, shift, "wrap")
        yield "were shifted by one place in memory", partial(_shifted_flat, shift)
    yield (
        "were applied to blocks twice as long",
        lambda scales, _: scales.repeat(2, axis=2)[..., : scales.shape[2]],
    )


def _reading(whole: Operand, axis: int, misreading: _Misreading) -> Reading | None:
    if whole.scales is None:
        return None
    # Square blocks come with each row of scales repeated, but it is the short array that was misread.
    rows, block = whole.scales.shape[1], whole.block
    square = rows > block and all(
        (whole.scales[:, row] == whole.scales[:, 0]).all() for row in (1, block - 1)
    )
    square = square and bool((whole.scales[:, ::block].repeat(block, axis=1)[:, :rows] == whole.scales).all())
    scales = misreading(whole.scales[:, ::block] if square else whole.scales, block)
    if scales is None:
        return None
    return partial(_with_scales, scales.repeat(block, axis=1) if square else scales, axis)


def _with_scales(scales: Array, axis: int, sample: Sample) -> Operand:
    own = sample.a if axis == 1 else sample.b
    return replace(own, scales=scales[sample.points[0], sample.points[axis]][None])


def _transposed(backwards: bool, scales: Array, _: int) -> Array:
    batch, rows, blocks = scales.shape
    if backwards:
        return scales.swapaxes(1, 2).reshape(scales.shape)
    return scales.reshape(batch, blocks, rows).swapaxes(1, 2)


def _shifted(axis: int, shift: int, edge: str, scales: Array, _: int) -> Array:
    length = scales.shape[axis]
    moved = np.arange(length) + shift
    return scales.take(moved % length if edge == "wrap" else moved.clip(0, length - 1), axis)


def _shifted_flat(shift: int, scales: Array, _: int) -> Array:
    return np.roll(scales, shift)


def _padded_size(layout: ScaleLayout, scales: Array, block: int, padded: bool) -> tuple[int, int] | None:
    """None where the layout has no such block, or padding would change nothing."""
    if isinstance(layout.blocks, int) and layout.blocks % block:
        return None
    size = layout.padded(scales.shape[1], scales.shape[2], block)
    return None if padded and size == scales.shape[1:] else size


def _unswizzled(layout: ScaleLayout, padded: bool, scales: Array, block: int) -> Array | None:
    """The linear array was either padded to whole tiles, or read on past its end."""
    if not (size := _padded_size(layout, scales, block, padded)):
        return None
    batch, rows, blocks = scales.shape
    if padded:
        stored = np.zeros((batch, *size), scales.dtype)
        stored[:, :rows, :blocks] = scales
    else:
        flat = scales.reshape(batch, -1)
        stored = np.tile(flat, -(-math.prod(size) // flat.shape[1]))[:, : math.prod(size)]
    return unswizzle(stored, layout, block, scales.shape)


def _swizzled(layout: ScaleLayout, padded: bool, scales: Array, block: int) -> Array | None:
    if not (size := _padded_size(layout, scales, block, padded)):
        return None
    batch, rows, blocks = scales.shape
    stored = swizzle(scales, layout, block)
    if padded:
        return stored.reshape(batch, *size)[:, :rows, :blocks]
    return stored[:, : rows * blocks].reshape(scales.shape)
