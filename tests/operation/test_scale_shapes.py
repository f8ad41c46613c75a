"""A scale's shape is read in the one way that it was meant, or refused."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmcheck
from gemmcheck.problems.problem import SCALAR, TILE_SIDES, VECTOR, Scaling

E8M0 = ml_dtypes.float8_e8m0fnu
SCALINGS = [
    SCALAR,
    VECTOR,
    *(Scaling("f32", 1, 2**power) for power in range(9)),
    *(Scaling("f32", side, side) for side in TILE_SIDES),
]


@given(st.sampled_from(SCALINGS), st.integers(0, 300), st.integers(0, 300))
def test_every_scaling_is_recovered_from_its_shape(scaling, m, k):
    scales = np.random.default_rng(0).integers(1, 99, scaling.grid(m, k)).astype(np.float32)
    rows, steps = np.arange(m) // (scaling.rows or 301), np.arange(k) // (scaling.block or 301)
    expected = scales[np.ix_(rows, steps)].sum(axis=1, keepdims=True)
    a, b = np.ones((m, k), np.float32), np.ones((k, 1), np.float32)
    np.testing.assert_array_equal(gemmcheck.reference(a, b, a_scale=scales), expected)
    np.testing.assert_array_equal(gemmcheck.reference(b.T, a.T, b_scale=scales.T), expected.T)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "k"),
    [
        pytest.param("b_scale", (256, 32), E8M0, 1024, id="MX scales as stored beside a weight"),
        pytest.param("a_scale", (8, 512), np.float32, 1024, id="transposed blocks of 128"),
        pytest.param("b_scale", (2, 8), np.float32, 1024, id="transposed tiles"),
        pytest.param("b_scale", (256, 1), np.float32, 1024, id="a column for a row"),
        pytest.param("a_scale", (1, 512), np.float32, 1024, id="a row for a column"),
        pytest.param("a_scale", (256,), np.float32, 1024, id="the other operand's vector"),
        pytest.param("a_scale", (4,), np.float32, 128, id="a short vector"),
        pytest.param("a_scale", (512, 8), E8M0, 160, id="5 blocks padded to 8"),
        pytest.param("a_scale", (512, 8), E8M0, 64, id="2 blocks padded to 8"),
    ],
)
def test_a_misshapen_scale_is_refused(name, shape, dtype, k):
    a, b = np.ones((512, k), np.float16), np.ones((k, 256), np.float16)
    with pytest.raises(gemmcheck.InputError, match=f"{name} is .* does not tile"):
        gemmcheck.reference(a, b, **{name: np.ones(shape, dtype)})


@pytest.mark.parametrize("fields", [("f32", 1, 96), ("e8m0", 1, 8), ("f32", 64, 128), ("f32", 128, None)])
def test_a_problem_cannot_state_a_scaling_that_its_tensors_would_not_show(fields):
    with pytest.raises(gemmcheck.InputError, match="scale spans"):
        Scaling(*fields)
