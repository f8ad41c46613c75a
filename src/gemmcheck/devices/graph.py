"""Ordering things that refer to each other."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def order_and_circles(needs: Mapping[Node, Sequence[Node]]) -> tuple[list[Node], list[list[Node]]]:
    """The nodes that no circle holds up, each after those it needs; and circles, closed on their start."""
    sorter = TopologicalSorter(needs)
    with suppress(CycleError):
        sorter.prepare()
    order: list[Node] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)

    free, seen, circles = set(order), set(order), []
    for node in needs:
        trail = []
        while node not in seen:
            seen.add(node)
            trail.append(node)
            node = next(needed for needed in needs[node] if needed not in free)
        if node in trail:
            circles.append([*trail[trail.index(node) :], node])
    return order, circles
