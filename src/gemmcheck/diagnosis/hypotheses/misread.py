"""Operands that were read in the wrong layout."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.sides import Side, either_side, sides_of, was
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.swizzle import WEIGHT_LAYOUTS, WeightLayout, swizzle, unswizzle
from gemmcheck.operation.operand import Operand

# From an operand's size (rows of A or columns of B, and k), a row and a step: what was read there instead.
_Layout = Callable[[int, int, Array, Array], tuple[Array, Array]]
_LARGEST_INTERLEAVED = 2**24  # elements of a matrix that must be shuffled whole
_permutation = partial(Hypothesis, "permutation")


def operands(clues: Clues) -> Iterator[Hypothesis]:
    operation, width = clues.failure.operation, clues.failure.width
    (m, n), k = operation.output_shape[-2:], operation.k // width
    if not k or clues.in_patches:
        return
    for what, layout in _layouts():
        for names, predict in either_side(sides_of(clues), partial(_gathered, layout)):
            yield _permutation(f"{was(names)} {what}", predict)
    if m == n == k and width == 1:
        yield _permutation("B @ A was computed, not A @ B", _commuted)


def preshuffled(clues: Clues) -> Iterator[Hypothesis]:
    """Weights in one of the orders that libraries want, where the kernel expects none, or the reverse."""
    if clues.in_patches or not clues.are_gross or clues.failure.width > 1:
        return
    for side in sides_of(clues)[::-1]:
        for names, layout in _shuffles(side.whole).items():
            for shuffled, words in (
                (True, "preshuffled, but read as plain"),
                (False, "plain, but read as preshuffled"),
            ):
                ((name, predict),) = either_side([side], partial(_reshuffled, layout, shuffled))
                yield Hypothesis("indexing", f"{name} was {words} (the {names} layout)", predict)


def conjugated(clues: Clues) -> Iterator[Hypothesis]:
    if clues.failure.operation.is_complex:
        for names, predict in either_side(sides_of(clues), _conjugate):
            claim = f"the imaginary parts of {names} had the wrong sign, as if conjugated"
            yield Hypothesis("scale", claim, predict)


def _layouts() -> Iterator[tuple[str, _Layout]]:
    transposed = "read transposed, or in the wrong storage order"
    yield transposed, lambda rows, k, row, step: divmod(step * rows + row, k)
    yield transposed, lambda rows, k, row, step: divmod(row * k + step, rows)[::-1]
    yield "read backwards along k", lambda _, k, row, step: (row, k - 1 - step)


def _gathered(layout: _Layout, side: Side, sample: Sample) -> Operand:
    _, rows, k = side.numbers.shape
    row, step = layout(rows, k, side.lines(sample)[:, None], np.arange(k))
    return side.holding(side.numbers[sample.points[0][:, None], row, step], sample)


def _shuffles(whole: Operand) -> dict[str, WeightLayout]:
    """The layouts that the operand fills whole tiles of. Those that come to one order share an entry."""
    (_, rows, k), alike = whole.values.shape, dict[object, list[WeightLayout]]()
    for layout in WEIGHT_LAYOUTS.values():
        with suppress(InputError):
            size = (rows, k, whole.format.bits)
            if layout.padded(*size) == (rows, k) and rows * k * layout.interleaves <= _LARGEST_INTERLEAVED:
                alike.setdefault((layout.axes(*size), layout.order, layout.interleaves), []).append(layout)
    return {" or ".join(layout.name for layout in layouts): layouts[0] for layouts in alike.values()}


def _reshuffled(layout: WeightLayout, shuffled: bool, side: Side, sample: Sample) -> Operand:
    """A shuffle stays within a tile of rows, unless it interleaves them, so only those tiles are shuffled."""
    values = side.whole.values
    height = values.shape[1] if layout.interleaves else math.prod(layout.rows)
    tile, row = np.divmod(side.lines(sample), height)
    pairs = [*zip(sample.points[0].tolist(), tile.tolist(), strict=True)]
    tiles = [*dict.fromkeys(pairs)]
    views = [values[batch, first * height : (first + 1) * height] for batch, first in tiles]
    plain = views[0][None] if len(views) == 1 else np.stack(views)
    read = (
        swizzle(plain, layout).reshape(plain.shape) if shuffled else unswizzle(plain, layout, 0, plain.shape)
    )
    return side.holding(read[[*map(tiles.index, pairs)], row], sample)


def _commuted(sample: Sample) -> Array:
    (batch, row, column), operation = sample.points, sample.failure.operation
    a, b = (Operand(side.values.swapaxes(1, 2)) for side in (operation.a, operation.b))
    return sample.multiplied(b.take(batch, row), a.take(batch, column))


def _conjugate(side: Side, sample: Sample) -> Operand:
    """B's imaginary parts are at the odd steps of a real column, and the even steps of an imaginary one."""
    values = side.rows(sample).values
    first = sample.points[2][:, None] if side.name == "B" else 0
    return Operand(np.where((np.arange(values.shape[2]) + first) % 2, -values, values))
