"""The compiled loops, against NumPy's casts and sums and the exact path's comparison."""

from fractions import Fraction

import numpy as np
import pytest

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode, round_to, spacing
from gemmcheck.limits.compare import compare
from gemmcheck.limits.limits import Interval
from gemmcheck.screen import arrays, loops

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT,
    "padded": lambda x: x[:, 1:, 2:],
    "strided": lambda x: x[:, :, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1, :1], x.shape),
    "one row": lambda x: x[:, :1],
    "one column": lambda x: x[:, :, :1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout):
    rng = np.random.default_rng(0)
    for name in ("bf16", "f16", "e4m3", "e2m1", "i8"):
        stored = LAYOUTS[layout](encode(rng.normal(size=(2, 19, 70)) * 3, FORMATS[name]))
        for out in (np.empty(stored.shape, "f"), np.empty(stored.mT.shape, "f").mT):
            loops.widen(stored, out)
            assert np.array_equal(out, stored.astype("f"))
    x = LAYOUTS[layout](rng.standard_normal((2, 19, 70), "f"))
    pair, wide = rng.normal(size=(2, x.shape[2], 2)), x.astype(float)
    np.testing.assert_allclose(loops.times(x, pair), wide @ pair, 0, 1e-12)
    np.testing.assert_allclose(loops.moments(x), np.stack([(wide**2).sum(2), (wide**4).sum(2)], 2), 1e-5)


def grid_of(value):
    numerator, denominator = Fraction(float(value)).as_integer_ratio()
    return (numerator & -numerator) / denominator if value else np.inf


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rows_grid_is_the_finest_of_its_elements(layout):
    rng = np.random.default_rng(0)
    x = np.ldexp(rng.integers(-9, 10, (2, 19, 40)), rng.integers(-149, 100, (2, 19, 40))).astype("f")
    x[0, 3] = x[0, :, 2] = 0
    expected = np.vectorize(grid_of)(x := LAYOUTS[layout](x)).min(2)
    assert np.array_equal(loops.grids(x), expected)
    assert np.array_equal(arrays.grids(x.astype("d")), expected)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_a_finite_rounding_is_alike(layout, dtype):
    rng, format = np.random.default_rng(0), FORMATS["bf16"]
    values = (rng.integers(256, 2048, (2, 19, 70)) / -64).astype(dtype)  # with many ties
    found = round_to(values + rng.choice([0, 0, 1 / 64, -1 / 64], values.shape), format).astype("f")
    found[:, 0, :2] = values[:, 0, :2] = np.inf, np.nan
    found, values = LAYOUTS[layout](found), LAYOUTS[layout](values)
    expected = (found != round_to(values, format)) | ~np.isfinite(found)
    assert np.array_equal(loops.unlike(found, values, format.fraction_bits), expected)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("name", ["bf16", "f16", "e5m2", "f32"])
def test_each_ratio_is_the_exact_comparisons(name, dtype):
    """Around powers of two, ties and the subnormals, where an ulp changes."""
    format, rng, one = FORMATS[name], np.random.default_rng(0), np.ones((1, 1))
    for _ in range(300):
        near = rng.choice([-1.5, -1, 1, 1.5]) * rng.choice([1.0, 64.0, max(2.0**-90, format.smallest_normal)])
        gap = spacing(np.array(near), format)
        sums = np.full((1, 1, 1), near + gap * rng.integers(-12, 13) / 4).astype(dtype)
        found = round_to(np.full((1, 1, 1), near + gap * rng.integers(-4, 5) / 2), format).astype("f")
        radius = np.abs(sums, dtype=float) * 2.0**-12
        exact = compare(found, Interval(sums.astype(float), radius, np.zeros((1, 1, 1), bool)), format)
        differing, worst, _ = loops.tally(found, sums, (0 * one, one), np.eye(5)[0] * 2.0**-12, format)
        ratio = 1.0 if exact.error_over_limit == 2 else exact.error_over_limit  # a tie at the very limit
        assert ratio * (1 - 1e-5) <= worst <= exact.error_over_limit * 1.001 + gap / radius
        if found != round_to(sums.astype(float), format):
            assert differing == 1
        elif abs(found) > format.smallest_normal:
            assert differing == 0


@pytest.mark.parametrize(("found", "sum"), [(np.nan, 1), (np.inf, 1), (1, np.nan), (1, np.inf), (3e38, 5e38)])
def test_nothing_beyond_float32_passes(found, sum):
    one = np.ones((1, 1))
    arrays = np.full((1, 1, 1), found, "f"), np.full((1, 1, 1), sum, float)
    assert loops.tally(*arrays, (one, one), np.eye(5)[0] * 1e-5, FORMATS["f32"])[1] > 1
