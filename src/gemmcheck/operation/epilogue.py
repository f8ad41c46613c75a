"""The path through a graph from a product to an output, and what it means for the accumulator."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.graph import EVERYWHERE, Constant, Index, Node, Product, Step, evaluate


@dataclass(frozen=True)
class Epilogue:
    """Its values are those of the elements at `index`."""

    output: Node
    index: Index = EVERYWHERE

    def at(self, index: Index) -> "Epilogue":
        return Epilogue(self.output, index)

    @cached_property
    def steps(self) -> list[Step]:
        """From the product on."""
        node, steps = self.output, list[Step]()
        while isinstance(node, Step):
            steps.append(node)
            node = node.inputs[0]
        return steps[::-1]

    @property
    def product(self) -> Product:
        node = self.steps[0].inputs[0] if self.steps else self.output
        assert isinstance(node, Product)
        return node

    @cached_property
    def linear_steps(self) -> list[Step]:
        """Those that come first, which a kernel may fold into its accumulation."""
        return list(takewhile(lambda step: step.function.linear, self.steps))

    @property
    def linear_end(self) -> Node:
        """The result of those, which is the activation's argument if there is one."""
        return self.linear_steps[-1] if self.linear_steps else self.product

    @property
    def scaling(self) -> Step | None:
        """The linear step that multiplies the sum."""
        return next((step for step in self.linear_steps if step.multiplies or step.function.paired), None)

    @property
    def additions(self) -> list[Step]:
        """The linear steps that add a constant."""
        return [step for step in self.linear_steps if step.function.name == "add"]

    @property
    def activation(self) -> Step | None:
        return next((step for step in self.steps if step.function.arguments), None)

    @property
    def is_paired(self) -> bool:
        """Whether a complex factor mixes neighbouring columns, so that `index` must keep them together."""
        return any(step.function.paired for step in self.steps)

    @property
    def constants(self) -> dict[str, Constant]:
        return {constant.name: constant for step in self.steps for constant in step.constants}

    @cached_property
    def factor(self) -> Floats | None:
        """What the sum is multiplied by, or the real part of that."""
        return self.scaling.constants[0].at(self.index) if self.scaling else None

    def apply(self, sums: Floats, until: Node | None = None) -> Floats:
        """The output before it is rounded, or else the value of a node on the way."""
        return evaluate(until or self.output, {self.product: sums}, self.index)
