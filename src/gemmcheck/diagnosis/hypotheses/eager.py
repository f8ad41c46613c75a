"""An epilogue that ran as separate kernels, each of which rounded its result, as eager PyTorch's do."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from gemmcheck.diagnosis.hypotheses.approximation import in_other_form
from gemmcheck.diagnosis.hypotheses.input_precision import fits
from gemmcheck.diagnosis.hypotheses.output_rounding import WAYPOINTS
from gemmcheck.diagnosis.hypotheses.sides import sides_of, was
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.formats.rounding import round_to
from gemmcheck.operation.arithmetic import Arithmetic, arithmetic_of
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.graph import Constant, Edit, Node, Step, edited, is_step, step

_HALVES = (FORMATS["bf16"], FORMATS["f16"])
_MOST_STAGES = 6
_Way = tuple[str, Edit]  # a claim, and the edit that it stands for


def roundings(clues: Clues) -> Iterator[Hypothesis]:
    epilogue = clues.failure.epilogue
    for format in (FORMATS[name] for name in WAYPOINTS):
        for claim, edit in _ways(clues, epilogue, format):
            predict = partial(_finished, edited(epilogue.output, edit))
            yield Hypothesis(
                "output_rounding", claim, predict, "suspicious", cheap=True, advice=_advice(format)
            )


def roundings_of_other_form(clues: Clues) -> Iterator[Hypothesis]:
    for words, epilogue in _forms(clues)[1:]:
        for format in _HALVES:
            for claim, edit in _ways(clues, epilogue, format, with_last=True):
                predict, advice = (
                    partial(_finished, edited(epilogue.output, edit)),
                    _advice(format, "has that form and "),
                )
                yield Hypothesis(
                    "output_rounding", f"{claim}{words}", predict, "suspicious", cheap=True, advice=advice
                )


def autocast(clues: Clues) -> Iterator[Hypothesis]:
    """Inputs that were cast to 16 bits, and an epilogue that ran in that type."""
    operation, declared = clues.failure.operation, clues.failure.limits.arithmetic
    if declared.mode.multiplied_as:  # whose limits are so wide that any rounded product would fit this too
        return
    names = " and ".join(side.name for side in sides_of(clues) if side.whole.format.name == "f32")
    for format in (format for format in _HALVES if names and fits(clues, format.name)):
        arithmetic = replace(arithmetic_of(operation, None, format.name), reduction=declared.reduction)
        for words, epilogue in _forms(clues):
            ways = [(f"; {claim}", edit) for claim, edit in _ways(clues, epilogue, format, with_last=True)]
            for claim, edit in [("", {}), *ways] if words else ways:
                predict = partial(_multiplied, arithmetic, edited(epilogue.output, edit))
                claim = f"{was(names)} rounded to {format.name}{claim}{words}"
                also = _advice(format, "has that form and " if words else "")
                advice = f'pass compute="{format.name}", and {also}'
                yield Hypothesis("input_precision", claim, predict, "suspicious", advice=advice)


def _forms(clues: Clues) -> list[tuple[str, Epilogue]]:
    """The declared epilogue and then the one with its activation's other form, each with a clause."""
    epilogue = clues.failure.epilogue
    other = in_other_form(epilogue)
    return [
        ("", epilogue),
        *([(f"; {other[0]}", Epilogue(edited(epilogue.output, other[1])))] if other else []),
    ]


def _ways(clues: Clues, epilogue: Epilogue, format: Format, with_last: bool = False) -> Iterator[_Way]:
    """Roundings of each run of stages, the shortest first; and the same with the addends rounded too."""
    steps = [node for node in epilogue.steps if not is_step(node, "hold", "round", "to_float")]
    stages: list[Node] = [epilogue.product, *steps[:_MOST_STAGES]]
    last = len(steps)
    count = min(len(stages), last if format == clues.failure.format else last + 1)
    runs = sorted(combinations_with_replacement(range(count), 2), key=lambda run: run[1] - run[0])
    rounded = partial(step, "round", parameters=(format,))
    ways: list[_Way] = [
        (_claim(steps, first, end, format), dict.fromkeys(stages[first : end + 1], rounded))
        for first, end in runs
        if (with_last or first < last) and (first == end or format in _HALVES)
    ]
    yield from ways
    addends = [
        x for node in steps if is_step(node, "add") for x in node.constants if _moves(clues, x, format)
    ]
    if addends and format in _HALVES:
        titles = " and ".join(x.title for x in addends)
        claim = f"{titles} {'were' if addends[1:] else 'was'} rounded to {format.name}"
        edit: Edit = dict.fromkeys(addends, rounded)
        yield claim, edit
        yield from ((f"{claim}; {words}", {**edit, **other}) for words, other in ways)


def _moves(clues: Clues, addend: Constant, format: Format) -> bool:
    values = addend.at(clues.close.points)
    return not np.array_equal(round_to(values, format), values, equal_nan=True)


def _claim(steps: list[Step], first: int, end: int, format: Format) -> str:
    """Stage 0 is the product, and each later one is the result of a step."""
    if first == len(steps):
        return f"the result was rounded to {format.name}"
    claim = f"the product was rounded to {format.name}"
    if first:
        claim += f" after {_title(steps[first - 1])}"
    if first < end:
        return f"{claim}, and again after {' and after '.join(map(_title, steps[first:end]))}"
    if steps[first].function.arguments:
        return f"{claim}{',' if first else ''} before the activation"
    return f"{claim}{',' if first else ''} before the epilogue had finished"


def _title(node: Step) -> str:
    if node.source:
        return str(node.source)
    if not node.constants:
        return "the activation"
    return f"{'adding' if is_step(node, 'add') else 'applying'} {node.constants[0].title}"


def _advice(format: Format, also: str = "") -> str:
    if format.name == "tf32":
        return ""
    return f"give `matches` a reference that {also}rounds likewise, with .to(torch.{format.dtype.name})"


def _finished(output: Node, sample: Sample) -> Prediction:
    return sample.finished(sample.sums, output=output)


def _multiplied(arithmetic: Arithmetic, output: Node, sample: Sample) -> Prediction:
    return sample.multiplied(*converted(sample.a, sample.b, arithmetic.mode), arithmetic, output)
