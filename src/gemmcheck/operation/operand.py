"""One side of a product. Nothing else knows how its stored values and scales make numbers."""

from dataclasses import dataclass, replace

import numpy as np

from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array, Floats, Format, Mode, format_of
from gemmcheck.formats.decoding import decode
from gemmcheck.formats.rounding import round_to
from gemmcheck.jit import compiled
from gemmcheck.resident.places import is_on_device


@dataclass(frozen=True)
class Operand:
    """A, or B transposed, so that k is the last axis of both."""

    values: Array  # [batch, rows, k], real, any strides
    scales: Array | None = None  # [batch, rows, ceil(k / block)]
    block: int = 1
    stored_as: Format | None = None  # if the values are integers of this format, less their zero points

    @property
    def format(self) -> Format:
        return format_of(self.values.dtype)

    @property
    def stored_format(self) -> Format:
        """The format that decides how a kernel multiplies it."""
        return self.stored_as or self.format

    @property
    def scaling(self) -> tuple[str, int] | None:
        """The scales' format and block length."""
        return None if self.scales is None else (format_of(self.scales.dtype).name, self.block)

    # Decoding.

    def elements(self) -> Floats:
        """The stored values as float64, without their scales."""
        return decode(self.values)

    def scale_values(self, block: int | None = None) -> Floats | None:
        """The scales as float64: one for each `block` steps, which must divide the operand's own."""
        if self.scales is None:
            return None
        scales = decode(self.scales)
        if block in (None, self.block):
            return scales
        return scales.repeat(self.block // block, axis=2)[..., : -(-self.values.shape[2] // block)]

    def dense(self, out: Floats | None = None) -> Floats:
        """The float64 values that are multiplied, scales applied."""
        values = decode(self.values, out)
        if self.scales is not None and is_on_device(values):
            values *= decode(self.scales).repeat(self.block, 2)[..., : values.shape[2]]
        elif self.scales is not None:
            _scale(values, decode(self.scales), self.block)
        return values

    # Other values in the same places.

    def rounded(self, format: Format, mode: Mode = "nearest") -> "Operand":
        """With each element converted to the format."""
        size = self.values.itemsize
        if size <= 2 and self.values.size > 256**size and self.format.bits == 8 * size:  # each code just once
            every = np.arange(256**size, dtype=f"u{size}").view(self.values.dtype)
            with np.errstate(invalid="ignore"):
                table = Operand(every[None, None]).rounded(format, mode).values[0, 0]
            return replace(self, values=table.take(self.values.view(f"u{size}")))
        return replace(self, values=round_to(self.elements(), format, mode).astype(format.dtype))

    def cast(self, format: Format) -> "Operand":
        """As `rounded` to nearest, for elements that float32 holds; but quick, and light on memory."""
        if format == self.format:
            return self
        values = without_repeats(self.values).astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            values = values.clip(format.lowest, format.largest) if format.saturates else values
            return replace(self, values=np.broadcast_to(values.astype(format.dtype), self.values.shape))

    def spread_scales(self) -> Array | None:
        """Each element's scale, in the type that scales are stored in."""
        return None if self.scales is None else self.scales.repeat(self.block, 2)[..., : self.values.shape[2]]

    def flushed(self) -> "Operand":
        """With zeros for its subnormal elements; the operand itself if it has none."""
        if self.format.kind != "float":
            return self
        # Bit patterns order as their magnitudes do, and are far quicker to compare than narrow floats.
        codes = self.values.view(f"u{self.values.itemsize}")
        magnitudes = codes & (2 ** (self.format.bits - 1) - 1)
        subnormal = (magnitudes > 0) & (magnitudes < 2**self.format.fraction_bits)
        if not subnormal.any():
            return self
        return replace(self, values=np.where(subnormal, 0, codes).view(self.values.dtype))

    # Rearranging.

    def part(self, batches: slice, rows: slice, steps: slice) -> "Operand":
        """A view. The steps along k start on a block boundary."""
        blocks = slice(steps.start // self.block, -(-steps.stop // self.block))
        scales = None if self.scales is None else self.scales[batches, rows, blocks]
        return replace(self, values=self.values[batches, rows, steps], scales=scales)

    def lines(self, batch: int, rows: slice | Array, steps: slice) -> "Operand":
        """As `part`, of one batch, whose rows may be listed."""
        own = self.part(slice(batch, batch + 1), slice(None), slice(*steps.indices(self.values.shape[2])))
        scales = None if own.scales is None else own.scales[:, rows]
        return replace(own, values=own.values[:, rows], scales=scales)

    def take(self, batches: Array, rows: Array) -> "Operand":
        """The listed rows, as one batch."""
        scales = None if self.scales is None else self.scales[batches, rows][None]
        return replace(self, values=self.values[batches, rows][None], scales=scales)

    def padded(self, tile: int) -> "Operand":
        """With zeros, to whole tiles along k."""
        if not (missing := -self.values.shape[2] % tile):
            return self
        zeros = np.zeros((*self.values.shape[:2], missing), self.values.dtype)
        values = np.concatenate([self.values, zeros], axis=2)
        blocks = np.arange(values.shape[2] // self.block)
        scales = None if self.scales is None else self.scales.take(blocks, 2, mode="clip")
        return replace(self, values=values, scales=scales)

    def reordered(self, tiles: Array, within: Array) -> "Operand":
        """One batch, with each row's tiles in the order `tiles`, and their steps in the order `within`."""

        def moved(array: Array) -> Array:
            rows = array.shape[1]
            return array.reshape(rows, tiles.shape[-1], -1)[np.arange(rows)[:, None], tiles]

        values = moved(self.values).take(within, axis=2).reshape(self.values.shape)
        scales = None if self.scales is None else moved(self.scales).reshape(self.scales.shape)
        return replace(self, values=values, scales=scales)


@compiled
def _scale(values: Floats, scales: Floats, block: int) -> None:
    batches, rows, k = values.shape
    for batch in range(batches):
        for row in range(rows):
            for index in range(scales.shape[2]):
                scale = scales[batch, row, index]
                for step in range(np.uint64(index * block), np.uint64(min(k, (index + 1) * block))):
                    values[batch, row, step] *= scale
