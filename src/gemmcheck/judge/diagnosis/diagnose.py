"""Naming the causes of a failure."""

from gemmcheck.judge.diagnosis.failure import Failure
from gemmcheck.judge.result import Cause


def diagnose(failure: Failure) -> list[Cause]:
    """At least one cause. None of them has the verdict `expected`."""
    if count := failure.comparison.mismatches:
        return [Cause("unexplained", f"{count:,} of {failure.d.size:,} elements are outside their limits")]
    return [
        Cause("unexplained", "every element is within its limit, but the errors as a whole are too large")
    ]
