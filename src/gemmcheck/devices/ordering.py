"""Ordering things that refer to each other."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def order_and_circles(needs: Mapping[_Item, Sequence[_Item]]) -> tuple[list[_Item], list[list[_Item]]]:
    """The items that no circle holds up, each after those it needs; and circles, closed on their start."""
    sorter = TopologicalSorter(needs)
    with suppress(CycleError):
        sorter.prepare()
    order: list[_Item] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)

    free, seen, circles = set(order), set(order), []
    for item in needs:
        trail = []
        while item not in seen:
            seen.add(item)
            trail.append(item)
            item = next(needed for needed in needs[item] if needed not in free)
        if item in trail:
            circles.append([*trail[trail.index(item) :], item])
    return order, circles
