"""One side of a product: its stored values and their block scales."""

from dataclasses import dataclass, replace

import numpy as np

from gemmcheck.formats.catalog import Array, Floats, Format, format_of
from gemmcheck.formats.decoding import decode


@dataclass(frozen=True)
class Operand:
    """A, or B transposed, so that k is the last axis of both."""

    values: Array  # [batch, rows, k], real, any strides
    scales: Array | None = None  # [batch, rows, ceil(k / block)]
    block: int = 1

    @property
    def format(self) -> Format:
        return format_of(self.values.dtype)

    @property
    def scaling(self) -> tuple[str, int] | None:
        """The scales' format and block length."""
        return None if self.scales is None else (format_of(self.scales.dtype).name, self.block)

    def part(self, batches: slice, rows: slice, steps: slice) -> "Operand":
        """A view. The steps along k start on a block boundary."""
        blocks = slice(steps.start // self.block, -(-steps.stop // self.block))
        scales = None if self.scales is None else self.scales[batches, rows, blocks]
        return replace(self, values=self.values[batches, rows, steps], scales=scales)

    def take(self, batches: Array, rows: Array) -> "Operand":
        """The listed rows, as one batch."""
        scales = None if self.scales is None else self.scales[batches, rows][None]
        return replace(self, values=self.values[batches, rows][None], scales=scales)

    def scale_values(self) -> Floats:
        """The block scales, or ones, as float64."""
        if self.scales is None:
            return np.ones((*self.values.shape[:2], -(-self.values.shape[2] // self.block)))
        return decode(self.scales)

    def dense(self) -> Floats:
        """The values that are multiplied, scales applied."""
        values = decode(self.values)
        if self.scales is not None:
            with np.errstate(invalid="ignore"):
                values *= self.scale_values().repeat(self.block, axis=2)[..., : values.shape[2]]
        return values
