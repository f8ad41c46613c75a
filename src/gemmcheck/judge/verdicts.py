"""The four verdicts, and how several combine."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["likely_bug", "suspicious", "unknown", "expected"]
VERDICTS: tuple[Verdict, ...] = ("likely_bug", "suspicious", "unknown", "expected")  # worst first


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of them. Checking nothing is `unknown`."""
    return min(verdicts, key=VERDICTS.index, default="unknown")
