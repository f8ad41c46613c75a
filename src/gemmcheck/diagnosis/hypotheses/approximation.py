"""An activation that is nearly the declared one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.devices.device import Approximations
from gemmcheck.diagnosis.hypotheses.epilogue import of_edit
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample, around
from gemmcheck.formats.rounding import round_to
from gemmcheck.limits.replay import spread_out
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.functions import FUNCTIONS
from gemmcheck.operation.graph import Edit, Node

TANH_BITS = 11  # of the loosest instruction in any shipped device's file
TANH_ADVICE = "pass as hw a device whose file lists such an instruction"
_FEWEST_WRONG = 16
_CONTROLS, _FEWEST_CONTROLS = 1024, 8
_SPARED = 4  # a control may err this many times less than the wrong elements typically do


def other_form(clues: Clues) -> Iterator[Hypothesis]:
    epilogue = clues.failure.epilogue
    if found := in_other_form(epilogue):
        claim, edit, advice = found
        yield Hypothesis(
            "approximation", claim, of_edit(epilogue, edit), "suspicious", cheap=True, advice=advice
        )


def in_other_form(epilogue: Epilogue) -> tuple[str, Edit, str] | None:
    """The claim that the activation had its other form, the edit that gives it that, and the advice."""
    for declared in epilogue.steps:
        if name := declared.function.other_form:
            function = FUNCTIONS[name]
            advice = "use that form in the reference" if declared.source else f'pass activation="{name}"'
            claim = f"{function.title} was applied in place of {declared.function.title}"
            return claim, {declared: partial(replace, function=function)}, advice
    return None


def tanh(clues: Clues) -> Iterator[Hypothesis]:
    """An approximation cannot be replayed. Its mark is that it is widespread, but spares small arguments."""
    limits = clues.failure.limits
    users = [step.function for step in limits.epilogue.steps if "tanh" in step.function.instructions]
    if not users or clues.region.confined or limits.arithmetic.accumulator.name == "f64":
        return
    for bits in (TANH_BITS, TANH_BITS - 1):
        if 2.0**-bits > dict(limits.arithmetic.approximations).get("tanh", 0.0):
            yield Hypothesis(
                "approximation",
                f"{users[0].title} errs as it would with an approximate tanh that is good to {bits} bits",
                partial(_with_tanh, 2.0**-bits),
                "suspicious",
                cheap=True,
                fingerprint=partial(_bears_mark, 2.0**-bits),
                advice=TANH_ADVICE,
            )


def with_tanh(approximations: Approximations, error: float) -> Approximations:
    """The instructions, with a tanh of this relative error in place of any other."""
    return tuple((dict(approximations) | {"tanh": error}).items())


def _with_tanh(error: float, sample: Sample) -> Prediction:
    bounds, epilogue = sample.failure.limits.epilogue_bounds, sample.epilogue
    bounds = replace(bounds, approximations=with_tanh(bounds.approximations, error))
    sums: dict[Node, Bounds] = {epilogue.product: Bounds(sample.sums, sample.error)}
    return around(*bounds.carry(epilogue.output, sums, sample.points))


def _bears_mark(error: float, suspects: Sample) -> bool:
    """Whether many elements need the approximation, and enough that it hardly moves vouch for the sums."""
    failure, exact = suspects.failure, round_to(_with_tanh(0.0, suspects), suspects.failure.format)
    wrong = (suspects.d < exact[0]) | (suspects.d > exact[2])
    if len(np.unique(suspects.centre[wrong])) < _FEWEST_WRONG:
        return False
    anywhere = Sample(failure, spread_out(failure.operation.shape, _CONTROLS))
    granted = _with_tanh(error, anywhere)[2] - _with_tanh(0.0, anywhere)[2]
    telling = _SPARED * granted < np.median(np.abs(suspects.d - suspects.centre)[wrong])
    return len(np.unique(anywhere.centre[telling])) >= _FEWEST_CONTROLS
