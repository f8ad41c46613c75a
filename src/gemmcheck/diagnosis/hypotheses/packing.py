"""Elements that were unpacked in the wrong order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.sides import either_side, on_a, on_b
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.operand import Operand


def orders(clues: Clues) -> Iterator[Hypothesis]:
    """Reordering A along k is the same as reordering B the other way, so a claim cannot say which it was."""
    operation = clues.failure.operation
    if clues.in_patches:
        return
    for what, order in _orders_along_k():
        if operation.k % len(order):
            continue
        change = partial(_reordered, order)
        a, b = (change if side.format.bits < 8 else None for side in (operation.a, operation.b))
        for _, predict in either_side(on_a(a), on_b(b)):
            yield Hypothesis("packing", f"A and B disagree on their packing: {what}", predict)
    a_rows = partial(_other_nibble, operation.a, 1) if operation.a.format.bits == 4 else None
    b_rows = partial(_other_nibble, operation.b, 2) if operation.b.format.bits == 4 else None
    for side, predict in either_side(a_rows, b_rows) if not clues.region.confined else ():
        yield Hypothesis("packing", f"the nibbles of {side}, packed across k, were swapped", predict)


def _orders_along_k() -> Iterator[tuple[str, Array]]:
    yield "the two nibbles of each byte are swapped in one", np.array([1, 0])
    for group in (32, 8, 16, 64, 128):
        what = f"one pairs elements j and j+{group // 2} in a byte, the other adjacent elements"
        order = np.arange(group).reshape(2, -1).T.reshape(-1)
        yield what, order
        yield what, np.argsort(order)
    for group in (4, 8):
        yield f"each {group} elements are reversed in one", np.arange(group)[::-1]


def _reordered(order: Array, operand: Operand) -> Operand:
    groups = operand.values.reshape(-1, len(order))
    return replace(operand, values=groups.take(order, axis=1).reshape(operand.values.shape))


def _other_nibble(whole: Operand, axis: int, sample: Sample) -> Operand:
    """Each row has its neighbour's elements, but its own scales."""
    neighbours = np.minimum(sample.points[axis] ^ 1, whole.values.shape[1] - 1)
    return replace(
        sample.a if axis == 1 else sample.b, values=whole.take(sample.points[0], neighbours).values
    )
