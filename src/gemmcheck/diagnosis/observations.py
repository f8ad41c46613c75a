"""What can be said of wrong elements just by looking at them."""

from collections.abc import Callable, Iterator

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.places import place_of
from gemmcheck.diagnosis.regions import Region
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.decoding import decode
from gemmcheck.limits.limits import chunks
from gemmcheck.operation.graph import Index
from gemmcheck.verdicts import Cause

_Test = Callable[[Floats, Floats], Array]
_FEWEST_ALIKE = 4  # elements with different references, for their one value to be no coincidence


def selected(failure: Failure, mask: Array, test: _Test) -> Array:
    """The marked elements whose value and reference pass a test."""
    chosen = np.zeros_like(mask)
    for index, passed in _tested(failure, mask, test):
        chosen[index] = passed
    return chosen


def has_any(failure: Failure, mask: Array, test: _Test) -> bool:
    """Whether any marked element's value and reference pass a test."""
    return any(passed.any() for _, passed in _tested(failure, mask, test))


def _tested(failure: Failure, mask: Array, test: _Test) -> Iterator[tuple[Index, Array]]:
    for index in chunks(failure.operation.shape):
        if mask[index].any():
            yield index, mask[index] & test(decode(failure.d[index]), failure.interval.centre[index])


def left_zero(failure: Failure, mask: Array, region: Region) -> bool:
    """Whether the wrong elements are zeros that fill their region, which no arithmetic would explain."""
    if only_value(failure, mask) != 0 or (region.count >= _FEWEST_ALIKE and _rectified(failure, mask)):
        return False
    return not failure.d[region.draw(256, np.random.default_rng(0))].astype(np.float64).any()


def _rectified(failure: Failure, mask: Array) -> bool:
    """Whether zeros stand for all of the negative results and for no others, as relu leaves them."""
    if has_any(failure, mask, lambda _, centre: centre > 0):
        return False
    return has_any(failure, ~mask, lambda d, _: d > 0) and not has_any(failure, ~mask, lambda d, _: d < 0)


def observed(failure: Failure, mask: Array, region: Region) -> Cause:
    """The cause of elements that no hypothesis reproduces."""
    place, value = place_of(region, failure), only_value(failure, mask)
    if value is not None and _is_prefill(failure, mask, region, value):
        verb = "was" if region.count == 1 else "were"
        return Cause("unwritten", f"{place} {verb} never written, or overwritten with {value + 0.0:g}")
    if not has_any(failure, mask, lambda d, _: np.isfinite(d)):
        what = "NaN or infinity" if value is None else "NaN" if np.isnan(value) else "infinity"
        return Cause("non_finite", f"{what} that the inputs don't account for, in {place}")
    if not has_any(failure, mask, lambda _, centre: np.isfinite(centre)):
        return Cause("non_finite", f"NaNs or infinities in the inputs did not reach the output, in {place}")
    if region.confined:
        return Cause("region", f"stale or corrupt values, confined to {place}")
    return Cause("unexplained", f"no known fault reproduces the errors in {place}")


def only_value(failure: Failure, mask: Array) -> float | None:
    """The value that all marked elements hold; None if they differ."""
    value = float(failure.d[np.unravel_index(mask.argmax(), mask.shape)])
    differs = (lambda d, _: ~np.isnan(d)) if np.isnan(value) else (lambda d, _: d != value)
    return None if has_any(failure, mask, differs) else value


def _is_prefill(failure: Failure, mask: Array, region: Region, value: float) -> bool:
    if not np.isfinite(value):  # a bad input spoils whole lines, or everything, but not a rectangle
        rectangles = all(min(len(block.rows), len(block.columns)) > 1 for block in region.blocks)
        return region.solid and region.confined and rectangles
    if value == 0:
        return True
    sample = Sample.at(failure, np.flatnonzero(mask)[:1024])
    distinct = len(np.unique(sample.correct)) >= _FEWEST_ALIKE
    return distinct and bool(np.ptp(sample.centre) > 2 * sample.radius.max())
