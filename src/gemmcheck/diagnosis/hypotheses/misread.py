"""Operands that were read in the wrong layout."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.misplaced import strides_near
from gemmcheck.diagnosis.hypotheses.sides import Reading, either_side
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.operand import Operand

# From an operand's size (rows of A or columns of B, and k), a row and a step: what was read there instead.
_Source = Callable[[int, int, Array, Array], tuple[Array, Array]]
_MOST_STRIDES_AT = 2**13  # the k beyond which only the likeliest leading dimensions are tried


def operands(clues: Clues) -> Iterator[Hypothesis]:
    operation, width = clues.failure.operation, clues.failure.width
    batches, (m, n), k = operation.shape[0], operation.output_shape[-2:], operation.k // width
    if not k or clues.in_patches:
        return
    for what, source in _layouts():
        for side, predict in either_side(partial(_gathered, 1, source), partial(_gathered, 2, source)):
            yield Hypothesis("permutation", f"{side} {'were' if len(side) > 1 else 'was'} {what}", predict)
    for axis, rows in ((1, m), (2, n)):
        for length, other, k_inner in ((k, rows, True), (rows, k, False)):
            for ld in strides_near(length, other)[: None if k <= _MOST_STRIDES_AT else 5]:
                reading: Reading = partial(_gathered, axis, partial(_strided, ld, k_inner))
                ((side, predict),) = either_side(*((reading, None) if axis == 1 else (None, reading)))
                yield Hypothesis(
                    "permutation", f"{side} was read with a leading dimension of {ld}, not {length}", predict
                )
    for what, step in (("the first batch", None), ("the next batch", 1), ("the previous batch", -1))[
        : 3 * (batches > 1)
    ]:
        for side, predict in either_side(partial(_other_batch, 1, step), partial(_other_batch, 2, step)):
            yield Hypothesis("permutation", f"{side} came from {what}", predict)
    if m == n == k and width == 1:
        yield Hypothesis("permutation", "B @ A was computed, not A @ B", _commuted)


def conjugated(clues: Clues) -> Iterator[Hypothesis]:
    if clues.failure.operation.is_complex:
        for side, predict in either_side(partial(_conjugate, 1), partial(_conjugate, 2)):
            yield Hypothesis(
                "scale", f"the imaginary parts of {side} had the wrong sign, as if conjugated", predict
            )


def _layouts() -> Iterator[tuple[str, _Source]]:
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


def _whole(axis: int, sample: Sample) -> Operand:
    return sample.failure.operation.a if axis == 1 else sample.failure.operation.b


def _gathered(axis: int, source: _Source, sample: Sample) -> Operand:
    """A complex operand has two real steps for each of the user's, and B two real rows as well."""
    whole, own, width = _whole(axis, sample), sample.a if axis == 1 else sample.b, sample.failure.width
    height = width if axis == 2 else 1
    _, rows, k = whole.values.shape
    real_row, steps = sample.points[axis][:, None], np.arange(k // width)
    row, step = source(rows // height, k // width, real_row // height, steps)
    if width > 1:
        row, step = (
            np.broadcast_to(index, (len(sample), len(steps))).repeat(2, axis=1) for index in (row, step)
        )
        row, step = row * height + real_row % height, 2 * step + np.arange(k) % 2
    return replace(own, values=whole.values[sample.points[0][:, None], row, step][None])


def _other_batch(axis: int, step: int | None, sample: Sample) -> Operand:
    whole, batch = _whole(axis, sample), sample.points[0]
    return whole.take((batch + step) % len(whole.values) if step else 0 * batch, sample.points[axis])


def _commuted(sample: Sample) -> Array:
    (batch, row, column), operation = sample.points, sample.failure.operation
    a, b = (Operand(side.values.swapaxes(1, 2)) for side in (operation.a, operation.b))
    return sample.multiplied(b.take(batch, row), a.take(batch, column))


def _conjugate(axis: int, sample: Sample) -> Operand:
    """B's imaginary parts are at the odd steps of a real column, and the even steps of an imaginary one."""
    values = (sample.a if axis == 1 else sample.b).values
    first = np.zeros((len(sample), 1), np.intp) if axis == 1 else sample.points[2][:, None]
    return Operand(np.where((np.arange(values.shape[2]) + first) % 2, -values, values))
