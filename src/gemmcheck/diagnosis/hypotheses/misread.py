"""Operands that were read in the wrong layout."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.misplaced import strides_near
from gemmcheck.diagnosis.hypotheses.sides import Side, either_side, sides_of, was
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.operand import Operand

# From an operand's size (rows of A or columns of B, and k), a row and a step: what was read there instead.
_Layout = Callable[[int, int, Array, Array], tuple[Array, Array]]
_MOST_STRIDES_AT = 2**13  # the k beyond which only the likeliest leading dimensions are tried
_OTHER_BATCHES = {"first": None, "next": 1, "previous": -1}
_permutation = partial(Hypothesis, "permutation")


def operands(clues: Clues) -> Iterator[Hypothesis]:
    operation, width, sides = clues.failure.operation, clues.failure.width, sides_of(clues)
    batches, (m, n), k = operation.shape[0], operation.output_shape[-2:], operation.k // width
    if not k or clues.in_patches:
        return
    for what, layout in _layouts():
        for names, predict in either_side(sides, partial(_gathered, layout)):
            yield _permutation(f"{was(names)} {what}", predict)
    for side, rows in zip(sides, (m, n), strict=True):
        for length, other, k_inner in ((k, rows, True), (rows, k, False)):
            for ld in strides_near(length, other)[: None if k <= _MOST_STRIDES_AT else 5]:
                ((name, predict),) = either_side([side], partial(_gathered, partial(_strided, ld, k_inner)))
                yield _permutation(f"{name} was read with a leading dimension of {ld}, not {length}", predict)
    for which, step in _OTHER_BATCHES.items() if batches > 1 else ():
        for names, predict in either_side(sides, partial(_other_batch, step)):
            yield _permutation(f"{names} came from the {which} batch", predict)
    if m == n == k and width == 1:
        yield _permutation("B @ A was computed, not A @ B", _commuted)


def conjugated(clues: Clues) -> Iterator[Hypothesis]:
    if clues.failure.operation.is_complex:
        for names, predict in either_side(sides_of(clues), _conjugate):
            claim = f"the imaginary parts of {names} had the wrong sign, as if conjugated"
            yield Hypothesis("scale", claim, predict)


def _layouts() -> Iterator[tuple[str, _Layout]]:
    transposed = "read transposed, or in the wrong storage order"
    yield transposed, lambda rows, k, row, step: divmod(step * rows + row, k)
    yield transposed, lambda rows, k, row, step: divmod(row * k + step, rows)[::-1]
    for by in (1, -1):
        yield "read one step off along k", partial(_offset, 0, by)
        yield "read one row or column off", partial(_offset, by, 0)
    yield "read backwards along k", lambda _, k, row, step: (row, k - 1 - step)


def _offset(across: int, along: int, rows: int, k: int, row: Array, step: Array) -> tuple[Array, Array]:
    return (row + across) % rows, (step + along) % k


def _strided(ld: int, k_inner: bool, rows: int, k: int, row: Array, step: Array) -> tuple[Array, Array]:
    """A read past the end is taken to wrap around."""
    if k_inner:
        return np.divmod((row * ld + step) % (rows * k), k)
    return np.divmod((step * ld + row) % (rows * k), rows)[::-1]


def _gathered(layout: _Layout, side: Side, sample: Sample) -> Operand:
    """A complex operand has two real steps for each of the user's, and B two real rows as well."""
    values, width = side.whole.values, sample.failure.width
    height = width if side.name == "B" else 1
    _, rows, k = values.shape
    real_row, steps = sample.points[side.axis][:, None], np.arange(k // width)
    row, step = layout(rows // height, k // width, real_row // height, steps)
    if width > 1:
        row, step = (np.broadcast_to(x, (len(sample), len(steps))).repeat(2, axis=1) for x in (row, step))
        row, step = row * height + real_row % height, 2 * step + np.arange(k) % 2
    return replace(side.rows(sample), values=values[sample.points[0][:, None], row, step][None])


def _other_batch(step: int | None, side: Side, sample: Sample) -> Operand:
    whole, batch = side.whole, sample.points[0]
    return whole.take((batch + step) % len(whole.values) if step else 0 * batch, sample.points[side.axis])


def _commuted(sample: Sample) -> Array:
    (batch, row, column), operation = sample.points, sample.failure.operation
    a, b = (Operand(side.values.swapaxes(1, 2)) for side in (operation.a, operation.b))
    return sample.multiplied(b.take(batch, row), a.take(batch, column))


def _conjugate(side: Side, sample: Sample) -> Operand:
    """B's imaginary parts are at the odd steps of a real column, and the even steps of an imaginary one."""
    values = side.rows(sample).values
    first = sample.points[2][:, None] if side.name == "B" else 0
    return Operand(np.where((np.arange(values.shape[2]) + first) % 2, -values, values))
