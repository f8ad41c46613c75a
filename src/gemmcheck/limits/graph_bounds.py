"""Bounds on every element of any graph's node, worked out a run of rows at a time.

A node is kept whole only if something needs it so. The others are streamed: each run of their rows is made
when its consumer's is, which keeps attention's scores out of memory and elementwise steps in cache.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gemmcheck.devices.device import Approximations
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.jit import compiled, in_threads
from gemmcheck.limits.limits import Limits
from gemmcheck.limits.product_bounds import product_limits, sums_bounds
from gemmcheck.matrix_units.compute import ComputeMode
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.conversion import cast_bounds
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.functions import LAMBDA
from gemmcheck.operation.graph import Constant, Matmul, Move, Node, Shape, Step, is_step, walk
from gemmcheck.operation.loops import as_rows
from gemmcheck.resident.formulas import on_arrays, pick
from gemmcheck.resident.places import ARRAYS, array_of, at_once, beside, gathered, is_on_device, workplace
from gemmcheck.tiling import spans

_LARGE = 2**23  # elements, beyond which a node is streamed even if it is a product or has several consumers
_IN_CACHE, _FOR_A_PRODUCT = 2**15, 2**20  # elements in a run of rows
_FEWEST_PRODUCT_ROWS = 128
_SHARE_ROUNDINGS = 4  # of a share in 16 bits: the exponential, the sum, its reciprocal, and their product
_NODE_WORK, _PRODUCT_WORK, MULTIPLY_ADD_WORK = 5e3, 2e5, 1 / 300


@dataclass(frozen=True)
class Value:
    """A node's bounds, short of the roundings of a sum that may yet gain terms, in any order."""

    centre: Array  # an exact one may have any type
    radius: Floats | float = 0.0
    gross: Floats | None = None  # the sum of the terms' magnitudes
    terms: Floats | None = None  # how many are not zero
    format: Format | None = None

    def map(self, change: Callable[[Array], Array]) -> "Value":
        fields: list[Any] = [change(x) if isinstance(x, ARRAYS) else x for x in vars(self).values()]
        return Value(*fields)

    def bounds(self, but_for_last: Format | None = None) -> Bounds:
        """With those roundings or, if they are to the given format, with all but the last."""
        if self.format is None or self.gross is None or self.terms is None:
            return Bounds(self.centre, self.radius)
        roundings = np.maximum(self.terms - (2 if self.format == but_for_last else 1), 0)
        size = np.maximum(self.gross + self.radius, self.format.smallest_normal)
        return Bounds(self.centre, self.radius + roundings * self.format.unit_roundoff * size)


@dataclass
class GraphBounds:
    """How a kernel is taken to work out a graph."""

    register: Format  # in which it rounds elementwise steps
    arithmetic_of: Callable[[Matmul], Arithmetic]
    # If given, whole nodes are kept here for graphs that share them. Otherwise each goes after its last use.
    kept: dict[Node, Value] | None = None
    work: float = 0.0  # so far, in the time of one element's step
    approximations: Approximations = ()

    def of(
        self, roots: Sequence[Node], output: Format | None = None, rows: slice | None = None
    ) -> list[Bounds]:
        """Each root's bounds before a last rounding to `output`; or only these rows, as [rows, columns]."""
        values = {} if self.kept is None else self.kept
        order = walk(roots, values)
        streamed = _streamed(order, roots, eagerly=rows is not None)
        regions = {
            node: walk([node], _Outside(node, streamed))
            for node in order
            if node not in streamed and not (rows and node in roots and _has_rows(node))
        }
        uses = Counter(other for region in regions.values() for other in _frontier(region))
        with np.errstate(all="ignore"):
            for node, region in regions.items():
                values[node] = self._whole(region, values)
                for other in _frontier(region):
                    uses[other] -= 1
                    if not (uses[other] or other in roots or rows or self.kept is not None):
                        del values[other]
            found = [
                values[root] if rows is None else self._some_rows(root, streamed, values, rows)
                for root in roots
            ]
            return [_widened(value.bounds(output)) for value in found]

    def limits_of(self, node: Matmul, a: Bounds, b: Bounds) -> Limits:
        """The limits of some of a product's rows, from those of its operands."""
        self.work += _PRODUCT_WORK + b.centre.size + a.centre.size * b.centre.shape[1] * MULTIPLY_ADD_WORK
        arithmetic = self.arithmetic_of(node)
        formats = tuple(map(ComputeMode.multiplied, arithmetic.mode.sides, node.formats))
        return product_limits(*self._cast(node, a, b), formats, arithmetic, _total_radius(node.inputs[0]))

    def _cast(self, node: Matmul, a: Bounds, b: Bounds) -> tuple[Bounds, Bounds]:
        """The operands after any cast that is declared."""
        a, b = map(cast_bounds, (a, b), node.formats, self.arithmetic_of(node).mode.sides)
        return a, b

    def _product(self, node: Matmul, a: Bounds, b: Bounds) -> Value:
        a, b = (Bounds(_placed(x.centre), x.radius) for x in (a, b))
        return Value(*sums_bounds(self.limits_of(node, a, b)))

    def _some_rows(self, root: Node, streamed: set[Node], values: dict[Node, Value], rows: slice) -> Value:
        if root in values:
            return _rows_of(values[root], root.shape, rows)
        return self._run(walk([root], _Outside(root, streamed)), values, rows)

    def _whole(self, region: list[Node], values: dict[Node, Value]) -> Value:
        """The last of the region's nodes. The others are streamed."""
        node = region[-1]
        if isinstance(node, Constant):
            value = Value(node.values, 0.0 if node.radius is None else node.radius)
            return value if node.values.size == 1 else value.map(_placed)
        if not _has_rows(node):
            assert isinstance(node, Move)
            self.work += _NODE_WORK + math.prod(node.shape)
            return _moved(node, [values[other] for other in node.inputs])
        count, columns = _rows_and_columns(node.shape)
        if not count * columns:
            return Value(np.zeros(node.shape))
        widest = max(_rows_and_columns(other.shape)[1] for each in region for other in (each, *each.inputs))
        if not any(isinstance(each, Matmul) for each in region):
            length = max(1, at_once(_IN_CACHE) // widest)
        else:
            length = (
                count if len(region) == 1 else max(_FEWEST_PRODUCT_ROWS, at_once(_FOR_A_PRODUCT) // widest)
            )
        whole = _filled(lambda rows: self._run(region, values, rows), spans(count, length))
        return whole.map(lambda x: x.reshape(node.shape))

    def _run(self, region: list[Node], values: dict[Node, Value], rows: slice) -> Value:
        """Some rows of the last of the region's nodes, as [rows, columns]."""
        made: dict[Node, Value] = {}
        for node in region:
            if isinstance(node, Matmul):
                a, b = node.inputs
                left = made[a] if a in made else _rows_of(values[a], a.shape, rows)
                made[node] = self._multiplied(node, left, values[b], rows)
            else:
                inputs = [
                    made[x] if x in made else _rows_of(values[x], node.shape, rows) for x in node.inputs
                ]
                assert isinstance(node, Step | Move)
                made[node] = self._stepped(node, inputs) if isinstance(node, Step) else _moved(node, inputs)
            shape = (rows.stop - rows.start, _rows_and_columns(node.shape)[1])
            made[node] = made[node].map(partial(_spread, shape))
            self.work += _NODE_WORK + math.prod(shape)
        return made[region[-1]]

    def _stepped(self, step: Step, values: list[Value]) -> Value:
        function, inputs = step.function, [_widened(value.bounds()) for value in values]
        carried = function.carry(inputs, step.parameters)
        centre, radius = function.approximated(carried, inputs, step.parameters, self.approximations)
        if function.roundings:
            size = function.size(centre, *(np.abs(x.centre) for x in inputs))
            if inputs[-1].is_exact and np.all(function.is_exact(*(x.centre for x in inputs))):
                size = np.where(size < self.register.smallest_normal, size, 0.0)
            roundings = (function.roundings + _start_roundings(step)) * self.register.unit_roundoff
            radius = _rounded(centre, radius, size, roundings, 2 * self.register.smallest_normal)
        elif not isinstance(radius, float) and (infinite := np.isinf(centre)).any():
            radius = np.where(infinite, 0.0, radius)
        return Value(centre, radius)

    def _multiplied(self, node: Matmul, a: Value, b: Value, rows: slice) -> Value:
        (_, m, n), k = node.shape, node.inputs[0].shape[2]
        if not k:
            return Value(np.zeros((1, n)))

        def multiplied(own: slice) -> Value:
            batches = slice((rows.start + own.start) // m, -(-(rows.start + own.stop) // m))
            left = a.map(lambda x: x[own].reshape(batches.stop - batches.start, -1, k))
            sums = self._product(node, left.bounds(), b.map(lambda x: x[batches]).bounds())
            return sums.map(lambda x: x.reshape(-1, n))

        return _filled(multiplied, _by_batches(rows, m))


@dataclass(frozen=True)
class _Outside:
    """Contains every node but one and those that are streamed."""

    node: Node
    streamed: set[Node]

    def __contains__(self, other: object) -> bool:
        return other is not self.node and other not in self.streamed


def _streamed(order: list[Node], roots: Sequence[Node], eagerly: bool) -> set[Node]:
    consumers = defaultdict(set)
    for node in order:
        for other in node.inputs:
            consumers[other].add(node)
    return {
        node
        for node in order
        if node not in roots and 0 not in node.shape
        if _has_rows(node) and all(_takes_rows(x, node) for x in consumers[node])
        if eagerly
        or math.prod(node.shape) > _LARGE
        or (not any(isinstance(x, Matmul) for x in (node, *consumers[node])) and len(consumers[node]) == 1)
    }


def _has_rows(node: Node) -> bool:
    """Whether a run of its rows can be made by itself."""
    return isinstance(node, Step | Matmul) or (isinstance(node, Move) and node.by_rows)


def _takes_rows(consumer: Node, node: Node) -> bool:
    """Whether a run of the consumer's rows needs just the same run of the node's."""
    if isinstance(consumer, Matmul):
        return node is not consumer.inputs[1]
    return _has_rows(consumer) and _rows_and_columns(consumer.shape)[0] == _rows_and_columns(node.shape)[0]


def _frontier(region: list[Node]) -> set[Node]:
    """The whole nodes that a region reads."""
    return {other for node in region for other in node.inputs}.difference(region)


def _rows_and_columns(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def _rows_of(value: Value, consumer: Shape, rows: slice) -> Value:
    """Those of a whole value that a run of its consumer's rows needs, or its only row."""

    def picked(x: Array) -> Array:
        count, columns = _rows_and_columns(x.shape)
        if count == 1:
            return x.reshape(1, columns)
        lead = x.shape[:-1] if count == _rows_and_columns(consumer)[0] else consumer[:-1]
        spread = x if x.shape == (*lead, columns) else np.broadcast_to(x, (*lead, columns))
        if spread.flags.c_contiguous or math.prod(lead[:-1]) == 1:
            return spread.reshape(math.prod(lead), columns)[rows]
        return gathered(spread, np.unravel_index(np.arange(rows.start, rows.stop), lead))

    return value.map(picked)


def _by_batches(rows: slice, m: int) -> list[slice]:
    """A run of rows, counted from its start, as the end of one batch, whole ones and the start of another."""
    first, last = min(-(-rows.start // m) * m, rows.stop), max(rows.stop // m * m, rows.start)
    cuts = sorted({rows.start, first, max(first, last), rows.stop})
    return [slice(start - rows.start, stop - rows.start) for start, stop in pairwise(cuts)]


def _filled(make: Callable[[slice], Value], runs: Sequence[slice]) -> Value:
    """The value that these runs of rows make up. Each is written to its place while it is in cache."""
    if len(runs) == 1:
        return make(runs[0])
    fields: dict[str, Any] = {}

    def fill(rows: slice) -> None:
        for name, x in vars(make(rows)).items():
            if isinstance(x, ARRAYS):
                if name not in fields:
                    fields.setdefault(name, np.zeros((runs[-1].stop, x.shape[1]), like=workplace()))
                fields[name][rows] = x
            elif isinstance(x, Format):
                fields[name] = x

    in_threads(fill, runs)
    return Value(**fields)


def _rounded(centre: Floats, radius: Floats | float, size: Floats, roundings: float, least: float) -> Floats:
    """The radius after roundings of so much of a size, and of `least` wherever there is anything to round."""
    if is_on_device(centre):
        return array_of(on_arrays(_with_roundings)(centre, radius, size, roundings, least))
    rounded = np.empty(centre.shape)
    centre, radius, size = (as_rows(x, centre.shape).reshape(-1) for x in (centre, radius, size))
    _add_roundings(centre, radius, size, roundings, least, rounded.reshape(-1))
    return rounded


@compiled
def _with_roundings(centre: float, radius: float, size: float, roundings: float, least: float) -> float:
    return pick(abs(centre) == math.inf, 0.0, radius + pick(size > 0, roundings * (size + least), 0.0))


@compiled
def _add_roundings(
    centre: Floats, radius: Floats, size: Floats, roundings: float, least: float, rounded: Floats
) -> None:
    for i in range(len(rounded)):
        rounded[i] = _with_roundings(centre[i], radius[i], size[i], roundings, least)


def _spread(shape: Shape, x: Array) -> Array:
    return x if x.shape == shape else np.broadcast_to(_placed(x), shape)


def _placed(x: Array | float) -> Array:
    return beside(workplace(), x)


def _widened(bounds: Bounds) -> Bounds:
    return Bounds(bounds.centre.astype(np.float64, copy=False), bounds.radius)


def _moved(node: Move, inputs: list[Value]) -> Value:
    """A sum that is moved goes on counting its terms, so that a loop's additions may come in any order."""
    format = node.sums_in or next((x.format for x in inputs if x.format), None)
    inputs = [x if x.format in (None, format) else Value(*x.bounds()) for x in inputs]
    centres = [_placed(x.centre).astype(np.float64, copy=False) for x in inputs]

    def moved(arrays: list[Floats | float]) -> Floats:
        return node.apply(
            *map(np.broadcast_to, map(_placed, arrays), (x.shape for x in centres)), fills=False
        )

    exact = all(Bounds(x.centre, x.radius).is_exact for x in inputs)
    value = Value(node.apply(*centres, fills=True), 0.0 if exact else moved([x.radius for x in inputs]))
    if format is None:
        return value
    pairs = list(zip(inputs, centres, strict=True))
    gross = moved([np.abs(centre) if x.gross is None else x.gross for x, centre in pairs])
    terms = moved([(centre != 0).astype(np.float64) if x.terms is None else x.terms for x, centre in pairs])
    return replace(value, gross=gross, terms=terms, format=format)


def _total_radius(node: Node) -> float | None:
    """How far from 1 a row of a softmax's rounded shares may add up, whatever its scores; else None."""
    roundoff = 0.0
    while is_step(node, "hold") or (isinstance(node, Move) and _keeps_rows(node)):
        if isinstance(node, Step) and node.parameters[0].bits <= 16:
            roundoff += node.parameters[0].unit_roundoff
        node = node.inputs[0]
    return _SHARE_ROUNDINGS * roundoff if roundoff and is_step(node, "softmax") else None


def _keeps_rows(node: Move) -> bool:
    return node.by_rows and len(node.inputs) == 1 and node.inputs[0].shape[-1:] == node.shape[-1:]


def _start_roundings(step: Step) -> float:
    """A kernel may start a product's accumulator from what is added to it, and so round that k times."""
    depths = [0]
    for node in step.inputs if is_step(step, "add", "subtract") else ():
        while is_step(node, "multiply") or (isinstance(node, Move) and len(node.inputs) == 1):
            node = node.inputs[0]
        depths += [node.inputs[0].shape[2]] if isinstance(node, Matmul) else []
    return LAMBDA * math.sqrt(max(depths))
