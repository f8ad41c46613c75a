"""A traced check with all its data. Judging it needs no PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array
from gemmcheck.judge.graph_judge import Expected, GraphJudge, merged
from gemmcheck.judge.judging import WORST_KEPT
from gemmcheck.judge.result import Result
from gemmcheck.operation.graph import Constant, Move, Node, walk
from gemmcheck.operation.plain_moves import Scatter
from gemmcheck.resident.places import is_on_device
from gemmcheck.verdicts import Cause


@dataclass(frozen=True)
class GraphCase:
    """Nothing may change its arrays."""

    roots: list[Node]  # of the outputs, and of the choices that the reference made
    expected: Mapping[str, Expected]  # by the output's path
    d: Mapping[str, Array]
    device: Device | None
    declared: Mapping[str, Any]
    excuse: str = ""  # why a difference may be meant

    @property
    def size(self) -> int:
        """The bytes that its data and outputs take."""
        data = (without_repeats(x.values) for x in walk(self.roots) if isinstance(x, Constant))
        return sum(x.nbytes for x in (*data, *self.d.values()))

    def copied(self, copy: Callable[[Any], Any], shares_inputs: bool) -> "GraphCase":
        """With `copy` made of its outputs. A graph's data is always its own."""
        return replace(self, d=copy(self.d))

    def on_host(self) -> "GraphCase":
        """With copies on the host of whatever is on a device."""
        memories: dict[int, Array] = {}

        def copy(x: Any) -> Any:
            return x.twin(memories) if is_on_device(x) else x

        nodes: dict[Node, Node] = {}
        for node in walk(self.roots):
            changes: dict[str, Any] = {}
            if (inputs := tuple(nodes[x] for x in node.inputs)) != node.inputs:
                changes["inputs"] = inputs
            if isinstance(node, Constant) and is_on_device(node.values):
                changes["values"] = copy(node.values)
            if (
                isinstance(node, Move)
                and isinstance(move := node.apply, Scatter)
                and is_on_device(move.places)
            ):
                changes["apply"] = replace(move, places=copy(move.places))
            nodes[node] = replace(node, **changes) if changes else node
        expected = {
            name: replace(x, node=nodes[x.node], values=copy(x.values), shift=copy(x.shift))
            for name, x in self.expected.items()
        }
        d = {name: np.asarray(x) for name, x in self.d.items()}
        return replace(self, roots=[nodes[x] for x in self.roots], expected=expected, d=d)

    def judge(self, kept: int = WORST_KEPT, judge: GraphJudge | None = None, explain: bool = True) -> Result:
        """One result for all outputs. `judge` is that of the roots, if one has been made."""
        judge = judge or GraphJudge(self.roots, self.device, **self.declared)
        result = merged(
            {name: judge.judge(self.expected[name], x, kept, explain) for name, x in self.d.items()}
        )
        return excused(result, self.excuse) if self.excuse and not result else result


def excused(result: Result, why: str) -> Result:
    """A failure as `unknown`."""
    causes = (Cause("unchecked", why), *result.causes)
    return replace(result, verdict="unknown", causes=tuple(replace(x, verdict="unknown") for x in causes))
