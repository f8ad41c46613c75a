"""An operation as an expression graph: products and constants, and the steps that lead to named outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.functions import FUNCTIONS, Function, without_repeats
from gemmcheck.operation.operand import Operand

Index = tuple[Any, ...]  # into [batch, m, n]: slices, or arrays that list elements
EVERYWHERE: Index = (slice(None),) * 3
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Product:
    """Σ a·b over k, for each element of [batch, m, n]."""

    a: Operand
    b: Operand
    inputs: ClassVar[tuple[()]] = ()


@dataclass(frozen=True, eq=False)
class Constant:
    name: str  # in a formula
    title: str  # in a sentence
    values: Floats  # broadcast to [batch, m, n]
    inputs: ClassVar[tuple[()]] = ()

    def at(self, index: Index) -> Floats:
        return np.asarray(self.values[index])

    @cached_property
    def is_whole(self) -> bool:
        """Whether every value is a whole number."""
        stored = without_repeats(self.values)
        return np.array_equal(stored, np.rint(stored), equal_nan=True)


@dataclass(frozen=True, eq=False)
class Step:
    """A function of other nodes. Its first input is the one that comes from the product."""

    function: Function
    inputs: tuple["Node", ...]
    parameters: tuple[Any, ...] = ()

    @property
    def constants(self) -> list[Constant]:
        return [node for node in self.inputs if isinstance(node, Constant)]

    @property
    def multiplies(self) -> bool:
        """Whether it is a product with a real factor."""
        return self.function.value is np.multiply

    def on(self, first: "Node") -> "Step":
        """The same step, applied to another node."""
        return replace(self, inputs=(first, *self.inputs[1:]))


Node = Product | Constant | Step
Edit = Mapping[Node, Callable[[Any], Node]]  # for some nodes, what takes the place of each


def step(function: str, *inputs: Node, parameters: tuple[Any, ...] = ()) -> Step:
    return Step(FUNCTIONS[function], inputs, parameters)


def fold(root: Node, visit: Callable[[Any, list[_T]], _T], known: Mapping[Node, _T] | None = None) -> _T:
    """What `visit` makes of the root, from what it made of its inputs. Each node is visited once at most."""
    results = dict(known or {})
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node in results:
            continue
        if missing := [other for other in node.inputs if other not in results]:
            waiting += [node, *missing]
        else:
            results[node] = visit(node, [results[other] for other in node.inputs])
    return results[root]


def evaluate(root: Node, known: Mapping[Node, Floats], index: Index = EVERYWHERE) -> Floats:
    """The float64 value of some elements. `known` has those of every product, or of a node above it."""

    def visit(node: Constant | Step, inputs: list[Floats]) -> Floats:
        return node.function.value(*inputs, *node.parameters) if isinstance(node, Step) else node.at(index)

    with np.errstate(all="ignore"):
        return fold(root, visit, known)


def formula(root: Node, product: str) -> str:
    """The expression as text, with the names of the product and the constants in braces."""

    def visit(node: Node, inputs: list[str]) -> str:
        if not isinstance(node, Step):
            return f"{{{node.name if isinstance(node, Constant) else product}}}"
        if node.function.infix:
            return node.function.infix.format(*inputs)
        return f"{node.function.name}({', '.join([*inputs, *map(str, node.parameters)])})"

    return fold(root, visit)


def edited(root: Node, edit: Edit) -> Node:
    """A copy of the graph. Each change is given its node with that node's inputs already edited."""

    def visit(node: Node, inputs: list[Node]) -> Node:
        rebuilt = replace(node, inputs=tuple(inputs)) if isinstance(node, Step) else node
        return edit[node](rebuilt) if node in edit else rebuilt

    return fold(root, visit)
