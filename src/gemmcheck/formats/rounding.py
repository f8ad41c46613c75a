"""Rounding float64 values to a format, in one step."""

import numpy as np

from gemmcheck.formats.catalog import Array, Floats, Format, Mode
from gemmcheck.resident.places import array_of
from gemmcheck.tiling import spans

_EXPONENT = np.int64(0x7FF << 52)
_CHUNK = 2**15  # values, since rounding takes several float64 temporaries of each


def _doubles(values: Array) -> Floats:
    return array_of(values).astype(np.float64, copy=False)


def spacing(values: Floats, format: Format) -> Floats:
    """The gap from each magnitude to the format's next larger value: one ulp."""
    binade = (_doubles(values).view(np.int64) & _EXPONENT).view(np.float64)
    binade = np.where(binade < np.inf, binade, 0.5)  # any finite gap leaves an infinity or a NaN as it is
    least = format.smallest_normal
    gap: Floats = binade.clip(least, least if format.kind == "integer" else None) * 2.0**-format.fraction_bits
    return gap


def round_to(
    values: Array, format: Format, mode: Mode | None = None, rng: np.random.Generator | None = None
) -> Floats:
    """The rounded values, still as float64. NumPy's own casts round twice on the way to a narrow type.

    Stochastic rounding draws from `rng`. Without one it gives its likeliest result, the nearest value.
    """
    values, mode = _doubles(values), mode or format.rounding
    gap = spacing(values, format)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = values / gap
        if mode == "toward_zero":
            rounded = np.trunc(steps) * gap
        elif mode == "away":
            rounded = np.trunc(steps + np.copysign(0.5, steps)) * gap
        elif mode == "nearest" or rng is None:
            rounded = np.rint(steps) * gap
        else:
            fractions, whole = np.modf(np.abs(steps))
            rounded = np.copysign(whole + (rng.random(steps.shape) < fractions), steps) * gap
    if format.saturates:
        return array_of(np.clip(rounded, format.lowest, format.largest))
    spoilt = np.inf if format.has_infinity else np.nan
    overflow = np.where(np.isinf(values) | (mode != "toward_zero"), spoilt, format.largest)
    return np.where(np.abs(rounded) > format.largest, np.copysign(overflow, values), rounded)


def rounded_range(low: Array, high: Array, format: Format) -> tuple[Floats, Floats]:
    """The least and the greatest value that the format's rounding can make of one from `low` to `high`."""
    if format.rounding == "stochastic":
        low, high = _floor(low, format), -_floor(-high, format)
    return round_to(low, format), round_to(high, format)


def _floor(values: Array, format: Format) -> Floats:
    gap = spacing(values, format)
    with np.errstate(over="ignore", invalid="ignore"):
        return array_of(np.floor(values / gap) * gap)


def encode(values: Array, format: Format, rng: np.random.Generator | None = None) -> Array:
    """Real values rounded to the format, in its own dtype. Pairs become complex numbers."""
    real = format.component
    encoded = np.empty(np.shape(values), real.dtype)
    source, target = np.ravel(values), encoded.reshape(-1)
    with np.errstate(invalid="ignore"):  # NaN has no code in some formats
        for part in spans(source.size, _CHUNK):
            target[part] = round_to(source[part], real, format.rounding, rng).astype(real.dtype)
    return encoded.view(format.dtype)
