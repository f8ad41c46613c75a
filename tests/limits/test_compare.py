"""An element passes if it is the rounding of some value in its interval, here decided in fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.limits.compare import compare, sharpness_of
from gemmcheck.limits.limits import Interval

OUTPUTS = [row for row in FORMATS.values() if row.kind in ("float", "integer") and row.name != "tf32"]
every_output = pytest.mark.parametrize("format", OUTPUTS, ids=lambda format: format.name)
BF16, INF, NAN = FORMATS["bf16"], math.inf, math.nan


def ulp(value, format):
    exponent = max(math.frexp(abs(value))[1] - 1 if value else -9999, format.min_exponent)
    if abs(value) < Fraction(2) ** exponent and exponent > format.min_exponent:  # frexp's float rounded up
        exponent -= 1
    return Fraction(1) if format.kind == "integer" else Fraction(2) ** (exponent - format.fraction_bits)


def rounded(value, format):
    step = ulp(min(abs(value), Fraction(format.largest)), format)
    nearest = round(value / step) * step  # ties to even
    if format.lowest <= nearest <= format.largest:
        return nearest
    if format.saturates:
        return format.largest if nearest > 0 else format.lowest
    return INF if nearest > 0 else -INF


def compared(values, centres, radii, format, may_overflow=False):
    values, centres, radii, may_overflow = (
        np.array(array).reshape(1, 1, -1)
        for array in np.broadcast_arrays(values, centres, radii, may_overflow)
    )
    interval = Interval(centres.astype(float), radii.astype(float), may_overflow)
    return compare(values.astype(float).astype(format.dtype), interval, format)


def landmarks(format):
    """Zero, subnormals, both sides of powers of two, and the ends of the range."""
    anchors = 0, format.smallest, 2.0**format.min_exponent, 1, 2, 4, format.largest
    near = {Fraction(anchor) + ulp(anchor, format) * half / 2 for anchor in anchors for half in range(-4, 5)}
    values = {rounded(sign * value, format) for value in near for sign in (1, -1)}
    return sorted(Fraction(value) for value in values if abs(value) != INF)


def is_double(value):
    return abs(value) <= FORMATS["f64"].largest and Fraction(float(value)) == value


@every_output
def test_against_fractions(format):
    cases = []
    for value in landmarks(format):
        step = ulp(value, format)
        for eighths in (0, 1, 2, 3, 4, 5, 6, 8, 12, 16):
            for centre in value - step * eighths / 8, value + step * eighths / 8, -value - step * eighths / 8:
                for radius in 0, step / 8, step / 4, step / 2, step:
                    if is_double(centre) and is_double(radius):
                        passes = rounded(centre - radius, format) <= value <= rounded(centre + radius, format)
                        cases.append((float(value), float(centre), float(radius), passes))
    values, centres, radii, passes = map(np.array, zip(*cases, strict=True))
    comparison = compared(values, centres, radii, format)
    wrong = (comparison.ratios.ravel() <= 1) != passes
    assert not wrong.any(), np.transpose([values, centres, radii])[wrong][:5]
    assert 0 < comparison.mismatches == np.count_nonzero(~passes) < len(cases)


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("sign", [1, -1])
def test_overflow_begins_half_an_ulp_past_the_largest_value(name, sign):
    format = FORMATS[name]
    step = float(ulp(format.largest, format))
    centres, radii = format.largest + step * np.array([0.25, 0.5, 0.25, 9]), step * np.array([0, 0, 0.25, 0])
    assert (compared(sign * INF, sign * centres, radii, format).ratios <= 1).tolist() == [[[0, 1, 1, 1]]]
    assert (compared(sign * format.largest, sign * centres, radii, format).ratios <= 1).tolist() == [
        [[1, 0, 1, 0]]
    ]
    assert compared(-sign * INF, sign * centres, radii, format).mismatches == 4


@every_output
def test_non_finite_values(format):
    def passes(value, centre):
        return compared(value, centre, 1, format).mismatches == 0

    with np.errstate(invalid="ignore"):
        has_infinity, has_nan = (
            not np.isfinite(np.array(x).astype(format.dtype).astype(float)) for x in (INF, NAN)
        )
    assert passes(format.largest, INF) == passes(format.lowest, -INF) == format.saturates
    assert not passes(format.lowest, INF)
    assert not passes(1, INF)
    assert passes(1, NAN) != has_nan
    if has_nan:
        assert passes(NAN, NAN)
        assert not passes(NAN, 1)
        assert passes(NAN, INF) == format.saturates
    if has_infinity and not format.saturates:
        assert passes(INF, INF)
        assert not any([passes(INF, -INF), passes(INF, NAN), passes(INF, 1)])


def test_an_accumulator_that_may_overflow_is_counted_apart():
    comparison = compared([INF, NAN, INF, 9], 1, 0, BF16, may_overflow=[True, True, False, True])
    assert (comparison.overflowed, comparison.mismatches, comparison.max_abs_diff) == (2, 2, INF)


def test_no_mismatch_hides_in_float32_or_behind_a_limit_that_is_nan():
    comparison = compared(1, 1.5 + 2.0**-8, [0.5 - 2.0**-40, NAN], BF16)
    assert comparison.mismatches == 2
    assert np.all(comparison.ratios > 1)


@pytest.mark.parametrize("shape", [(1, 700, 900), (5, 300, 300), (40, 3, 5), (1, 0, 4), (0, 2, 2)])
def test_figures_of_a_strided_output_on_any_threads(shape, monkeypatch):
    rng = np.random.default_rng(0)
    centres, radii = rng.uniform(1.1, 1.9, shape), rng.uniform(1e-3, 2e-2, shape)
    d = np.asfortranarray((centres + rng.uniform(-0.02, 0.02, shape)).astype(BF16.dtype))
    interval = Interval(centres, radii, np.zeros(shape, bool))
    comparison, values = compare(d, interval, BF16), d.astype(float)
    errors = abs(values - centres)
    ratios = np.maximum(errors - 2.0**-8, 0) / radii
    np.testing.assert_allclose(comparison.ratios, ratios, rtol=1e-6)
    assert comparison.mismatches == np.count_nonzero(ratios > 1)
    assert (comparison.error_over_limit, comparison.max_abs_diff) == (
        ratios.max(initial=0),
        errors.max(initial=0),
    )
    if d.size:
        assert comparison.mean_abs_diff == pytest.approx(errors.mean(), rel=1e-12)
        assert comparison.rms_error_over_limit == pytest.approx(np.sqrt(np.square(ratios).mean()), rel=1e-12)
        cosine = np.vdot(values, centres) / np.linalg.norm(values) / np.linalg.norm(centres)
        assert comparison.cosine_sim == pytest.approx(cosine, rel=1e-12)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert repr(compare(d, interval, BF16)) == repr(comparison)


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_the_cosine_survives_any_magnitude(size):
    centres, format = np.array([[[3.0, 4.0] * 20]]) * size, FORMATS["f64"]
    interval = Interval(centres, centres * 0, np.zeros(centres.shape, bool))
    comparison = compare(centres[..., ::-1], interval, format, sharpness_of(interval, format).unit)
    assert comparison.cosine_sim == pytest.approx(24 / 25)


def test_sharpness():
    centres, radii = np.array([[[[0, 2.0**-11, 3, 500, NAN]]], [[[0, 0, 0.5, 0, 0]]]])
    sharpness = sharpness_of(Interval(centres, radii, np.zeros(centres.shape, bool)), FORMATS["e4m3"])
    assert (sharpness.nonzero, sharpness.zero_fails, sharpness.saturated) == (4, 3, 2)
    assert sharpness.detectable_abs == 0.5 + 0.25
