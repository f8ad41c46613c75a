"""Declarations under which an output that fails a graph's limits would pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from gemmcheck.diagnosis.graph_search import GraphFailure, diagnose_graph, ratios_of
from gemmcheck.diagnosis.hypotheses.approximation import TANH_ADVICE, TANH_BITS, with_tanh
from gemmcheck.diagnosis.hypotheses.output_rounding import rounding_claim
from gemmcheck.formats.catalog import Floats, Format, Mode
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.graph import Step, walk
from gemmcheck.verdicts import Cause

_FEWEST_WRONG = 8  # so that no stray element passes for another arithmetic
_Declaration = tuple[Cause, Bounds, Format]  # with the bounds and the conversion that it would give


def diagnose_declared(failure: GraphFailure, radius: Floats) -> list[Cause]:
    """As `diagnose_graph`, but trying other declarations: the surest before it, and the rest after it."""
    bounds = Bounds(failure.centre, radius)
    if found := _first_to_pass(failure, _sure(failure, bounds)):
        return found
    causes = diagnose_graph(failure)
    is_open = all(cause.kind == "unexplained" or "would pass if" in str(cause) for cause in causes)
    if is_open and np.count_nonzero(failure.wrong) >= _FEWEST_WRONG:
        return _first_to_pass(failure, _looser(failure, bounds)) or causes
    return causes


def _first_to_pass(failure: GraphFailure, declarations: Iterator[_Declaration]) -> list[Cause]:
    for cause, bounds, format in declarations:
        if not np.any((ratios_of(failure.d, bounds, format) > 1) & failure.judged):
            return [cause]
    return []


def _sure(failure: GraphFailure, bounds: Bounds) -> Iterator[_Declaration]:
    """The other way to overflow, and the default rounding."""
    format = failure.format
    if format.has_nan:
        verb = "were not" if format.saturates else "were"
        claim = f"results beyond the range of {format.name} {verb} clamped"
        cause = Cause("non_finite", f"{claim}; if that is meant, pass saturate={not format.saturates}")
        cause = cause if format.saturates else replace(cause, kind="output_rounding", verdict="suspicious")
        yield cause, bounds, replace(format, saturate=not format.saturates)
    if format.rounding != "nearest" and np.count_nonzero(failure.wrong) >= _FEWEST_WRONG:
        yield _rounded(format, "nearest", bounds)


def _looser(failure: GraphFailure, bounds: Bounds) -> Iterator[_Declaration]:
    format, own = failure.format, failure.bounds
    yield from (_rounded(format, mode, bounds) for mode in get_args(Mode) if mode != format.rounding)
    steps = [node for node in walk([failure.root]) if isinstance(node, Step)]
    users = [step.function for step in steps if "tanh" in step.function.instructions]
    if users and own.register.name == "f32":
        coarse = replace(own, approximations=with_tanh(own.approximations, 2.0**-TANH_BITS))
        claim = f"{users[0].title} used an approximate tanh that is good to {TANH_BITS} bits"
        yield _would_pass("approximation", claim, TANH_ADVICE), coarse.of([failure.root], format)[0], format


def _rounded(format: Format, mode: Mode, bounds: Bounds) -> _Declaration:
    cause = _would_pass("output_rounding", rounding_claim(format, mode), f'pass rounding="{mode}"')
    return cause, bounds, replace(format, rounding=mode)


def _would_pass(kind: str, claim: str, advice: str) -> Cause:
    return Cause(kind, f"it would pass if {claim}; if that is meant, {advice}", "suspicious")
