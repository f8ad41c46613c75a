"""Edits of the graph: a step left out, repeated or moved, a sibling function, a constant's wrong axis."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample, around
from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.functions import FUNCTIONS, USUAL_ACTIVATIONS
from gemmcheck.operation.graph import Constant, Edit, Index, Node, Step, edited, step

# Which of an element's row and column (or else the first) index a constant's rows, and which its columns.
_INDEXINGS = {
    "was indexed along the wrong axis": [("column", "row"), ("column", "column"), ("row", "row")],
    "was taken from its first row or column": [("first", "first"), ("first", "column"), ("row", "first")],
}
_Edits = Iterator[tuple[str, Edit]]  # each with its claim


@dataclass(frozen=True, eq=False)
class _Reindexed(Constant):
    axes: tuple[str, str]
    width: int  # real columns for each of the user's

    def at(self, index: Index) -> Floats:
        (batch, row, column), (_, m, n), width = index, self.values.shape, self.width
        indices = {"row": row, "column": column // width, "first": 0 * row}
        rows, columns = (indices[axis] for axis in self.axes)
        return np.asarray(self.values[batch, rows % m, columns * width % n + column % width])


def misused_c(clues: Clues) -> Iterator[Hypothesis]:
    epilogue, ignored = clues.failure.epilogue, clues.failure.operation.ignored_c
    if (c := ignored or epilogue.constants.get("c")) is None:
        return
    if ignored:
        claim = "C was read although beta is 0: the NaNs coincide with the NaNs and infinities in C"
        yield Hypothesis(
            "non_finite", claim, lambda s: around(s.centre + 0 * c.at(s.points), s.radius), cheap=True
        )
    claim = "D was never written, and holds the values of C"
    yield Hypothesis("unwritten", claim, lambda s: around(c.at(s.points)), cheap=True, patchy=True)
    if ignored:
        added: Edit = {epilogue.linear_end: lambda node: step("add", node, c)}
        yield Hypothesis("scale", "C was added although beta is 0", of_edit(epilogue, added), cheap=True)


def edits(clues: Clues) -> Iterator[Hypothesis]:
    epilogue, found = clues.failure.epilogue, list[tuple[str, Edit]]()
    for node in (node for node in epilogue.steps if node.constants):
        found += _misapplied(node)
        found += _misindexed(node, clues.failure.width)
        if (scaling := epilogue.scaling) and node in epilogue.additions:
            claim = f"{node.constants[0].title} was multiplied by alpha too"
            found.append((claim, {node: _dropped, scaling.inputs[0]: node.on}))
    for claim, edit in [*found, *_of_activation(epilogue)]:
        yield Hypothesis("scale", claim, of_edit(epilogue, edit), cheap=True)


def of_edit(epilogue: Epilogue, edit: Edit) -> Callable[[Sample], Prediction]:
    """What predicts the outputs of a kernel that computes the edited graph."""
    output = edited(epilogue.output, edit)
    return lambda sample: sample.finished(sample.sums, output=output)


def _dropped(node: Step) -> Node:
    return node.inputs[0]


def _misapplied(node: Step) -> _Edits:
    title = node.constants[0].title
    if node.function.paired:
        real, imag = node.constants
        conjugate = replace(imag, values=-imag.values)
        yield "alpha was left out", {node: _dropped}
        yield "alpha's imaginary part was left out", {node: lambda n: step("scale", n.inputs[0], real)}
        yield "alpha was conjugated", {imag: lambda _: conjugate}
    else:
        yield f"{title} was left out", {node: _dropped}
    yield f"{title} was {'added' if node.function.name == 'add' else 'applied'} twice", {node: node.on}
    for sibling, words in node.function.siblings.items():
        yield f"{title} {words}", {node: partial(replace, function=FUNCTIONS[sibling])}


def _misindexed(node: Step, width: int) -> _Edits:
    def reindexed(axes: tuple[str, str], constant: Constant) -> Constant:
        return _Reindexed(constant.name, constant.title, constant.values, axes, width)

    first = node.constants[0]
    for words, indexings in _INDEXINGS.items() if any(first.values.strides[1:]) else ():
        for axes in indexings:
            yield f"{first.title} {words}", dict.fromkeys(node.constants, partial(reindexed, axes))


def _of_activation(epilogue: Epilogue) -> _Edits:
    declared = epilogue.activation
    name = declared.function.title if declared else "no activation"
    alike = (declared.function.name, declared.function.other_form) if declared else ()
    without: Edit = {declared: _dropped} if declared else {}
    if declared:
        yield f"{name} was left out", without
    for other, function in USUAL_ACTIVATIONS.items():
        if other not in alike:
            claim = f"{function.title} was applied in place of {name}"
            yield claim, {**without, epilogue.linear_end: partial(step, other)}
    if declared:
        for addition in epilogue.additions:
            claim = f"{addition.constants[0].title} was added after {name}, not before"
            yield claim, {addition: _dropped, declared: addition.on}
