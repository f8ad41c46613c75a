"""What a diagnosis works from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gemmcheck.formats.catalog import Array, Format
from gemmcheck.limits.compare import Comparison, compare
from gemmcheck.limits.limits import Interval, Limits
from gemmcheck.limits.residuals import Residuals
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.operation import Operation

_LEAN = 0.3  # ulps, on average
_FEWEST = 64  # different elements


@dataclass(frozen=True)
class Failure:
    """An output with a mismatch, or whose errors are within their limits but too large as a whole."""

    limits: Limits
    d: Array  # real, [batch, m, n]
    format: Format
    comparison: Comparison

    @property
    def operation(self) -> Operation:
        return self.limits.operation

    @property
    def epilogue(self) -> Epilogue:
        return self.limits.epilogue

    @property
    def interval(self) -> Interval:
        return self.limits.everywhere

    @cached_property
    def looks_truncated(self) -> bool:
        """Whether the errors lean toward zero as a truncation's do, and would pass if that were declared."""
        format = self.format
        if format.rounding != "nearest" or format.kind != "float" or format.bits > 16:
            return False
        residuals = Residuals.of(self.d, self.interval, format)
        if (np.abs(residuals.error) > 2 * (residuals.radius + residuals.ulp)).any():
            return False
        lean = -np.sum(np.sign(residuals.centre) * residuals.error / residuals.ulp)
        if not lean > _LEAN * residuals.count >= _LEAN * _FEWEST:
            return False
        return not compare(self.d, self.interval, replace(format, rounding="toward_zero")).mismatches

    @property
    def width(self) -> int:
        """How many real columns, or steps along k, make one of the user's."""
        return 2 if self.operation.is_complex else 1
