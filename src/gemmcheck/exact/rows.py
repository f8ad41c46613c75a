"""What the limits and the proof of exactness need to know about each row of an operand."""

from dataclasses import dataclass, replace

import numpy as np

from gemmcheck.exact.blocks import Scratch
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.decoding import decode
from gemmcheck.jit import compiled_sums
from gemmcheck.problems.operand import Operand

_MANTISSA = np.int64(2**52 - 1)
_INFINITY = np.int64(0x7FF << 52)
_SQUARES, _FOURTHS, _LARGEST, _GRID = range(4)


@dataclass(frozen=True)
class RowSizes:
    """Sums over k, as [4, batch, rows].

    Magnitudes are nominal: a subnormal counts as the smallest normal value, as it does when a matrix
    unit aligns products.
    """

    table: Floats

    @classmethod
    def empty(cls, batch: int, rows: int) -> "RowSizes":
        table = np.zeros((4, batch, rows))
        table[_GRID] = np.inf
        return cls(table)

    @property
    def norm2(self) -> Floats:
        return np.asarray(np.sqrt(self.table[_SQUARES]))

    @property
    def norm4(self) -> Floats:
        return np.asarray(np.sqrt(np.sqrt(self.table[_FOURTHS])))

    @property
    def largest(self) -> Floats:
        return np.asarray(self.table[_LARGEST])

    @property
    def grid(self) -> Floats:
        """The largest power of two that divides every element; infinite for a row of zeros."""
        return np.asarray(self.table[_GRID])

    def kurtosis(self, k: int) -> float:
        """Of the row with the heaviest tails: 1.8 for uniform values, 3 for normal, k for a lone spike."""
        with np.errstate(all="ignore"):
            ratios = k * self.table[_FOURTHS] / self.table[_SQUARES] ** 2
        return float(np.max(ratios, where=np.isfinite(ratios), initial=0.0))

    def span(self) -> float:
        """The largest 2-norm, in steps of its row's grid. The product of two bounds every partial sum."""
        with np.errstate(all="ignore"):
            steps = self.norm2 / self.grid
        return float(np.max(steps, where=np.isfinite(self.largest), initial=0.0))


def _smallest_nominal(format: Format) -> float:
    """float32 and float64 are multiplied by IEEE units, which take subnormals at their true size."""
    return 2.0**format.min_exponent if format.kind == "float" and format.bits < 32 else 0.0


def nominal_squares(operand: Operand) -> Floats:
    sizes = np.abs(decode(operand.values))
    np.maximum(sizes, _smallest_nominal(operand.format), out=sizes, where=sizes > 0)
    return np.square(replace(operand, values=sizes).dense())


def load(operand: Operand, scratch: Scratch, table: Floats | None) -> Floats:
    """An operand's values, scales applied. Its rows are added to their part of a RowSizes table."""
    values = decode(operand.values, scratch.shaped(operand.values.shape))
    batch, rows, k = values.shape
    scaled = operand.scales is not None
    scales = operand.scale_values().reshape(batch * rows, -1) if scaled else np.ones((batch * rows, 1))
    sizes = np.empty((4, batch, rows))
    block, floor = operand.block if scaled else k, _smallest_nominal(operand.format)
    _scale_and_measure(values.reshape(-1, k), scales, block, floor, sizes.reshape(4, -1))
    if table is not None:
        table[:_LARGEST] += sizes[:_LARGEST]
        np.maximum(table[_LARGEST], sizes[_LARGEST], out=table[_LARGEST])
        np.minimum(table[_GRID], sizes[_GRID], out=table[_GRID])
    return values


@compiled_sums
def _scale_and_measure(values: Floats, scales: Floats, block: int, floor: float, sizes: Floats) -> None:
    """Extremes are taken on bit patterns, which order as their magnitudes do, so that they vectorise."""
    rows, k = values.shape
    spread = np.ones(k)
    extremes: Array = sizes.view(np.int64)
    for row in range(rows):
        if block < k or scales[row, 0] != spread[0]:
            for index in range(scales.shape[1]):
                spread[index * block : (index + 1) * block] = scales[row, index]
        line = values[row]
        squares = fourths = 0.0
        largest, grid = np.int64(0), _INFINITY
        for step in range(k):
            stored = abs(line[step])
            line[step] *= spread[step]
            size = abs(line[step])
            nominal = floor * abs(spread[step]) if 0 < stored < floor else size
            squares += nominal * nominal
            fourths += (nominal * nominal) * (nominal * nominal)
            largest = max(largest, np.float64(nominal).view(np.int64))
            bits = np.float64(size).view(np.int64)
            rest = bits & (bits - 1) if bits & _MANTISSA else np.int64(0)
            last_bit = np.float64(size - np.int64(rest).view(np.float64)).view(np.int64)
            grid = min(grid, last_bit if last_bit > 0 else _INFINITY)
        sizes[_SQUARES, row], sizes[_FOURTHS, row] = squares, fourths
        extremes[_LARGEST, row], extremes[_GRID, row] = largest, grid
