"""Keeping a correct kernel from being accused because its cheaper arithmetic was not declared."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.diagnosis.cheaper.atomics import REFUTED, SHOWN, grid_evidence, may_round_alike
from gemmcheck.diagnosis.cheaper.evidence import Evidence, Match
from gemmcheck.diagnosis.cheaper.kernels import cheaper_instructions, declared_instruction, reduction_of
from gemmcheck.diagnosis.diagnose import throughout
from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.hypotheses.reduction import reach_of, unordered_claim
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.verdicts import VERDICTS, Cause

Rejudge = Callable[..., list[Cause]]  # the output's causes, given further keywords

_SETTLED = "input_precision", "approximation", "non_finite"
_UNNAMED = "unexplained", "region"
_BIASED = "k_range", "scale", "input_precision", "reduction_precision", "unexplained"
_ONE_SIGNED = 4  # times the products' norm, which few running sums of both signs reach


def reconsidered(
    failure: Failure, causes: list[Cause], device: Device | None, rejudge: Rejudge
) -> list[Cause]:
    """The causes or, if the output bears a cheaper kernel's mark, that and whatever is wrong besides."""
    rejudge = cache(rejudge)
    with np.errstate(all="ignore"):
        found = _cheaper(failure, causes, device, rejudge) if _may_be_cheaper(failure, causes) else []
        return found or _hedged(failure, causes, rejudge)


def _cheaper(failure: Failure, causes: list[Cause], device: Device | None, rejudge: Rejudge) -> list[Cause]:
    """The causes anew; none if the output bears no such mark."""
    narrow, has_reduction = reduction_of(failure), any(x.kind == "reduction_precision" for x in causes)
    instructions = [*cheaper_instructions(failure, device)]
    instructions += [declared_instruction(failure)] if narrow and not has_reduction else []
    match = Evidence(failure).best(instructions) if instructions else None
    # A narrow merge alone is the lesser claim, and it leaves some of a narrow accumulator's trend.
    is_doubtful = match and match.strength == "trend" and "accumulator" in match.kernel.keywords
    if narrow and has_reduction and is_doubtful and not rejudge(reduction=narrow.name):
        return []
    if match and (marked := _marked(failure, match, causes, rejudge(**match.kernel.keywords))):
        return marked
    if narrow and all(x.kind in _UNNAMED and x.verdict == "likely_bug" for x in causes):
        return _unordered(failure, narrow, rejudge)
    return []


def _hedged(failure: Failure, causes: list[Cause], rejudge: Rejudge) -> list[Cause]:
    """Nearly equal partial sums round alike, like a small loss or gain. The first cause then says so."""
    narrow, (first, *others) = reduction_of(failure), causes
    if not narrow or failure.limits.arithmetic.accumulator.name != "f32" or first.kind not in _BIASED:
        return causes
    advice = _advice({"reduction": narrow.name})
    if advice in " ".join(map(str, causes)) or not may_round_alike(failure) or rejudge(reduction=narrow.name):
        return causes
    hedge = f"but the sums are so alike that partial sums in {narrow.name} can err this way too"
    return [replace(first, sentence=f"{first}; {hedge}{advice}"), *others]


def _may_be_cheaper(failure: Failure, causes: list[Cause]) -> bool:
    """Most faults end here, at once: their worst element is beyond any arithmetic that could be declared."""
    operation, comparison = failure.operation, failure.comparison
    if failure.limits.arithmetic.accumulator.name != "f32" or operation.k < 2 or operation.is_complex:
        return False
    if all(x.verdict == "suspicious" and x.kind in _SETTLED for x in causes):
        return False
    worst = Sample.at(failure, np.array([comparison.ratios.argmax()]))
    formats = failure.format, operation.a.format, operation.b.format
    coarsest = FORMATS["bf16" if any(x.name == "bf16" for x in formats) else "f16"]
    error, uncertainty = worst.residual
    is_beyond = np.abs(error) - uncertainty > 2 * reach_of(coarsest, worst.sizes)
    if is_beyond.any() or not np.isfinite(worst.d).all():
        return False
    # Sums that cancel leave a bias nothing to pass for but a factor.
    is_named = any(x.kind not in (*_UNNAMED, *_SETTLED, "reduction_precision", "scale") for x in causes)
    return not is_named or bool((worst.sizes.running() > _ONE_SIGNED * worst.sizes.spread).any())


def _marked(failure: Failure, match: Match, causes: list[Cause], remaining: list[Cause]) -> list[Cause]:
    """`remaining` is what the kernel's declaration leaves. A single value counts only if that is no fault."""
    kernel, place = match.kernel, throughout(failure)
    claim, advice = kernel.claim(failure.operation.k, match.strength == "bits"), _advice(kernel.keywords)
    faults = [x for x in remaining if x.verdict != "unknown"]
    if match.strength == "either":
        rivals = [x for x in causes if x.kind not in (*_UNNAMED, "reduction_precision")]
        other = f" (another: {rivals[0]})" if rivals else ""
        sentence = (
            f"the values are too alike to tell one fault from another, {place}; random inputs of both signs"
            f" would tell (one that fits: {claim}{advice}){other}"
        )
        return [] if faults else [Cause("unexplained", sentence, "suspicious")]
    if match.strength == "trend" and len(faults) < len(remaining):
        return []  # limits that are blind bear nothing out
    if match.strength == "trend" and not kernel.instruction.rounding:
        claim += ", to judge by the errors' trend; the order of the additions was not found"
    kind = "input_precision" if kernel.instruction.rounding else "reduction_precision"
    found = [*faults, Cause(kind, f"{claim}, {place}{advice}", "suspicious")]
    return sorted(found, key=lambda cause: VERDICTS.index(cause.verdict))


def _unordered(failure: Failure, narrow: Format, rejudge: Rejudge) -> list[Cause]:
    """One cause if narrow partial sums pass the output, and its last bits do not speak against them."""
    if (evidence := grid_evidence(failure)) < REFUTED or rejudge(reduction=narrow.name):
        return []
    place, advice = throughout(failure), _advice({"reduction": narrow.name})
    if evidence >= SHOWN:
        return [Cause("reduction_precision", f"{unordered_claim(narrow)}, {place}{advice}", "suspicious")]
    sentence = (
        f"the errors are as large as partial sums in {narrow.name} make them, {place}; too few sums cancel"
        " to tell those from other noise"
    )
    return [Cause("unexplained", sentence + advice, "suspicious")]


def _advice(keywords: Mapping[str, str]) -> str:
    return "; if that is meant, pass " + " and ".join(f'{name}="{value}"' for name, value in keywords.items())
