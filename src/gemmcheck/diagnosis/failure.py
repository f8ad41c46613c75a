"""What a diagnosis works from."""

from dataclasses import dataclass

from gemmcheck.formats.catalog import Array, Format
from gemmcheck.limits.compare import Comparison
from gemmcheck.limits.limits import Interval, Limits
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.operation import Operation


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

    @property
    def width(self) -> int:
        """How many real columns, or steps along k, make one of the user's."""
        return 2 if self.operation.is_complex else 1
