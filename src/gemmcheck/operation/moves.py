"""Rearranging a node's elements. A constant stays a constant, in the type that it is stored in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.operation.graph import Constant, Move, Node, Shape
from gemmcheck.resident.places import array_of


def constant(values: object, title: str = "a constant") -> Constant:
    return Constant("constant", title, array_of(values))


def unspecified(shape: Shape) -> Constant:
    """Memory that nothing has written. Outputs that depend on it are not judged."""
    return Constant("unspecified", "uninitialised memory", np.broadcast_to(np.float32(np.nan), shape))


def viewed(node: Node, view: Callable[[Array], Array]) -> Node:
    """The node through a NumPy function that gives a view, such as a slice or a transpose."""
    if isinstance(node, Constant):
        return replace(
            node, values=view(node.values), radius=None if node.radius is None else view(node.radius)
        )
    shape = view(np.broadcast_to(False, node.shape)).shape
    return Move(lambda x, fills: view(x), (node,), shape)


def reshaped(node: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if shape == node.shape:
        return node
    if isinstance(node, Constant) or shape[-1:] != node.shape[-1:]:
        return viewed(node, lambda x: x.reshape(shape))
    return Move(lambda rows, fills: rows, (node,), shape, by_rows=True)


def transposed(node: Node, axes: Sequence[int] | None = None) -> Node:
    """With its axes in this order, or else with the last two exchanged."""
    if axes is None:
        return viewed(node, lambda x: x.mT)
    return node if list(axes) == sorted(axes) else viewed(node, lambda x: x.transpose(axes))


def broadcast(node: Node, shape: Sequence[int]) -> Node:
    if math.prod(shape) == math.prod(node.shape):
        return reshaped(node, shape)
    return viewed(node, lambda x: np.broadcast_to(x, shape))


def sliced(node: Node, axis: int, part: slice) -> Node:
    axis %= len(node.shape)
    if isinstance(node, Constant) or axis < len(node.shape) - 1:
        return viewed(node, lambda x: x[(*[slice(None)] * axis, part)])
    shape = (*node.shape[:-1], len(range(node.shape[-1])[part]))
    return Move(lambda rows, fills: rows[:, part], (node,), shape, by_rows=True)


def repeated(node: Node, times: int, axis: int) -> Node:
    """With each element along a negative axis standing so many times in a row."""
    before, after = node.shape[:axis], node.shape[axis:][1:]
    length = node.shape[axis]
    spread = broadcast(reshaped(node, (*before, length, 1, *after)), (*before, length, times, *after))
    return reshaped(spread, (*before, length * times, *after))


def joined(nodes: Sequence[Node], axis: int) -> Node:
    """The nodes one after another along an axis."""
    shape = [*nodes[0].shape]
    shape[axis] = sum(node.shape[axis] for node in nodes)
    by_rows = axis % len(shape) == len(shape) - 1
    return Move(
        lambda *parts, fills: np.concatenate(parts, -1 if by_rows else axis), (*nodes,), (*shape,), by_rows
    )
