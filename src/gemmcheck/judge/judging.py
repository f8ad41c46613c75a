"""From limits and an output to a verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.diagnosis.failure import Failure
from gemmcheck.errors import InputError
from gemmcheck.exact.reference import Reference, reference_of
from gemmcheck.formats.catalog import Array, Format, format_of
from gemmcheck.judge.result import Mismatch, Result
from gemmcheck.limits.compare import Comparison, Sharpness
from gemmcheck.limits.flushing import flushed_sums
from gemmcheck.limits.limits import Limits
from gemmcheck.limits.output_limits import Outcome, OutputLimits, outcome_of
from gemmcheck.limits.replay import furthest_out, spread_out
from gemmcheck.operation.operation import Operation
from gemmcheck.operation.variants import Variant, variants_of
from gemmcheck.outputs.origins import Origin
from gemmcheck.verdicts import Cause, verdict_of

WORST_KEPT = 16
_NEARLY_ALL = 0.9


class _VariantJudge:
    """The limits of one variant of an operation."""

    def __init__(
        self, variant: Variant, reference: Reference | None, lost_digits: Mapping[str, float]
    ) -> None:
        operation, arithmetic, self.is_allowed = variant.operation, variant.arithmetic, variant.is_allowed
        reference = reference or reference_of(operation.a, operation.b)
        flushed = flushed_sums(operation, arithmetic)
        unreplayed = Limits(operation, reference, arithmetic, lost_digits, flushed=flushed)
        self._sample = unreplayed.replayed(spread_out(operation.shape))
        self.limits = unreplayed.widened(self._sample)
        self._by_output: dict[tuple[str, Format], OutputLimits] = {}

    def outcome(self, d: Array, output: str) -> Outcome:
        limits = self.limits
        format = limits.arithmetic.output(output_format(limits.operation, d))
        if (output, format) not in self._by_output:
            all_integer = format.kind == limits.arithmetic.accumulator.kind == "integer"
            if all_integer or output != limits.output:
                limits = replace(limits, integer_output=all_integer, output=output)
            self._by_output[output, format] = OutputLimits(limits, format, (self._sample,))
        return outcome_of(limits.operation.flatten(d), self._by_output[output, format])


class Judge:
    """Judges any number of outputs of one operation. One verdict never affects another."""

    def __init__(
        self,
        operation: Operation,
        device: Device | None = None,
        compute: str | None = None,
        reduction: str | None = None,
        *,
        reference: Reference | None = None,
        lost_digits: Mapping[str, float] | None = None,
        **declared: Any,
    ) -> None:
        """Computes the reference unless it is given. `lost_digits` is as in `Limits`."""
        declared |= {"compute": compute, "reduction": reduction}
        self._operation, self._device, self._declared = operation, device, declared
        self._variants = partial(variants_of, operation, device, **declared)
        self._judge_of: Callable[[Variant], _VariantJudge] = lambda variant: _VariantJudge(
            variant, reference if variant.operation is operation else None, lost_digits or {}
        )
        self._first = self._judge_of(next(self._variants()))
        self.limits = self._first.limits

    def judge(
        self,
        d: Array,
        origin: Origin = "supplied",
        kept: int = WORST_KEPT,
        output: str = "d",
        explain: bool = True,
    ) -> Result:
        """The result for one of the operation's outputs. It lists `kept` mismatches, or with -1 all.

        Without `explain`, it may seek no cause.
        """
        outcome, *others = self._outcomes(d, output)
        applied, comparison = outcome.output_limits, outcome.comparison
        limits, format, sharpness = applied.limits, applied.format, applied.sharpness
        flat = limits.operation.flatten(d)
        metrics = metrics_of(comparison, sharpness)
        if outcome.fails and not explain:
            causes = [Cause("unexplained", "it is outside its limits")]
        elif outcome.fails:
            barred = (judge.outcome(d, output) for judge in self._others if not judge.is_allowed)
            causes = _explained(flat, outcome, chain(others, barred))
            causes = self._reconsidered(Failure(limits, flat, format, comparison), causes, d, output)
        else:
            causes = blind_spots(comparison, sharpness, flat.size, format)
            metrics |= outcome.whole_output.metrics
        return Result(
            verdict=verdict_of(causes),
            causes=tuple(causes),
            metrics=metrics,
            origin=origin,
            arithmetic=str(limits.arithmetic),
            model_assumed=limits.arithmetic.assumed,
            reference_exact=limits.reference.exact,
            worst=_mismatches(flat, limits, comparison, comparison.mismatches if kept < 0 else kept),
            ratios=comparison.ratios,
        )

    def outcome(self, d: Array, output: str = "d") -> Outcome:
        """The comparison that a verdict rests on, and its limits after any second looks."""
        return self._outcomes(d, output)[0]

    def allowed_limits(self) -> Iterator[Limits]:
        """Those of each variant that a kernel may compute, the declared one first."""
        yield self.limits
        yield from (judge.limits for judge in self._others if judge.is_allowed)

    def _reconsidered(self, failure: Failure, causes: list[Cause], d: Array, output: str) -> list[Cause]:
        from gemmcheck.diagnosis.cheaper.reconsider import reconsidered  # a pass needn't wait for it to load

        def rejudge(**keywords: str) -> list[Cause]:
            limits, declared = self.limits, self._declared | keywords
            reference = limits.reference if limits.operation is self._operation else None
            other = Judge(
                self._operation, self._device, reference=reference, lost_digits=limits.lost_digits, **declared
            )
            return [*other.judge(d, kept=0, output=output).causes]

        return reconsidered(failure, causes, self._device, rejudge)

    @cached_property
    def _other_judges(self) -> list[Callable[[], _VariantJudge]]:
        return [cache(partial(self._judge_of, variant)) for variant in islice(self._variants(), 1, None)]

    @property
    def _others(self) -> Iterator[_VariantJudge]:
        """Each is made when it is first reached."""
        return (judge() for judge in self._other_judges)

    def _outcomes(self, d: Array, output: str) -> list[Outcome]:
        """The best first. Other variants count only after a failure, and only if zeros fail them."""
        outcomes = [self._first.outcome(d, output)]
        for judge in self._others if outcomes[0].fails else ():
            if judge.is_allowed and (other := judge.outcome(d, output)).output_limits.sharpness.zero_fails:
                outcomes.append(other)
                if not other.fails:
                    break
        return sorted(outcomes, key=lambda outcome: (outcome.fails, outcome.comparison.mismatches))


def _explained(d: Array, outcome: Outcome, others: Iterable[Outcome]) -> list[Cause]:
    """The causes of a failure; or, if some of it is unexplained, those of a variant that explains it all."""
    from gemmcheck.diagnosis.diagnose import diagnose  # a pass needn't wait for it to load

    unexplained: list[Cause] = []
    for each in chain([outcome], others):
        limits, format = each.output_limits.limits, each.output_limits.format
        if not each.fails:
            sentence = f"the output is that of {limits.arithmetic.operands}"
            return [Cause("input_precision", sentence, "suspicious")]
        measured = [] if each.comparison.mismatches else each.whole_output.causes
        kinds = {cause.kind for cause in measured}
        # A gain may be the mark of something else that a hypothesis names, and so may errors that are large.
        if measured and ("k_range" in kinds or not ("scale" in kinds or each.errs_too_much)):
            return measured
        causes = diagnose(Failure(limits, d, format, each.comparison))
        if measured and all(cause.kind in (*kinds, "unexplained") for cause in causes):
            return measured
        if all(cause.kind != "unexplained" for cause in causes):
            return causes
        unexplained = unexplained or causes
    return unexplained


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


def blind_spots(comparison: Comparison, sharpness: Sharpness, elements: int, format: Format) -> list[Cause]:
    """Why an output that passed has not really been checked."""
    if comparison.overflowed:
        sentence = f"{comparison.overflowed:,} elements are not finite, and inputs this large can overflow"
        return [Cause("overflow", f"{sentence} the accumulator; scale them down", "unknown")]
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


def metrics_of(comparison: Comparison, sharpness: Sharpness) -> dict[str, float]:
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
    indices = operation.indices_of(points)
    columns = (d[points], interval.centre[points], interval.radius[points], comparison.ratios[points])
    return tuple(Mismatch(index, *map(float, row)) for index, *row in zip(indices, *columns, strict=True))
