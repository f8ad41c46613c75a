"""Naming the causes of a failure. docs/explanation/diagnosis.md describes the method."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.holdout import Holdout
from gemmcheck.diagnosis.hypotheses.catalog import PROPOSERS
from gemmcheck.diagnosis.hypotheses.output_rounding import rounding_claim
from gemmcheck.diagnosis.hypothesis import Hypothesis
from gemmcheck.diagnosis.observations import error_size, has_any, left_zero, observed, selected
from gemmcheck.diagnosis.places import place_of
from gemmcheck.diagnosis.regions import Region, everything, region_of
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array
from gemmcheck.limits.last_bits import truncated_replay
from gemmcheck.limits.replay import furthest_out, spread_out
from gemmcheck.verdicts import VERDICTS, Cause, Verdict

MARGINAL = 3.0  # an error over limit that may be just the tip of errors that lie within theirs
_NEAR = 0.5  # of a limit: every margin is 2 or more, so correct elements seldom get further
_TIP = 256  # elements
_SMALLEST_PART = 8
_VANISHED = 2.0**-5  # of the largest sum
_MAY_GIVE_ZEROS = ("k_range", "encoding", "indexing")  # zeros have too many causes to be a sign of these
_UNNAMED = ("region", "unexplained")
_LONG_K, _LARGE_OUTPUT = 2**14, 2**22  # from either on, a search can take a second or two


@dataclass(frozen=True)
class _Part:
    """Some of the wrong elements, and what reproduces them, if anything does."""

    mask: Array
    region: Region
    hypothesis: Hypothesis | None = None


def diagnose(failure: Failure) -> list[Cause]:
    """At least one cause, worst first. None of them has the verdict `expected`."""
    with np.errstate(all="ignore"):
        if causes := _truncated_replay(failure):
            return causes
        if failure.comparison.error_over_limit < MARGINAL and (cause := _subtle(failure)):
            return [cause]
        if not failure.comparison.mismatches:
            sentence = "every element is within its limit, but the errors as a whole are too large"
            return [Cause("unexplained", f"{sentence}{_whole_size(failure)}", "suspicious")]
        parts = _Search(failure).parts(failure.comparison.ratios > 1)
        causes = _causes(failure, parts)
        if all(cause.kind in _UNNAMED for cause in causes) and failure.looks_truncated:
            return [_may_be_truncated(failure)]
        if all(cause.kind == "region" for cause in causes) and _is_tip(failure):
            sentence = f"no known fault reproduces the errors {throughout(failure)}{_whole_size(failure)}"
            return [Cause("unexplained", sentence)]
    return sorted(causes, key=lambda cause: (VERDICTS.index(cause.verdict), cause.kind in _UNNAMED))


def _subtle(failure: Failure) -> Cause | None:
    """A fault that touches every element, though few or none of them go past their limits."""
    ratios, mismatches = failure.comparison.ratios, failure.comparison.mismatches
    if mismatches >= _TIP:
        return None
    mask = np.zeros(ratios.shape, bool)
    mask[furthest_out(ratios, min(_TIP, max(mismatches, ratios.size // 4)), above=0)] = True
    if not mask.any():
        return None
    confirmed = Holdout(failure, mask, everything(mask.shape, int(mask.sum()))).best(PROPOSERS)
    if confirmed is None or confirmed.outliers is not None:
        return None
    return _named(confirmed.hypothesis, throughout(failure), confirmed.hypothesis.verdict)


def _named(hypothesis: Hypothesis, place: str, verdict: Verdict) -> Cause:
    """Among the many cheaper arithmetics, one gives nearly any single value. So that is only an example."""
    if hypothesis.rival:
        sentence = (
            f"these inputs cannot tell one fault from another, {place}; random inputs of both signs would"
            f" (one that fits: {hypothesis.rival}) (another: {hypothesis.claim})"
        )
        return Cause("unexplained", sentence, verdict)
    if not (hypothesis.hedged and hypothesis.verdict == "suspicious"):
        return Cause(hypothesis.kind, hypothesis.sentence(place), verdict)
    advice = f"; if that is meant, {hypothesis.advice}" if hypothesis.advice else ""
    sentence = (
        f"the values are too alike to tell one fault from another, {place}; random inputs would tell"
        f" (one that fits: {hypothesis.claim}{advice})"
    )
    return Cause("unexplained", sentence, verdict)


def _truncated_replay(failure: Failure) -> list[Cause]:
    """A unit's own losses hide a truncation from the hypotheses, which start from the exact sums."""
    limits = failure.limits
    if not (any(unit.drifts for unit in limits.arithmetic.units) and failure.looks_truncated):
        return []
    return truncated_replay(limits, limits.replayed(spread_out(failure.d.shape)), failure.d, failure.format)


def _may_be_truncated(failure: Failure) -> Cause:
    sentence = f"every element would pass if {rounding_claim(failure.format, 'toward_zero')}"
    sentence += ", but a lost step of k or another small shortfall can look the same"
    return Cause("unexplained", f'{sentence}; to truncate, pass rounding="toward_zero"', "suspicious")


def _is_tip(failure: Failure) -> bool:
    """Whether elements all over the output come near their limits, so that the worst mark no place."""
    comparison = failure.comparison
    return comparison.error_over_limit < MARGINAL and not region_of(comparison.ratios > _NEAR).confined


def _whole_size(failure: Failure) -> str:
    return error_size(failure, np.ones(failure.d.shape, bool))


def throughout(failure: Failure) -> str:
    """The place of a fault that touches every element."""
    mismatches = failure.comparison.mismatches
    past = f"{mismatches:,} of {failure.d.size:,}" if mismatches else "none of the"
    return f"throughout the output; {past} elements went past their limits"


class _Search:
    """Explains a set of elements as a whole or, failing that, in parts. It searches only so often."""

    def __init__(self, failure: Failure) -> None:
        self._failure = failure
        self._searches = 2 if failure.operation.k >= _LONG_K or failure.d.size >= _LARGE_OUTPUT else 8

    def parts(self, mask: Array) -> list[_Part]:
        failure, region = self._failure, region_of(mask)
        if left_zero(failure, mask, region):
            return [_Part(mask, region)]
        if self._searches:
            self._searches -= 1
            if confirmed := Holdout(failure, mask, region).best(PROPOSERS):
                if confirmed.outliers is None:
                    return [_Part(mask, region, confirmed.hypothesis)]
                rest = mask & ~confirmed.outliers
                return [_Part(rest, region_of(rest), confirmed.hypothesis), *self.parts(confirmed.outliers)]
        for first in self._distinct_parts(mask, region):
            if 0 < np.count_nonzero(first) < region.count:
                return [*self.parts(mask & ~first), *self.parts(first)]
        return [_Part(mask, region)]

    def _distinct_parts(self, mask: Array, region: Region) -> Iterator[Array]:
        """Elements that may have a cause of their own: the non-finite, those of one value, one block."""
        failure = self._failure
        if _may_be_non_finite(failure):
            yield selected(failure, mask, lambda d, centre: ~np.isfinite(d + centre))
        if not self._searches:
            return
        values, counts = np.unique(_some_values(failure, mask, region), return_counts=True)
        # Where many values repeat, as when each line is constant, none of them is a prefill.
        if len(counts) and counts.max() > max(0.05 * counts.sum(), 4 * np.sort([0, 0, *counts])[-3]):
            alike = selected(failure, mask, lambda d, _: d == values[counts.argmax()])
            if (
                alike.any()
                and (shape := region_of(alike)).solid
                and shape.is_regular
                and shape.count >= 4 * _SMALLEST_PART
            ):
                yield alike
        largest = max(region.blocks, key=lambda block: block.size)
        if largest.size >= _SMALLEST_PART and not region.tile and region.is_regular:
            others = mask.copy()
            largest.clear(others)
            yield others


def _some_values(failure: Failure, mask: Array, region: Region) -> Array:
    points = region.draw(256, np.random.default_rng(0))
    return np.asarray(failure.d[points][mask[points]], np.float64)


def _is_nearly_all_zeros(failure: Failure, part: _Part) -> bool:
    values = _some_values(failure, part.mask, part.region)
    return bool(20 * np.count_nonzero(values) < len(values))


def _may_be_non_finite(failure: Failure) -> bool:
    return not np.isfinite(failure.comparison.error_over_limit)


def _causes(failure: Failure, parts: list[_Part]) -> list[Cause]:
    """Parts that come to the same claim, or to nothing, are told as one."""
    groups: dict[str, list[tuple[_Part, Cause]]] = {}
    for part in parts:
        cause = _cause(failure, part)
        unnamed = cause.kind in _UNNAMED
        key = part.hypothesis.claim if part.hypothesis else "" if unnamed else cause.sentence
        groups.setdefault(key, []).append((part, cause))
    causes = []
    for (part, cause), *others in groups.values():
        if others:
            mask = np.logical_or.reduce([part.mask, *(other.mask for other, _ in others)])
            cause = _cause(failure, _Part(mask, region_of(mask), part.hypothesis))
        causes.append(cause)
    return causes


def _cause(failure: Failure, part: _Part) -> Cause:
    hypothesis = part.hypothesis
    if hypothesis is None or (hypothesis.kind in _MAY_GIVE_ZEROS and _is_nearly_all_zeros(failure, part)):
        return observed(failure, part.mask, part.region)
    verdict = hypothesis.verdict
    # No split-k loses so much, and a wrong factor or range of k gives the same value.
    if hypothesis.hedged and has_any(failure, part.mask, lambda d, x: np.abs(d) < np.abs(x) / 4):
        verdict = "likely_bug"
    may_be_spoilt = hypothesis.kind != "non_finite" and _may_be_non_finite(failure)
    if may_be_spoilt and has_any(failure, part.mask, lambda d, _: ~np.isfinite(d)):
        verdict = "likely_bug"  # whatever its arithmetic, the output is unusable
    place = f"in {place_of(part.region, failure)}"
    if hypothesis.kind == "input_precision" and _lost_the_product(failure):
        sentence = f"next to nothing of A @ B reached the output, {place}; many faults do that"
        return Cause("unexplained", f"{sentence} (one that fits: {hypothesis.claim})", verdict)
    return _named(hypothesis, place, verdict)


def _lost_the_product(failure: Failure) -> bool:
    """Whether the kernel's sums are next to zero all over the output, and so bear no mark of a format."""
    shape = failure.d.shape
    sample = Sample.at(failure, np.ravel_multi_index(spread_out(shape), shape))
    return bool(np.abs(sample.sums + sample.residual[0]).max() < _VANISHED * np.abs(sample.sums).max())
