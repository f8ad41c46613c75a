"""What a diagnosis works from."""

from dataclasses import dataclass

from gemmcheck.formats.catalog import Array, Format
from gemmcheck.judge.compare import Comparison
from gemmcheck.judge.limits import Limits


@dataclass(frozen=True)
class Failure:
    """An output with a mismatch, or whose errors are within their limits but too large as a whole."""

    limits: Limits
    d: Array  # real, [batch, m, n]
    format: Format
    comparison: Comparison
