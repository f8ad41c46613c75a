"""What an uncertain operand carries into a product, as docs/tracing.md gives it."""

import numpy as np
import pytest

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.limits.product_bounds import product_limits
from gemmcheck.operation.arithmetic import arithmetic_for
from gemmcheck.operation.function import Bounds

K, R = 400, 1e-5
DISTINCT = 1 + np.arange(K) / K
SIGNS = np.where(np.arange(K) < 220, 1.0, -1.0)


def carried(a, b, format="f32"):
    formats = (FORMATS[format],) * 2
    left = Bounds(a.reshape(1, 1, -1), np.full((1, 1, a.size), R))
    right = Bounds(b.astype(np.float32).reshape(1, 1, -1), 0.0)
    return product_limits(left, right, formats, arithmetic_for(formats, None, None)).operand_error.item()


@pytest.mark.parametrize(("format", "factor"), [("f32", 3), ("bf16", 3), ("e4m3", 5)])
def test_distinct_values_err_as_noise_and_by_a_common_factor(format, factor):
    noise = R * np.sqrt(K)
    common = noise / np.linalg.norm(DISTINCT) * abs(DISTINCT @ SIGNS)
    assert carried(DISTINCT, SIGNS, format) == pytest.approx(factor * noise + common, rel=1e-4)


def test_equal_values_err_alike():
    assert carried(np.ones(K), SIGNS) == pytest.approx(3 * R * SIGNS.sum(), rel=1e-4)


def test_a_short_sum_gets_its_worst_case():
    assert carried(DISTINCT[:4], np.array([1, -2, 3, -4])) == pytest.approx(10 * R, rel=1e-4)
