"""An operation as an expression graph: products and constants, and the steps that lead to named outputs."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.operation.function import Function
from gemmcheck.operation.functions import FUNCTIONS
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.source import Source
from gemmcheck.resident.places import array_of

Index = tuple[Any, ...]  # into [batch, m, n]: slices, or arrays that list elements
Shape = tuple[int, ...]
EVERYWHERE: Index = (slice(None),) * 3
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Product:
    """Σ a·b over k of two stored operands, for each element of [batch, m, n]."""

    a: Operand
    b: Operand
    inputs: ClassVar[tuple[()]] = ()

    @property
    def shape(self) -> Shape:
        return *self.a.values.shape[:2], self.b.values.shape[1]

    @property
    def is_of_integers(self) -> bool:
        """Whether a kernel's sums are integers, as they are unless scales come between them."""
        return all(x.stored_format.kind == "integer" and x.scales is None for x in (self.a, self.b))


@dataclass(frozen=True, eq=False)
class Constant:
    name: str  # in a formula
    title: str  # in a sentence
    values: Array  # in an epilogue, float64 and broadcast to [batch, m, n]; elsewhere as they are stored
    radius: Floats | None = field(default=None, kw_only=True)  # if it stands for a node that is computed
    # If it is a product of several terms: each one's title and values, which broadcast to the user's output.
    factors: Mapping[str, Array] = field(default_factory=dict, kw_only=True)
    inputs: ClassVar[tuple[()]] = ()

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def at(self, index: Index) -> Floats:
        return array_of(self.values[index])

    @cached_property
    def is_whole(self) -> bool:
        """Whether every value is a whole number."""
        stored = without_repeats(self.values)
        return self.radius is None and np.array_equal(stored, np.rint(stored), equal_nan=True)


@dataclass(frozen=True, eq=False)
class Step:
    """A function of other nodes, which broadcast. In an epilogue, the first comes from the product."""

    function: Function
    inputs: tuple["Node", ...]
    parameters: tuple[Any, ...] = ()
    source: Source | None = None
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        shape = np.broadcast_shapes(*(node.shape for node in self.inputs))
        object.__setattr__(self, "shape", (*shape[:-1], 1) if self.function.reduces else shape)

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


@dataclass(frozen=True, eq=False)
class Matmul:
    """The product of two nodes, [batch, m, k] and [batch, n, k]. Once they are known it is a `Product`."""

    inputs: tuple["Node", ...]
    shape: Shape
    formats: tuple[Format, ...]  # in which the matrix unit takes them
    compute: str | None = None  # a mode that the reference itself asks for
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class Move:
    """Each element is an element of an input, or a fill. With `sums_in`, it is a sum of several."""

    # Takes an array for each input. With fills=False it fills with zeros, as it must for their radii.
    apply: Callable[..., Array]
    inputs: tuple["Node", ...]
    shape: Shape
    by_rows: bool = False  # whether `apply` takes any run of rows, as [rows, columns], to the same run
    sums_in: Format | None = None  # in any order, and rounding each time
    source: Source | None = None


Node = Product | Constant | Step | Matmul | Move
Edit = Mapping[Node, Callable[[Any], Node]]  # for some nodes, what takes the place of each


def step(
    function: str, *inputs: Node, parameters: tuple[Any, ...] = (), source: Source | None = None
) -> Step:
    return Step(FUNCTIONS[function], inputs, parameters, source)


def is_step(node: Node, *functions: str) -> bool:
    """Whether the node applies one of these functions."""
    return isinstance(node, Step) and node.function.name in functions


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they need, each once and after its inputs. `known` nodes are left out."""
    order: dict[Node, None] = {}
    waiting = [*roots][::-1]
    while waiting:
        node = waiting.pop()
        if node in order or node in known:
            continue
        if missing := [other for other in node.inputs if other not in order and other not in known]:
            waiting += [node, *reversed(missing)]
        else:
            order[node] = None
    return [*order]


def fold(root: Node, visit: Callable[[Any, list[_T]], _T], known: Mapping[Node, _T] | None = None) -> _T:
    """What `visit` makes of the root, from what it made of its inputs. Each node is visited once at most."""
    results = dict(known or {})
    for node in walk([root], results):
        results[node] = visit(node, [results[other] for other in node.inputs])
    return results[root]


def evaluate(root: Node, known: Mapping[Node, Floats], index: Index = EVERYWHERE) -> Floats:
    """The float64 value of a node, from those of its products. `index` picks elements of an epilogue."""

    def visit(node: Constant | Step | Move, inputs: list[Floats]) -> Floats:
        if isinstance(node, Move):
            rows = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if node.by_rows else x for x in inputs)
            return node.apply(*rows, fills=True).reshape(node.shape)
        return node.function.value(*inputs, *node.parameters) if isinstance(node, Step) else node.at(index)

    with np.errstate(all="ignore"):
        return fold(root, visit, known)


def formula(root: Node, product: str) -> str:
    """An epilogue as text, with the names of the product and the constants in braces."""

    def visit(node: Node, inputs: list[str]) -> str:
        if not isinstance(node, Step):
            return f"{{{node.name if isinstance(node, Constant) else product}}}"
        if node.function.infix:
            return node.function.infix.format(*inputs)
        return f"{node.function.name}({', '.join([*inputs, *map(str, node.parameters)])})"

    return fold(root, visit)


def edited(root: Node, edit: Edit) -> Node:
    """The graph with changes, each of which is given its node with that node's inputs already edited.

    Nodes that no change reaches are shared with the original.
    """

    def visit(node: Any, inputs: list[Node]) -> Node:
        rebuilt = node if tuple(inputs) == node.inputs else replace(node, inputs=tuple(inputs))
        return edit[node](rebuilt) if node in edit else rebuilt

    return fold(root, visit)
