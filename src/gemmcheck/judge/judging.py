"""From limits and an output to a verdict."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.exact.reference import Reference
from gemmcheck.formats.catalog import Array, Format, format_of
from gemmcheck.judge.compare import Comparison, Sharpness, compare, sharpness_of
from gemmcheck.judge.diagnosis.failure import Failure
from gemmcheck.judge.limits import Limits
from gemmcheck.judge.replay import SAMPLE, Points, spread_out
from gemmcheck.judge.result import Cause, Mismatch, Origin, Result
from gemmcheck.judge.verdicts import worst
from gemmcheck.problems.arithmetic import Arithmetic
from gemmcheck.problems.operation import Operation

WORST_KEPT = 16
_NEARLY_ALL = 0.9
_FEWEST_FOR_RMS = 256
_SECOND_LOOKS = 3


class Judge:
    """Judges any number of outputs of one operation. One verdict never affects another."""

    def __init__(
        self,
        operation: Operation,
        reference: Reference,
        arithmetic: Arithmetic,
        lost_digits: Mapping[str, float] | None = None,
    ) -> None:
        self._unreplayed = Limits(operation, reference, arithmetic, lost_digits or {})
        self._sharpness: dict[Format, Sharpness] = {}

    @cached_property
    def limits(self) -> Limits:
        return self._unreplayed.informed_by(spread_out(self._unreplayed.operation.shape))

    def judge(self, d: Array, origin: Origin = "supplied", kept: int = WORST_KEPT) -> Result:
        """`kept` is how many mismatches the result lists, or -1 for all."""
        operation, arithmetic = self.limits.operation, self.limits.arithmetic
        format = output_format(operation, d)
        d = operation.flatten(d)
        if format not in self._sharpness:
            self._sharpness[format] = sharpness_of(self.limits.everywhere, format)
        sharpness = self._sharpness[format]
        limits, comparison = self._compare(d, format, sharpness.unit)
        if limits.floor > self.limits.floor:
            sharpness = sharpness_of(limits.everywhere, format)
        if _fails(comparison, limits):
            from gemmcheck.judge.diagnosis.diagnose import diagnose  # a pass needn't wait for it to load

            causes = diagnose(Failure(limits, d, format, comparison))
        else:
            causes = _doubts(comparison, sharpness, d.size, format)
        return Result(
            verdict=worst(cause.verdict for cause in causes) if causes else "expected",
            causes=tuple(causes),
            metrics=_metrics(comparison, sharpness),
            origin=origin,
            arithmetic=str(arithmetic),
            model_assumed=arithmetic.assumed,
            reference_exact=limits.reference.exact,
            worst=_mismatches(d, limits, comparison, comparison.mismatches if kept < 0 else kept),
            ratios=comparison.ratios,
        )

    def _compare(self, d: Array, format: Format, unit: float) -> tuple[Limits, Comparison]:
        """The sample may have missed what is special about a few rows, so elements that fail are replayed too."""
        limits = self.limits
        comparison = compare(d, limits.everywhere, format, unit)
        for _ in range(_SECOND_LOOKS):
            if not _fails(comparison, limits) or d.size <= SAMPLE:
                break
            informed = limits.informed_by(furthest_out(comparison.ratios, SAMPLE, above=0))
            if informed.floor == limits.floor:
                return (limits if comparison.mismatches else informed), comparison
            limits, comparison = informed, compare(d, informed.everywhere, format, unit)
        return limits, comparison


def output_format(operation: Operation, d: Array) -> Format:
    """The format of the output's real parts."""
    if d.shape != operation.output_shape:
        raise InputError(f"d is {list(d.shape)}, but a @ b is {list(operation.output_shape)}")
    format = format_of(d.dtype)
    if format.kind == "scale" or (format.kind == "complex") != operation.is_complex:
        raise InputError(
            f"d cannot be {d.dtype}, since a @ b is {'complex' if operation.is_complex else 'real'}"
        )
    return format.component


def furthest_out(ratios: Array, count: int, above: float = 1.0) -> Points:
    """The elements with the largest ratios, worst first."""
    flat = ratios.reshape(-1)
    # The best of a thinned-out view is a threshold that few elements reach, so only those are sorted.
    thinned = np.sort(flat[:: max(1, flat.size // 2**16) | 1])
    threshold = thinned[-count] if 0 < count <= thinned.size else above
    places = np.flatnonzero(flat > max(threshold, above))
    if len(places) < count and threshold > above:
        places = np.concatenate([places, np.flatnonzero(flat == threshold)[:count]])
    batch, row, column = np.unravel_index(
        places[np.argsort(-flat[places], kind="stable")[:count]], ratios.shape
    )
    return batch, row, column


def _fails(comparison: Comparison, limits: Limits) -> bool:
    if comparison.mismatches or limits.rms_limit is None or comparison.ratios.size < _FEWEST_FOR_RMS:
        return comparison.mismatches > 0
    return comparison.rms_error_over_limit > limits.rms_limit


def _doubts(comparison: Comparison, sharpness: Sharpness, elements: int, format: Format) -> list[Cause]:
    """Why an output that passed has not really been checked."""
    if comparison.overflowed:
        sentence = f"{comparison.overflowed:,} elements are not finite, and inputs this large can overflow the accumulator"
        return [Cause("overflow", f"{sentence}; scale them down", "unknown")]
    if sharpness.nonzero and not sharpness.zero_fails:
        return [Cause("blind", "the test is blind: an output of zeros would pass too", "unknown")]
    if sharpness.saturated > _NEARLY_ALL * elements:
        share = f"{sharpness.saturated / elements:.0%} of the outputs"
        return [
            Cause(
                "blind", f"the test is blind: {share} are NaN or beyond the range of {format.name}", "unknown"
            )
        ]
    return []


def _metrics(comparison: Comparison, sharpness: Sharpness) -> dict[str, float]:
    return {
        "elements": comparison.ratios.size,
        "mismatches": comparison.mismatches,
        "max_abs_diff": comparison.max_abs_diff,
        "mean_abs_diff": comparison.mean_abs_diff,
        "cosine_sim": comparison.cosine_sim,
        "error_over_limit": comparison.error_over_limit,
        "rms_error_over_limit": comparison.rms_error_over_limit,
        "detectable_abs": sharpness.detectable_abs,
        "detectable_rel": sharpness.detectable_rel,
    }


def _mismatches(d: Array, limits: Limits, comparison: Comparison, count: int) -> tuple[Mismatch, ...]:
    if not comparison.mismatches:
        return ()
    points = furthest_out(comparison.ratios, count)
    operation, interval = limits.operation, limits.everywhere
    flat = np.ravel_multi_index(points, d.shape) // (2 if operation.is_complex else 1)
    indices = np.transpose(np.unravel_index(flat, operation.output_shape)).tolist()
    columns = (d[points], interval.centre[points], interval.radius[points], comparison.ratios[points])
    return tuple(
        Mismatch(tuple(index), *map(float, row)) for index, *row in zip(indices, *columns, strict=True)
    )
