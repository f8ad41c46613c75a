"""Errors that many elements share, and that a product therefore adds up in full, and not as noise."""

from dataclasses import replace

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Floats
from gemmcheck.limits.graph_centres import GraphCentres
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.graph import Constant, Matmul, Move, Node, Step, is_step, step, walk
from gemmcheck.operation.moves import broadcast, constant

_SHARED = "shared error"
_LINEAR = ("hold", "negative", "add", "subtract", "multiply", "divide", "where")


def shared_error(size: Node) -> Constant:
    """Zeros, each of which may be off by so much in all the elements that it is broadcast to."""
    return _zeros(_SHARED, size)


def with_shared_errors(product: Matmul) -> Node:
    """The product, which may also be off by all that its operands' shared errors add up to."""
    node: Node = product
    for side, operand in enumerate(product.inputs):
        for error in linear_sources(operand):
            if isinstance(error, Constant) and error.name == _SHARED:
                moved = response(operand, error, constant(error.radius))
                inputs = (moved, product.inputs[1]) if side == 0 else (product.inputs[0], moved)
                total = _zeros("constant", replace(product, inputs=inputs))
                node = step("add", node, total, source=product.source)
    return node


def linear_sources(node: Node) -> list[Node]:
    """What it is made from by moves, masks, sums and factors alone; itself, if it is none of those."""
    if node in _Nonlinear():
        return [node]
    return [x for each in walk([node], _Nonlinear()) for x in dict.fromkeys(each.inputs) if x in _Nonlinear()]


def response(node: Node, source: Node, change: Node) -> Node:
    """How far the node moves, to first order, if one of its linear sources moves by `change`."""
    changes = {source: change}
    for each in walk([node], _Nonlinear()):
        assert isinstance(each, Step | Move)
        if any(x in changes for x in each.inputs):
            changes[each] = broadcast(_moved(each, changes), each.shape)
    return changes[node]


def _moved(node: Step | Move, changes: dict[Node, Node]) -> Node:
    inputs = [changes.get(x) or broadcast(constant(0.0), x.shape) for x in node.inputs]
    if is_step(node, "multiply"):
        pairs = zip(node.inputs, node.inputs[::-1], strict=True)
        first, *rest = (step("multiply", changes[x], other) for x, other in pairs if x in changes)
        return step("add", first, *rest) if rest else first
    if is_step(node, "divide", "where"):  # the divisor, or the condition, stays as it is
        inputs[-1] = node.inputs[-1]
    return replace(node, inputs=(*inputs,))


class _Nonlinear:
    """Contains the nodes at which `linear_sources` stops."""

    def __contains__(self, node: object) -> bool:
        return not (isinstance(node, Move) or (isinstance(node, Step) and is_step(node, *_LINEAR)))


def _zeros(name: str, size: Node) -> Constant:
    """The size is worked out now, so that a diagnosis finds only the reference's own steps in the graph."""
    single = FORMATS["f32"]
    (bounds,) = GraphCentres(single, lambda _: Arithmetic(single)).of([size])
    radius: Floats = np.broadcast_to(np.nan_to_num(np.abs(bounds.centre), posinf=np.inf), size.shape)
    return Constant(name, "a shared error", np.broadcast_to(0.0, size.shape), radius=radius)
