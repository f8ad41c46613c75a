"""The limits at the ends of the number line, and through the epilogue."""

import ml_dtypes
import numpy as np
import pytest

import gemmcheck

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
f32 = np.float32


def normal(m=12, n=10, k=200, dtype=f32):
    rng = np.random.default_rng(1)
    return tuple(rng.normal(size=shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))


def times(a, b):
    with np.errstate(all="ignore"):
        return a.astype(f32) @ b.astype(f32)


@pytest.mark.parametrize("shape", [(0, 5, 7), (5, 0, 7), (5, 7, 0), (0, 0, 0)])
@pytest.mark.parametrize("dtype", [f32, E4M3, np.int8, np.float64])
def test_an_empty_product_is_not_blind(shape, dtype):
    a, b, _ = normal(*shape, dtype=dtype)
    assert gemmcheck.check(a, b, np.zeros(shape[:2], f32))


def test_with_no_steps_only_the_epilogue_is_left():
    a, b, c = normal(k=0)
    assert gemmcheck.check(a, b, c / 2, beta=0.5, c=c)
    assert gemmcheck.check(a, b, c, beta=0.5, c=c).verdict == "likely_bug"


def test_a_reference_of_zeros_is_not_blind():
    a, b, c = normal()
    assert gemmcheck.check(0 * a, b, 0 * c)
    assert not gemmcheck.check(0 * a, b, 1e-30 * c)


def test_a_result_below_the_outputs_range_is_blind():
    a, b, c = normal()
    result = gemmcheck.check(1e-12 * a, b, np.zeros(c.shape, np.float16))
    assert (result.verdict, result.causes[0].kind) == ("unknown", "blind")


def test_flushed_subnormals_pass_only_on_a_device_that_flushes():
    a, b, _ = normal(k=4096, dtype=np.float16)
    a *= np.float16(2.0**-11)
    checker, flushed = gemmcheck.Checker(a, b, "gfx90a"), gemmcheck.emulate(a, b, "gfx90a")
    assert checker.check(flushed)
    assert checker.check(times(a, b))
    assert not checker.check(f32(1.1) * flushed)
    assert not gemmcheck.check(a, b, flushed, "gfx942")


@pytest.mark.parametrize("hw", [None, "gfx950"])
@pytest.mark.parametrize(
    ("dtype", "scale", "b_scale"), [(np.float16, 2.0**-11, 1), (BF16, 2.0**-123, 2.0**112)]
)
def test_an_unknown_device_may_flush_but_gains_no_slack_from_that(hw, dtype, scale, b_scale):
    a, b, _ = normal(k=512, dtype=dtype)
    a, b = a * dtype(scale), b * dtype(b_scale)
    checker, flushed, kept = gemmcheck.Checker(a, b, hw), gemmcheck.emulate(a, b, "gfx90a"), times(a, b)
    result = checker.check(flushed)
    assert result
    assert "P(4)" in result.arithmetic
    assert "P(4)" not in checker.check(kept).arithmetic
    assert not checker.check(f32((flushed + kept) / 2))
    flushed[1, 2] += 100 * scale * b_scale
    assert checker.check(flushed).verdict == "likely_bug"


@pytest.mark.parametrize("hw", ["sm_90", "gfx90a", "gfx942"])
def test_sums_in_the_accumulators_subnormal_range(hw):
    a, b, _ = normal(dtype=BF16)
    a, b = a * BF16(2.0**-66), b * BF16(2.0**-66)
    assert gemmcheck.check(a, b, gemmcheck.emulate(a, b, hw), hw).metrics["mismatches"] == 0


def test_an_output_overflows_or_saturates_as_its_format_does():
    a, b, _ = normal()
    with np.errstate(over="ignore"):
        half = (4000 * times(a, b)).astype(np.float16)
    assert np.isinf(half).any()
    assert gemmcheck.check(a, b, half, alpha=4000)
    assert not gemmcheck.check(a, b, np.nan_to_num(half), alpha=4000)
    assert gemmcheck.check(a, b, (30 * times(a, b)).clip(-448, 448).astype(E4M3), alpha=30)
    assert (
        gemmcheck.check(a, b, (1e5 * times(a, b)).clip(-448, 448).astype(E4M3), alpha=1e5).verdict
        == "unknown"
    )


def test_an_accumulator_that_may_overflow_is_unknown():
    a, b = f32([[2e38, 2e38, -2e38], [1, 2, 3]]), np.ones((3, 1), f32)
    assert gemmcheck.check(a, b, f32([[2e38], [6]]))
    assert gemmcheck.check(a, b, f32([[np.inf], [6]])).verdict == "unknown"
    assert gemmcheck.check(a, b, f32([[2e38], [np.inf]])).verdict == "likely_bug"


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("dtype", "hw"), [(f32, None), (BF16, "sm_90"), (np.float16, "gfx90a")])
def test_a_special_input_spoils_its_own_row_only(special, dtype, hw):
    a, b, _ = normal(dtype=dtype)
    a[0, 5], b[5, 2], b[5, 3] = special, 0, 2.0**-20
    checker, d = gemmcheck.Checker(a, b, hw), gemmcheck.emulate(a, b, hw)
    result = checker.check(d)
    assert result
    assert result.metrics["detectable_rel"] < 1e-4
    for index, wrong in [((0, 0), 1.0), ((1, 0), special), ((1, 0), d[1, 0] + 0.01)]:
        spoilt = d.copy()
        spoilt[index] = wrong
        assert not checker.check(spoilt)


@pytest.mark.parametrize(
    ("activation", "arguments", "kernel"),
    [
        ("relu", (), lambda x: np.maximum(x, 0)),
        ("relu", (), lambda x: np.fmax(x, 0)),
        ("clamp", (-3, 5), lambda x: np.clip(x, -3, 5)),
        ("clamp", (-3, 5), lambda x: np.fmin(np.fmax(x, -3), 5)),
        ("clamp", (-3, 5), lambda x: np.fmax(np.fmin(x, 5), -3)),
    ],
)
def test_an_activation_may_keep_or_drop_a_nan(activation, arguments, kernel):
    a, b, _ = normal()
    a[0, 0], a[1, 0] = np.nan, np.inf
    checker = gemmcheck.Checker(a, b, activation=activation, activation_args=arguments)
    d = kernel(times(a, b))
    result = checker.check(d)
    assert result
    assert result.metrics["detectable_rel"] < 1e-3
    d[0, 0] = 1
    assert not checker.check(d)


def test_alpha_zero_may_skip_the_product():
    a, b, c = normal()
    a[0, 0] = np.nan
    checker = gemmcheck.Checker(a, b, alpha=0, beta=0.3, c=c)
    assert checker.check(f32(0.3) * c)
    assert checker.check(0 * times(a, b) + f32(0.3) * c)
    assert not checker.check(f32(0.3001) * c)


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(f32(0.7978845608) * x * (1 + f32(0.044715) * x * x))),
    "swish": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_term_in_float32(activation):
    a, b, c = normal(40, 30, 64, E4M3)
    a_scale, b_scale, bias = np.linspace(0.1, 1, 40, dtype=f32), np.linspace(1, 2, 30, dtype=f32), b[0]
    terms = {"a_scale": a_scale, "b_scale": b_scale, "alpha": 0.3, "beta": -1.7, "c": c, "bias": bias}
    x = times(a, b) * a_scale[:, None] * b_scale * f32(0.3) + f32(-1.7) * c.astype(f32) + bias.astype(f32)
    d = ACTIVATIONS[activation](x) * f32(1.1)
    checker = gemmcheck.Checker(a, b, "sm_100", activation=activation, d_scale=1.1, **terms)
    assert checker.check(d)
    assert not checker.check(d * f32(1.0001))


@pytest.mark.parametrize(("dtype", "hw", "compute"), [(f32, "gfx942", None), (E4M3, "sm_90", "fp8_fast")])
def test_c_may_start_the_accumulator(dtype, hw, compute):
    a, b, _ = normal(dtype=dtype)
    a[3], c = 0, 1000 * normal()[2]
    d = gemmcheck.emulate(a, b, hw, c, compute)
    assert gemmcheck.check(a, b, d, hw, compute=compute, beta=1, c=c)
    assert gemmcheck.check(a, b, d - c, hw, compute=compute, beta=1, c=c, bias=-c).metrics["mismatches"] == 0


def test_a_whole_product_of_beta_and_c_is_not_taken_for_exact():
    a, b, c = f32([[-3], [1]]), f32([[1]]), f32([[30], [7]])
    fused = (times(a, b) + np.float64(f32(0.1)) * c).astype(f32)
    assert fused[0, 0] != 0
    assert gemmcheck.check(a, b, fused, beta=0.1, c=c)


def test_integers_are_exact_beyond_float32():
    a, b = np.full((3, 2001), 127, np.int8), np.full((2001, 3), 127, np.int8)
    c, exact = np.arange(9, dtype=np.int32).reshape(3, 3), a.astype(np.int32) @ b
    checker, d = gemmcheck.Checker(a, b, alpha=3, beta=2, c=c), 3 * exact + 2 * c
    assert checker.check(d)
    assert checker.check(3 * exact.astype(f32) + 2 * c.astype(f32))
    d[1, 1] += 1
    assert not checker.check(d)


def test_an_integer_sum_may_pass_through_float32():
    total = 2**24 + 2**16 + 1  # as float32 it is a tie between two bf16 values
    a = np.array([[127] * (total // 127**2) + [total % 127**2 // 127, total % 127]], np.int8)
    b = np.array([[127] * (a.size - 1) + [1]], np.int8).T
    assert (a.astype(int) @ b).item() == total
    for value in (2**24, 2**24 + 2**17):
        assert gemmcheck.check(a, b, np.array([[value]], BF16))


@pytest.mark.parametrize("scale", [1e-280, 1.0, 1e280])
def test_float64_is_held_to_float64(scale):
    a, b, _ = normal(dtype=float)
    checker = gemmcheck.Checker(scale * a, b)
    assert checker.check(scale * a @ b)
    assert not checker.check(scale * a @ b * (1 + 1e-12))


def test_each_batch_has_its_own_scale():
    a, b, _ = normal()
    a = a * f32([1e-20, 1, 1e20])[:, None, None]
    d = a @ b
    assert gemmcheck.check(a, b, d)
    d[0, 2, 2] *= 1.01
    assert gemmcheck.check(a, b, d).worst[0].index == (0, 2, 2)


@pytest.mark.parametrize("seed", range(4))
def test_an_unknown_device_may_flush_in_rows_that_the_sample_misses(seed):
    rng = np.random.default_rng(seed)
    a = (0.02 * rng.normal(size=(200, 192)).clip(min=0)).astype(np.float16)
    b = (0.05 * rng.normal(size=(192, 150))).astype(np.float16)
    assert gemmcheck.check(a, b, gemmcheck.emulate(a, b, "gfx90a").astype(np.float16))
