"""Adding up a few elements in many legitimate ways, to see what these particular inputs do to them.

The allowance assumes independent rounding errors. Constant and periodic inputs repeat one error instead.
"""

from dataclasses import replace

import numpy as np

from gemmcheck.exact.blocks import spans
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.rounding import round_to
from gemmcheck.judge.allowance import MOST_SPLITS
from gemmcheck.judge.orders import CHAIN, Order, lane_sums, orders_for, split_k
from gemmcheck.kernels.conversion import MODES, converted
from gemmcheck.kernels.emulated import on_unit
from gemmcheck.matrix_units.emulation import accumulate_pairs
from gemmcheck.problems.arithmetic import Arithmetic
from gemmcheck.problems.operand import Operand
from gemmcheck.problems.operation import Operation

Points = tuple[Array, Array, Array]  # the batch, row and column of each element

SAMPLE = 64
_PRODUCTS_AT_ONCE = 2**22
_SHORTEST_TILE = 16  # a matrix instruction takes at least this many consecutive steps along k


def spread_out(shape: tuple[int, int, int], count: int = SAMPLE) -> Points:
    """Elements in as many different rows and columns as there can be; all of them if there are few."""
    size = int(np.prod(shape))
    if size <= count:
        batch, row, column = np.unravel_index(np.arange(size), shape)
    else:  # multiples of irrationals leave no gaps, and line up with no tile
        steps = np.sqrt([2.0, 3.0, 5.0])[:, None] * np.arange(count) % 1
        batch, row, column = (steps * np.array(shape)[:, None]).astype(np.intp)
    return batch, row, column


def replay(operation: Operation, arithmetic: Arithmetic, points: Points, start: Floats) -> Floats:
    """The sums of these elements, [ways, elements]. A chain also runs on top of `start`, which is then removed."""
    batch, row, column = points
    parts = []
    for part in spans(len(batch), max(8, _PRODUCTS_AT_ONCE // max(1, operation.k))):
        a, b = operation.a.take(batch[part], row[part]), operation.b.take(batch[part], column[part])
        with np.errstate(all="ignore"):
            ways = [
                _ways(*converted(a, b, arithmetic.compute, mode), arithmetic, start[part])
                for mode in MODES.get(arithmetic.compute or "", ("nearest",))
            ]
        parts.append(np.concatenate(ways))
    return np.concatenate(parts, axis=1)


def _ways(a: Operand, b: Operand, arithmetic: Arithmetic, start: Floats) -> Floats:
    k = a.values.shape[2]
    products = np.ascontiguousarray((a.dense() * b.dense())[0].T, arithmetic.accumulator.dtype)
    lanes = {order: lane_sums(products, order) for order in orders_for(k)}
    ways = [sums.cumsum(axis=0)[-1] for sums in lanes.values()]
    ways.append(lane_sums(products[::-1].copy(), CHAIN)[0])
    start = start.astype(products.dtype)
    if start.any():
        ways.append(lane_sums(np.vstack([start, products]), CHAIN)[0].astype(np.float64) - start)
    # On a matrix unit, the order whose accumulators grow largest is the one that truncates most.
    tiled = [order for order in lanes if order.group >= _SHORTEST_TILE]
    worst = max(tiled, key=lambda order: np.nansum(np.abs(lanes[order])) / order.lanes, default=CHAIN)
    pair = _in_order(a, b, worst)
    for unit in arithmetic.units:
        ways.append(on_unit(accumulate_pairs, a, b, unit, arithmetic.compute))
        ways.append(on_unit(accumulate_pairs, *pair, unit, arithmetic.compute, splits=worst.lanes))
        if start.any():
            ways.append(
                on_unit(accumulate_pairs, a, b, unit, arithmetic.compute, c=start) - start.astype(np.float64)
            )
    if arithmetic.reduction:
        for order in (worst, *(split_k(k, splits) for splits in (2, 8, MOST_SPLITS))):
            ways.append(reduced(lane_sums(products, order), arithmetic.reduction))
    return np.array(ways, np.float64)


def _in_order(a: Operand, b: Operand, order: Order) -> tuple[Operand, Operand]:
    """Each lane's products together, unless that would tear apart a block that shares a scale."""
    k = a.values.shape[2]
    if any(order.group % side.block or k % side.block for side in (a, b)):
        return a, b
    steps = np.argsort(order.lane_of(k), kind="stable")

    def moved(side: Operand) -> Operand:
        scales = None if side.scales is None else side.scales.take(steps[:: side.block] // side.block, axis=2)
        return replace(side, values=side.values.take(steps, axis=2), scales=scales)

    return moved(a), moved(b)


def reduced(partials: Array, format: Format) -> Floats:
    """The sum over the first axis, with each partial and each running sum rounded to the format."""
    total = np.zeros(partials.shape[1:])
    for partial in round_to(partials, format):
        total = round_to(total + partial, format)
    return total
