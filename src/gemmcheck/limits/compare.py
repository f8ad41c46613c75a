"""Every element of an output against its interval."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from gemmcheck.exact.blocks import Scratch, pieces
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.decoding import decode
from gemmcheck.formats.ulps import Grid, grid_of, ulp
from gemmcheck.jit import compiled, compiled_sums, in_threads
from gemmcheck.limits.limits import Interval
from gemmcheck.resident.formulas import bits_of, of_bits, on_arrays, pick
from gemmcheck.resident.places import at_once, beside, is_on_device, place_of
from gemmcheck.tiling import spans

_PIECE = 2**18  # elements, for one thread at a time
_RUN = 1024  # elements that stay in the first-level cache from one loop to the next


@dataclass(frozen=True)
class Comparison:
    """An element's excess is the distance from the reference to the values that round to that element."""

    ratios: Array  # excess over limit, float32 [batch, m, n]; above 1 is a mismatch
    mismatches: int
    overflowed: int  # not finite where a correct accumulator could overflow, and so not checkable
    error_over_limit: float
    rms_error_over_limit: float
    max_abs_diff: float
    mean_abs_diff: float
    cosine_sim: float


@dataclass(frozen=True)
class Sharpness:
    """What a comparison in one output format is able to notice."""

    detectable_abs: float  # a larger error in any one element is caught
    detectable_rel: float  # that threshold's root mean square, over the reference's
    nonzero: int  # elements whose reference is not zero
    zero_fails: int  # elements at which a zero is a mismatch
    saturated: int  # elements beyond the format's range, or NaN
    unit: float  # brings the reference to about 1, so that its squares neither overflow nor vanish


def compare(d: Array, interval: Interval, format: Format, unit: float = 1.0) -> Comparison:
    """`d` is real and [batch, m, n], with any strides."""
    (batch, m, n), grid = d.shape, grid_of(format)
    ratios, scratch = np.empty(d.shape, np.float32, like=place_of(interval.centre)), Scratch()

    def compare_piece(index: tuple[slice, slice]) -> tuple[float, ...]:
        own = beside(ratios, d[index])
        values = decode(own, None if is_on_device(own) else scratch.shaped(own.shape))
        centres, radii = interval.centre[index].reshape(-1), interval.radius[index].reshape(-1)
        may_overflow, out = interval.may_overflow[index].reshape(-1), ratios[index].reshape(-1)
        arrays = values.reshape(-1), centres, radii, may_overflow, out
        return _compare_on_device(arrays, grid, unit) if is_on_device(out) else _compare(*arrays, grid, unit)

    size = at_once(_PIECE)
    rows = spans(m, max(1, size // max(1, n))) if is_on_device(ratios) else pieces((1, m, n))
    indices = product(spans(batch, max(1, size // max(1, m * n))), rows)
    figures = np.array([(0.0,) * 9, *in_threads(compare_piece, list(indices))])
    worst, largest = figures[:, :2].max(axis=0).tolist()
    mismatches, overflowed, squares, total, dot, d_squares, r_squares = map(sum, figures[:, 2:].T.tolist())
    norms = math.sqrt(d_squares) * math.sqrt(r_squares)
    return Comparison(
        ratios=ratios,
        mismatches=int(mismatches),
        overflowed=int(overflowed),
        error_over_limit=worst,
        rms_error_over_limit=math.sqrt(squares / max(1, d.size)),
        max_abs_diff=largest,
        mean_abs_diff=total / max(1, d.size),
        cosine_sim=max(-1.0, min(1.0, dot / norms))
        if 0 < norms < math.inf
        else float(d_squares == r_squares),
    )


def sharpness_of(interval: Interval, format: Format) -> Sharpness:
    """What a comparison with these limits can notice in an output of this format."""
    centres, radii, grid = interval.centre.reshape(-1), interval.radius.reshape(-1), grid_of(format)
    parts = spans(centres.size, at_once(_PIECE))
    top_of, figures_of = (
        (_top_on_device, _sharpness_on_device) if is_on_device(centres) else (_top, _sharpness)
    )
    top = max(in_threads(lambda part: top_of(centres[part], grid), parts), default=0.0)
    unit = 1 / max(top, 2.0**-1000) if top else 1.0
    each = in_threads(lambda part: figures_of(centres[part], radii[part], grid, unit), parts)
    largest, *others = zip((0.0, 0.0, 0.0, 0, 0, 0), *each, strict=True)
    thresholds, squares, nonzero, zero_fails, saturated = map(sum, others)
    relative = math.sqrt(thresholds / squares) if squares else 0.0
    return Sharpness(max(largest), relative, nonzero, zero_fails, saturated, unit)


@compiled
def _finite_ratio(value: float, centre: float, radius: float, grid: Grid) -> float:
    """Free of branches, so that the loop around it vectorises."""
    inwards = ((value > 0) & (centre < value)) | ((value < 0) & (centre > value))
    # Below a power of two, values lie closer.
    reach = ulp(of_bits(bits_of(abs(value)) - inwards), grid) * pick(inwards, grid.inward, grid.outward)
    excess, half = abs(value - centre) - reach, value / ulp(value, grid) / 2
    # A tie rounds to the even side, or else to the side away from zero.
    # Stochastic rounding never moves a value of the format.
    other_side = np.floor(half) != half if grid.ties_to_even else np.logical_not(inwards) | (grid.inward == 1)
    loses_tie = (excess == radius) & (reach > 0) & other_side
    return pick((excess > 0) | loses_tie, pick(loses_tie, 2.0, excess / radius), 0.0)


@compiled
def _target(value: float, centre: float, grid: Grid, clamps: bool) -> float:
    """The reference; or the value, if that is an end of the range to which the reference is clamped."""
    clamped = ((centre >= value) & (value == grid.largest)) | ((centre <= value) & (value == grid.lowest))
    return pick(clamps & clamped, value, centre)


@compiled
def _settled(ratio: float) -> float:
    """A limit that is NaN passes nothing, and float32 must not round a mismatch to a pass."""
    ratio = pick(ratio == ratio, abs(ratio), math.inf)
    return pick((ratio > 1) & (ratio < 1.0000002), 1.0000002, ratio)


@compiled
def _infinite_ratio(value: float, centre: float, radius: float, grid: Grid) -> float:
    """For a value or a reference that is infinite or NaN."""
    lowest, largest = grid.lowest, grid.largest
    if math.isnan(centre):  # formats with no NaN give what they like
        return 0.0 if math.isnan(value) or grid.epsilon == 0 or largest < 32 else math.inf
    as_nan = math.isnan(value) and not grid.has_infinity
    if math.isinf(centre):
        clamped = grid.saturates and (math.isnan(value) or value == min(max(centre, lowest), largest))
        return 0.0 if value == centre or clamped or as_nan else math.inf
    size = abs(centre) if as_nan else math.copysign(1.0, value) * centre
    reaches = (math.isinf(value) or as_nan) and size + radius >= largest + ulp(largest, grid) * (
        1 - grid.inward
    )
    return 0.0 if reaches and not _clamps(grid) else math.inf


@compiled
def _clamps(grid: Grid) -> bool:
    """Whether a finite result beyond the range becomes the largest value, as it does when truncated."""
    return grid.saturates or grid.inward == 0


@compiled
def _compare(
    values: Floats,
    centres: Floats,
    radii: Floats,
    may_overflow: Array,
    ratios: Array,
    grid: Grid,
    unit: float,
) -> tuple[float, ...]:
    """Two maxima, then seven sums. Elements that are not finite are set to zero in `values`."""
    highest, clamps = grid.largest, _clamps(grid)
    worst = largest = mismatches = overflowed = squares = total = dot = d_squares = r_squares = 0.0
    targets, exact_ratios = np.empty(_RUN), np.empty(_RUN)
    for start in range(0, len(values), _RUN):
        count, unusual = min(_RUN, len(values) - start), 0
        for i in range(count):
            at = np.uint64(start + i)
            value, centre = values[at], centres[at]
            unusual += not (abs(value) < math.inf) & (abs(centre) < math.inf)
            targets[i] = _target(value, centre, grid, clamps)
            exact_ratios[i] = _finite_ratio(value, targets[i], radii[at], grid)
        for i in range(count if unusual else 0):
            value, centre = values[start + i], centres[start + i]
            if not (math.isfinite(value) and math.isfinite(centre)):
                ratio = _infinite_ratio(value, centre, radii[start + i], grid)
                if ratio and may_overflow[start + i] and not math.isfinite(value):
                    overflowed += abs(centre) <= highest
                    ratio = 0.0
                elif ratio:
                    largest = total = math.inf
                values[start + i], targets[i], exact_ratios[i] = 0.0, 0.0, ratio
        run = _totals(values[start:], targets, exact_ratios, ratios[start:], count, unit)
        worst, largest, mismatches = max(worst, run[0]), max(largest, run[1]), mismatches + run[2]
        squares, total, dot = squares + run[3], total + run[4], dot + run[5]
        d_squares, r_squares = d_squares + run[6], r_squares + run[7]
    return worst, largest, mismatches, overflowed, squares, total, dot, d_squares, r_squares


def _compare_on_device(arrays: tuple[Array, ...], grid: Grid, unit: float) -> tuple[float, ...]:
    """As `_compare`, to which the elements that are not finite are brought."""
    values, centres, radii, may_overflow, ratios = arrays
    places = np.flatnonzero(~(np.isfinite(values) & np.isfinite(centres)))
    unusual, own = np.zeros(9), np.empty(len(places), np.float32)
    if len(places):
        value, centre, radius, may = (x.take(places) for x in (values, centres, radii, may_overflow))
        unusual[:] = _compare(value, centre, radius, may, own, grid, unit)
        centres, radii = centres.copy(), radii.copy()
        values[places] = centres[places] = radii[places] = 0
    targets = on_arrays(_target)(values, centres, grid, True) if on_arrays(_clamps)(grid) else centres
    exact = on_arrays(_settled)(on_arrays(_finite_ratio)(values, targets, radii, grid))
    ratios[:] = exact
    if len(places):
        ratios[places] = own
    differences, values, targets = abs(values - targets), values * unit, targets * unit
    products = (np.vecdot(*x) for x in ((values, targets), (values, values), (targets, targets)))
    sums = np.count_nonzero(exact > 1), 0, np.vecdot(exact, exact), differences.sum(), *products
    return *np.maximum(unusual[:2], (exact.max(), differences.max())), *(unusual[2:] + np.array(sums))


@compiled_sums
def _totals(
    values: Floats, targets: Floats, exact_ratios: Floats, ratios: Array, count: int, unit: float
) -> tuple[float, ...]:
    """Maxima are taken on bit patterns, which order as their magnitudes do, so that they vectorise."""
    worst = largest = np.int64(0)
    mismatches = squares = total = dot = d_squares = r_squares = 0.0
    for i in range(count):
        ratio, difference = _settled(exact_ratios[i]), abs(values[i] - targets[i])
        ratios[i] = ratio
        mismatches += ratio > 1
        worst = max(worst, np.float64(ratio).view(np.int64))
        largest = max(largest, np.float64(difference).view(np.int64))
        value, target = _times(values[i], unit), _times(targets[i], unit)
        squares += ratio * ratio
        total += difference
        dot += value * target
        d_squares += value * value
        r_squares += target * target
    maxima = float(np.int64(worst).view(np.float64)), float(np.int64(largest).view(np.float64))
    return *maxima, mismatches, squares, total, dot, d_squares, r_squares


@compiled
def _times(value: float, unit: float) -> float:
    """A product that is not regrouped with others, which could overflow."""
    return value * unit


@compiled
def _top(centres: Floats, grid: Grid) -> float:
    """The largest magnitude within the format's range, taken on bit patterns so that it vectorises."""
    top = np.int64(0)
    for i in range(len(centres)):
        top = max(top, bits_of(pick(_is_in_range(centres[i], grid), abs(centres[i]), 0.0)))
    return of_bits(top)


def _top_on_device(centres: Floats, grid: Grid) -> float:
    return float(np.max(abs(centres), where=on_arrays(_is_in_range)(centres, grid), initial=0.0))


@compiled
def _is_in_range(centre: float, grid: Grid) -> bool:
    return (grid.lowest <= centre) & (centre <= grid.largest)


@compiled
def _noticed(centre: float, radius: float, grid: Grid, unit: float) -> tuple[Any, ...]:
    """An element's threshold, and its terms in the sums of `_sharpness`."""
    is_in_range = _is_in_range(centre, grid)
    threshold = pick(is_in_range, radius + ulp(centre, grid), 0.0)
    limit, size = threshold * unit, pick(is_in_range, centre * unit, 0.0)
    zero_fails = np.logical_not(abs(centre) - radius <= grid.smallest * grid.outward)
    return threshold, limit * limit, size * size, centre != 0, zero_fails, np.logical_not(is_in_range)


@compiled
def _sharpness(centres: Floats, radii: Floats, grid: Grid, unit: float) -> tuple[Any, ...]:
    largest = thresholds = squares = 0.0
    nonzero = zero_fails = saturated = 0
    for i in range(len(centres)):
        own = _noticed(centres[i], radii[i], grid, unit)
        largest, thresholds, squares = max(largest, own[0]), thresholds + own[1], squares + own[2]
        nonzero, zero_fails, saturated = nonzero + own[3], zero_fails + own[4], saturated + own[5]
    return largest, thresholds, squares, nonzero, zero_fails, saturated


def _sharpness_on_device(centres: Floats, radii: Floats, grid: Grid, unit: float) -> tuple[Any, ...]:
    thresholds, *terms = on_arrays(_noticed)(centres, radii, grid, unit)
    return float(thresholds.max()), *(x.sum().item() for x in terms)
