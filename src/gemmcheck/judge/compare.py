"""Every element of an output against its interval."""

import math
from dataclasses import dataclass

import numpy as np

from gemmcheck.exact.blocks import Scratch
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.decoding import decode
from gemmcheck.jit import compiled
from gemmcheck.judge.limits import Interval, chunks

_EXPONENT = np.int64(0x7FF << 52)
_Traits = tuple[float, float, float, float, bool]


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
    ratios = np.zeros(d.shape, np.float32)
    totals, scratch = np.zeros(9), Scratch()
    for index in chunks(ratios.shape):
        part = d[index]
        values = decode(part, scratch.shaped(part.shape))
        arrays = (
            values,
            interval.centre[index],
            interval.radius[index],
            interval.may_overflow[index],
            ratios[index],
        )
        _compare(*(array.reshape(-1) for array in arrays), _traits(format), unit, totals)
    mismatches, overflowed, worst, squares, largest, total, dot, d_squares, r_squares = totals.tolist()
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
    return Sharpness(*_sharpness(interval.centre.reshape(-1), interval.radius.reshape(-1), _traits(format)))


def _traits(format: Format) -> _Traits:
    relative = 0.0 if format.kind == "integer" else 2.0**-format.fraction_bits
    return relative, format.smallest, format.lowest, format.largest, format.saturates


@compiled
def _gap(magnitude_bits: np.int64, traits: _Traits) -> float:
    """One ulp of the format, at the float64 magnitude with these bits."""
    return max(float(np.int64(magnitude_bits & _EXPONENT).view(np.float64)) * traits[0], traits[1])


@compiled
def _finite_ratio(value: float, centre: float, radius: float, traits: _Traits) -> float:
    bits = np.float64(abs(value)).view(np.int64)
    gap = _gap(bits - (abs(centre) < abs(value)), traits)  # below a power of two, values lie closer
    excess = abs(value - centre) - gap / 2
    if excess < 0:
        return 0.0
    if excess == radius and value / _gap(bits, traits) % 2 == 1:  # a tie, which rounds to the even side
        return 2.0
    return excess / radius if excess > 0 else 0.0


@compiled
def _infinite_ratio(value: float, centre: float, radius: float, traits: _Traits) -> float:
    """For a value or a reference that is infinite or NaN."""
    _, _, lowest, largest, saturates = traits
    if math.isnan(centre):  # formats with no NaN give what they like
        return 0.0 if math.isnan(value) or traits[0] == 0 or largest < 32 else math.inf
    if math.isinf(centre):
        clamped = saturates and (math.isnan(value) or value == min(max(centre, lowest), largest))
        return 0.0 if value == centre or clamped else math.inf
    threshold = largest + _gap(np.float64(largest).view(np.int64), traits) / 2
    reaches = math.isinf(value) and math.copysign(1.0, value) * centre + radius >= threshold
    return 0.0 if reaches and not saturates else math.inf


@compiled
def _compare(
    values: Floats,
    centres: Floats,
    radii: Floats,
    may_overflow: Array,
    ratios: Array,
    traits: _Traits,
    unit: float,
    totals: Floats,
) -> None:
    _, _, lowest, highest, saturates = traits
    mismatches, overflowed, worst, squares, largest, total, dot, d_squares, r_squares = totals
    for i in range(len(values)):
        value, centre = values[i], centres[i]
        if math.isfinite(value) and math.isfinite(centre):
            if saturates and (centre >= value == highest or centre <= value == lowest):
                centre = value
            ratio = _finite_ratio(value, centre, radii[i], traits)
            largest = max(largest, abs(value - centre))
            total += abs(value - centre)
            dot += (value * unit) * (centre * unit)
            d_squares += (value * unit) * (value * unit)
            r_squares += (centre * unit) * (centre * unit)
        else:
            ratio = _infinite_ratio(value, centre, radii[i], traits)
            if ratio and may_overflow[i] and not math.isfinite(value):
                overflowed += abs(centre) <= highest
                ratio = 0.0
            elif ratio:
                largest = total = math.inf
        if not ratio <= 1:  # a limit that is NaN passes nothing
            mismatches += 1
            ratio = max(ratio, 1.0000002) if ratio > 1 else math.inf  # float32 must not round it to a pass
        if ratio:
            ratios[i] = ratio
            worst = max(worst, ratio)
            squares += ratio * ratio
    totals[:] = mismatches, overflowed, worst, squares, largest, total, dot, d_squares, r_squares


@compiled
def _sharpness(centres: Floats, radii: Floats, traits: _Traits) -> tuple[float, float, int, int, int, float]:
    _, _, lowest, highest, _ = traits
    top = 0.0
    for centre in centres:
        if lowest <= centre <= highest:
            top = max(top, abs(centre))
    unit = 1 / max(top, 2.0**-1000) if top else 1.0
    largest = thresholds = squares = 0.0
    nonzero = zero_fails = saturated = 0
    for i in range(len(centres)):
        centre, radius = centres[i], radii[i]
        nonzero += centre != 0
        zero_fails += not abs(centre) - radius <= traits[1] / 2
        if lowest <= centre <= highest:
            threshold = radius + _gap(np.float64(abs(centre)).view(np.int64), traits)
            largest = max(largest, threshold)
            thresholds += (threshold * unit) * (threshold * unit)
            squares += (centre * unit) * (centre * unit)
        else:
            saturated += 1
    return largest, math.sqrt(thresholds / squares) if squares else 0.0, nonzero, zero_fails, saturated, unit
