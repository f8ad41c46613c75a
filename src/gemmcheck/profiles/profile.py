"""Precision profiles, and the classification of observed differences against one."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from typing import Any, Self

from gemmcheck.errors import InputError
from gemmcheck.verdicts import Verdict, worst

SIMILARITY = "cosine_sim"  # the one metric for which larger is better
# A cosine that was computed in bf16 can come out a step above 1.
_POSSIBLE = {"max_abs_diff": (0, math.inf), "mean_abs_diff": (0, math.inf), SIMILARITY: (-math.inf, 1.01)}
_SUSPICIOUS_FACTOR = 2
_SUSPICIOUS_GAP = Decimal("0.01")


@dataclass(frozen=True)
class PrecisionRange:
    """The values of one metric that are expected."""

    metric: str
    expected_min: float
    expected_max: float
    description: str = ""

    def __post_init__(self) -> None:
        if not -math.inf < self.expected_min <= self.expected_max < math.inf:
            raise InputError(
                f"the range of {self.metric!r} must be finite, with the minimum first; "
                f"got {self.expected_min} to {self.expected_max}"
            )

    def contains(self, value: float) -> bool:
        return self.expected_min <= value <= self.expected_max

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)


def ranges_up_to(worst_values: Mapping[str, float]) -> list[PrecisionRange]:
    """A range per metric, from perfect agreement to the given value."""
    return [
        PrecisionRange(metric, value, 1.0) if metric == SIMILARITY else PrecisionRange(metric, 0.0, value)
        for metric, value in worst_values.items()
    ]


@dataclass(frozen=True)
class HardwareProfile:
    """A hardware configuration, and the differences expected of it."""

    name: str
    gpu_arch: str
    precision_mode: str
    attention_impl: str
    tp_degree: int
    ranges: Sequence[PrecisionRange] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for metric, count in Counter(expected.metric for expected in self.ranges).items():
            if count > 1:
                raise InputError(f"{metric!r} has {count} ranges; keep one")

    def get_range(self, metric: str) -> PrecisionRange | None:
        return next((expected for expected in self.ranges if expected.metric == metric), None)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"ranges": [expected.to_dict() for expected in self.ranges]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "ranges": [PrecisionRange.from_dict(item) for item in data.get("ranges", [])]})


@dataclass(frozen=True)
class DifferenceVerdict:
    """The classification of one observed metric."""

    metric: str
    observed_value: float
    expected_range: PrecisionRange | None
    classification: Verdict
    reasoning: str

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON. An observed NaN or infinity is null there; the reasoning names it."""
        return asdict(self) | ({} if math.isfinite(self.observed_value) else {"observed_value": None})


@dataclass(frozen=True)
class ClassificationReport:
    """The classification of every observed metric against one profile."""

    profile_name: str
    verdicts: Sequence[DifferenceVerdict]

    @property
    def overall_classification(self) -> Verdict:
        return worst(verdict.classification for verdict in self.verdicts)

    def to_dict(self) -> dict[str, Any]:
        return {
            "profile_name": self.profile_name,
            "overall_classification": self.overall_classification,
            "verdicts": [verdict.to_dict() for verdict in self.verdicts],
        }


def classify_difference(profile: HardwareProfile, observations: Mapping[str, float]) -> ClassificationReport:
    """A verdict for each observed metric, against the profile's range for it."""
    verdicts = []
    for metric, observed in observations.items():
        value, expected = float(observed), profile.get_range(metric)
        verdict, why = _judge(value, expected)
        verdicts.append(DifferenceVerdict(metric, value, expected, verdict, f"{metric} = {value} {why}"))
    return ClassificationReport(profile.name, verdicts)


def _judge(value: float, expected: PrecisionRange | None) -> tuple[Verdict, str]:
    if not math.isfinite(value):
        return "likely_bug", "is not a finite number"
    if expected is None:
        return "unknown", "has no range in this profile"
    least, most = _POSSIBLE.get(expected.metric, (-math.inf, math.inf))
    if not least <= value <= most:
        return "unknown", "is not a value that this metric can have"
    low, high = expected.expected_min, expected.expected_max
    if expected.metric == SIMILARITY and value < low:
        # In decimal, as it was typed: in binary, 0.999 - 0.989 exceeds 0.01.
        gap = Decimal(str(low)) - Decimal(str(value))
        if gap > _SUSPICIOUS_GAP:
            return "likely_bug", f"is more than {_SUSPICIOUS_GAP} below the minimum, {low}"
        return "suspicious", f"is below the minimum, {low}, by at most {_SUSPICIOUS_GAP}"
    if expected.metric != SIMILARITY and value > high:
        if value > _SUSPICIOUS_FACTOR * high:
            return "likely_bug", f"is more than {_SUSPICIOUS_FACTOR} times the maximum, {high}"
        return "suspicious", f"is above the maximum, {high}, by a factor of at most {_SUSPICIOUS_FACTOR}"
    return "expected", f"is {'within' if expected.contains(value) else 'better than'} {low} to {high}"
