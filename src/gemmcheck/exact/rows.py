"""What the limits and the proof of exactness need to know about each row of an operand."""

from dataclasses import dataclass, replace

import numpy as np

from gemmcheck.exact.doubles import Rescaled
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.jit import compiled, compiled_sums
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.formulas import bits_of, of_bits, on_arrays, pick

_MANTISSA = np.int64(2**52 - 1)
_SQUARES, _FOURTHS, _LARGEST, _GRID = range(4)
_NORM_ERROR = 2.0**-26  # relative, at the largest k


@dataclass(frozen=True)
class RowSizes:
    """Sums over k, as [batch, rows, 4].

    Magnitudes are nominal: a subnormal counts as the smallest normal value, as it does when a matrix
    unit aligns products.
    """

    table: Floats

    @classmethod
    def empty(cls, batch: int, rows: int) -> "RowSizes":
        table = np.zeros((batch, rows, 4))
        table[..., _GRID] = np.inf
        return cls(table)

    def of(self, rows: slice) -> "RowSizes":
        return RowSizes(self.table[:, rows])

    @property
    def norm2(self) -> Floats:
        return np.asarray(np.sqrt(self.table[..., _SQUARES]))

    @property
    def norm4(self) -> Floats:
        return np.asarray(np.sqrt(np.sqrt(self.table[..., _FOURTHS])))

    @property
    def largest(self) -> Floats:
        return self.table[..., _LARGEST].copy()

    @property
    def grid(self) -> Floats:
        """The largest power of two that divides every element; infinite for all zeros; 0 if not known."""
        return self.table[..., _GRID].copy()

    @property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.table[..., _LARGEST]))

    @property
    def unit(self) -> Floats:
        """The grid, but 1 for a row of zeros."""
        return np.where(self.table[..., _GRID] < np.inf, self.table[..., _GRID], 1.0)

    def widest(self) -> float:
        """The largest element, in units of its row. Infinite or NaN if any element is."""
        return float(np.max(self.table[..., _LARGEST] / self.unit, initial=0.0))

    def kurtosis(self, k: int) -> float:
        """Of the row with the heaviest tails: 1.8 for uniform values, 3 for normal, k for a lone spike."""
        ratios = k * self.table[..., _FOURTHS] / self.table[..., _SQUARES] ** 2
        return float(np.max(ratios, where=np.isfinite(ratios), initial=0.0))


def sums_are_exact(a: RowSizes, b: RowSizes) -> bool:
    """Whether every finite partial sum fits float64, in any order. None exceeds the product of two norms."""
    a_span, b_span = (np.max(side.norm2 / side.unit, 1, where=side.finite, initial=0.0) for side in (a, b))
    return bool(np.all(a_span * b_span < 2.0**53 * (1 - _NORM_ERROR)))


def smallest_nominal(format: Format) -> float:
    """float32 and float64 are multiplied by IEEE units, which take subnormals at their true size."""
    return format.smallest_normal if format.kind == "float" and format.bits < 32 else 0.0


def _stored(operand: Operand) -> Operand:
    return Operand(operand.dense()) if isinstance(operand, Rescaled) else operand


def nominal_squares(operand: Operand) -> Floats:
    """The squares of its values, with subnormals counted as the smallest normal value."""
    operand = _stored(operand)
    sizes = np.abs(operand.elements())
    np.maximum(sizes, smallest_nominal(operand.format), out=sizes, where=sizes > 0)
    return np.square(replace(operand, values=sizes).dense())


def load(operand: Operand, values: Floats, sizes: RowSizes | None, with_grid: bool = True) -> None:
    """Writes an operand's values, scales applied, and adds them to the sizes of their rows.

    The grid costs the most, and is of use only while sums may be exact. Without it, it is recorded as 0.
    """
    operand = _stored(operand)
    operand.dense(values)
    if sizes:
        if not with_grid:
            sizes.table[..., _GRID] = 0
        scales = np.empty((0, 0, 0)) if (stored := operand.scale_values()) is None else stored
        floor, finest = smallest_nominal(operand.format), 0.0 if scales.size else operand.format.smallest
        _measure(values, scales, operand.block, floor, finest, sizes.table)


def measure_on_device(operand: Operand, sizes: RowSizes) -> None:
    """Adds the values of an operand that is on a device to the sizes of their rows, which are on the host."""
    operand = _stored(operand)
    size = np.abs(operand.dense())
    grid = on_arrays(_last_bit)(size).min(axis=2)
    if floor := smallest_nominal(operand.format):
        scales = operand.spread_scales()
        least = floor if scales is None else floor * np.abs(scales.astype(np.float64))
        size = np.where(size > 0, np.maximum(size, least), size)
    squares = size * size
    columns = squares.sum(axis=2), np.vecdot(squares, squares), size.max(axis=2), grid
    found, table = np.asarray(np.concatenate([x[..., None] for x in columns], 2)), sizes.table
    for column, join in ((_SQUARES, np.add), (_FOURTHS, np.add), (_LARGEST, np.maximum), (_GRID, np.minimum)):
        table[..., column] = join(table[..., column], found[..., column])


@compiled
def _last_bit(size: float) -> float:
    """The largest power of two that divides it; infinite for 0."""
    bits = bits_of(size)
    rest = (bits & (bits - 1)) * (bits & _MANTISSA != 0)
    return pick(size > 0, size - of_bits(rest), np.inf)


@compiled_sums
def _measure(values: Floats, scales: Floats, block: int, floor: float, finest: float, table: Floats) -> None:
    """Extremes are taken on bit patterns, which order as their magnitudes do, so that they vectorise.

    A row's grid is left alone once it is the `finest` that there can be.
    """
    batches, rows, k = values.shape
    floors = np.full(k, floor)
    for batch in range(batches):
        for row in range(rows):
            for index in range(scales.shape[2]):
                least = floor * abs(scales[batch, row, index])
                for step in range(np.uint64(index * block), np.uint64(min(k, (index + 1) * block))):
                    floors[step] = least
            line, sizes = values[batch, row], table[batch, row]
            squares = fourths = 0.0
            largest = np.float64(sizes[_LARGEST]).view(np.int64)
            grid = np.float64(sizes[_GRID]).view(np.int64)
            for step in range(k):
                size = abs(line[step])
                least = floors[step] if size != 0 else 0.0
                nominal = least if least > size else size
                squares += nominal * nominal
                fourths += (nominal * nominal) * (nominal * nominal)
                largest = max(largest, np.float64(nominal).view(np.int64))
            for step in range(k if sizes[_GRID] > finest else 0):
                grid = min(grid, bits_of(_last_bit(abs(line[step]))))
            sizes[_SQUARES] += squares
            sizes[_FOURTHS] += fourths
            sizes[_LARGEST] = np.int64(largest).view(np.float64)
            sizes[_GRID] = np.int64(grid).view(np.float64)
