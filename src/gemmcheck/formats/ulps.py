"""One value's ulp and rounding, for compiled loops. `rounding.py` does the same for whole arrays."""

from typing import NamedTuple

import numpy as np

from gemmcheck.formats.catalog import Format
from gemmcheck.jit import compiled
from gemmcheck.resident.formulas import bits_of, of_bits

_EXPONENT = np.int64(0x7FF << 52)


class Grid(NamedTuple):
    """What compiled code needs to know of a format."""

    epsilon: float
    smallest: float
    lowest: float
    largest: float
    saturates: bool
    has_infinity: bool
    outward: float  # the share of the gap beyond a value that rounds to it
    inward: float  # the same, of the gap toward zero
    ties_to_even: bool


def grid_of(format: Format) -> Grid:
    values = format.epsilon, format.smallest, format.lowest, format.largest
    shares = {"toward_zero": (1.0, 0.0), "stochastic": (1.0, 1.0)}.get(format.rounding, (0.5, 0.5))
    return Grid(*values, format.saturates, format.has_infinity, *shares, format.rounding == "nearest")


@compiled
def ulp(value: float, grid: Grid) -> float:
    """The gap from this magnitude to the next larger value, were the format's exponent unbounded."""
    binade = of_bits(bits_of(value) & _EXPONENT)
    return max(binade * grid.epsilon, grid.smallest)


@compiled
def rounded(value: float, grid: Grid, truncates: bool) -> float:
    """The nearest value of the format, or the next toward zero. Beyond its range, a limit or an infinity."""
    gap = ulp(min(abs(value), grid.largest), grid)
    result: float = (np.trunc(value / gap) if truncates else np.rint(value / gap)) * gap
    below, above = (grid.lowest, grid.largest) if grid.saturates else (-np.inf, np.inf)
    return above if result > grid.largest else below if result < grid.lowest else result
