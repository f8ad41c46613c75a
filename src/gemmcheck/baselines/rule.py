"""The arithmetic of drift: a baseline's level, and the bound that it puts on a run."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gemmcheck.runs.rows import Row

# Another order of summation may double the accumulator's error, as going from split-k 4 to 1 does.
REORDERING = 2.0
# The margin for chance on a large output. It widens as the error gathers in fewer elements.
LEAST_MARGIN = 1.2
# A metric that rests on n elements scatters by about 0.5 / sqrt(n) between runs. This covers four times that.
SCATTER = 2.0
# With fewer, one element that happens to be misrounded can multiply the metric by any factor.
FEWEST_ELEMENTS = 9
# So many good runs in a row make a stretch, which may lower the level.
STRETCH = 14


@dataclass(frozen=True)
class Watched:
    """A metric that drift is judged on: the `power`-mean over elements of which `peak` is the maximum."""

    metric: str
    peak: str
    power: int
    allowance: float  # what REORDERING can multiply it by
    uses_limit: bool

    @property
    def level(self) -> str:
        return f"{self.metric}_level"

    @property
    def bound(self) -> str:
        return f"{self.metric}_bound"


WATCHED = (
    # Follows the accumulator in an f32 output, and the final rounding in a narrower one.
    Watched("mean_abs_diff", "max_abs_diff", 1, REORDERING, uses_limit=False),
    # Sees the accumulator through a narrow output. Twice the error misrounds twice as many elements,
    # each by twice as much, hence the power 1.5.
    Watched("rms_error_over_limit", "error_over_limit", 2, REORDERING**1.5, uses_limit=True),
)


def levels(watched: Watched, values: NDArray[np.float64], starts: NDArray[np.intp]) -> NDArray[np.float64]:
    """Each baseline's level, from all their values in time order, each baseline's beginning at its start.

    A level begins as the first run's value and can only fall. Each stretch offers a new one: its median,
    raised as far as its maximum if that is needed to keep the worst good run so far within the allowance.
    """
    result = np.empty(len(starts))
    for index, series in enumerate(np.split(values, starts)[1:]):
        series = series[np.isfinite(series)]
        stretches = np.sort(series[: len(series) // STRETCH * STRETCH].reshape(-1, STRETCH))
        worst = stretches[:, -1]
        needed = np.maximum.accumulate(worst) / watched.allowance
        offers = np.minimum(np.maximum(stretches[:, STRETCH // 2], needed), worst)
        result[index] = offers.min(initial=series[0]) if len(series) else np.nan
    return result


def bound(watched: Watched, level: float | None, row: Row) -> float | None:
    """The most that this row's metric may be; None if its error lies in too few elements to tell."""
    value, peak, elements = getattr(row, watched.metric), getattr(row, watched.peak), row.elements
    if level is None or not (value and peak and elements):
        return None
    # How many elements as bad as the worst would add up to the same total.
    effective_count = elements * (value / peak) ** watched.power
    if not effective_count >= FEWEST_ELEMENTS:
        return None
    margin = 1 / (1 - SCATTER / math.sqrt(effective_count))
    return level * watched.allowance * max(margin, LEAST_MARGIN)
