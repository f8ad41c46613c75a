"""Correct outputs pass and small faults don't, over orders, inputs and devices."""

import ml_dtypes
import numpy as np
import pytest

import gemmcheck
from benchmarks.detection import trials
from gemmcheck.devices.library import find_device
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode, round_to

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def uniform(m, n, k, dtype, low=-1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(low, 1, (m, k)).astype(dtype), rng.uniform(low, 1, (k, n)).astype(dtype)


def in_lanes(a, b, lanes=1):
    """float32 sums of interleaved accumulators."""
    products = (a.astype(float)[:, :, None] * b.astype(float)).astype(np.float32)
    return sum(products[:, lane::lanes].cumsum(axis=1)[:, -1] for lane in range(lanes))


def test_a_part_of_the_detection_benchmark():
    run = trials.run(every=71)
    assert len(run.correct) >= 30
    assert len(run.faulty) >= 30
    assert not run.false_alarms
    assert len(run.missed) <= 1


@pytest.mark.parametrize("k", [1, 2, 3, 17, 1000, 2**14])
@pytest.mark.parametrize("low", [-1.0, 0.0])
def test_one_chain_passes_at_any_depth_and_half_of_it_does_not(k, low):
    a, b = uniform(3, 2, k, np.float32, low)
    checker, d = gemmcheck.Checker(a, b), in_lanes(a, b)
    assert checker.check(d)
    assert checker.check(d / 2).verdict == "likely_bug"


@pytest.mark.parametrize("period", [2, 5, 7, 13, 29])
def test_lanes_that_each_see_one_sign(period):
    k = 1024 * period
    a = np.tile(0.7 * np.cos(2 * np.pi * np.arange(k) / period), (2, 1)).astype(np.float32)
    b = np.full((k, 2), 0.3, np.float32)
    b[-1] = 30
    assert gemmcheck.check(a, b, in_lanes(a, b, period))


def test_a_strided_split_whose_parts_each_see_one_sign():
    a, b = uniform(16, 16, 6144, BF16, low=0.0)
    steps = np.arange(6144)
    a[:, steps // 64 % 6 >= 3] *= -1
    parts = [steps[steps // 64 % 6 == part] for part in range(6)]
    assert gemmcheck.check(a, b, sum(gemmcheck.emulate(a[:, p], b[p], "sm_80") for p in parts), "sm_80")


@pytest.mark.parametrize(("dtype", "hw"), [(np.float32, "gfx942"), (E4M3, "sm_89")])
def test_one_constant_row_and_column_that_the_sample_misses(dtype, hw):
    a, b = uniform(70, 70, 4096, dtype)
    a[33], b[:, 51] = 0.7, 0.3
    assert gemmcheck.check(a, b, gemmcheck.emulate(a, b, hw), hw)


def test_a_verdict_does_not_depend_on_earlier_ones():
    a, b = uniform(70, 70, 4096, np.float32)
    a[33], b[:, 51] = 0.7, 0.3
    checker = gemmcheck.Checker(a, b)
    before = checker.check(a @ b)
    assert checker.check(gemmcheck.emulate(a, b)).metrics["detectable_abs"] > before.metrics["detectable_abs"]
    assert checker.check(a @ b) == before


@pytest.mark.parametrize("scale", [2.0**-100, 1.0, 2.0**100])
@pytest.mark.parametrize("output", [np.float32, BF16])
def test_the_stated_sharpness_is_real_at_any_scale(scale, output):
    a, b = uniform(20, 20, 512, np.float32)
    a *= np.float32(scale)
    checker, exact = gemmcheck.Checker(a, b), gemmcheck.reference(a, b)
    metrics = checker.check((a @ b).astype(output)).metrics
    assert metrics["detectable_rel"] < (1e-4 if output == np.float32 else 1e-2)
    exact[7, 3] += 1.6 * metrics["detectable_abs"]  # rounding may take back half an ulp of it
    assert checker.check(exact.astype(output)).metrics["mismatches"] == 1


def test_small_integers_must_be_exact():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(BF16) for shape in ((9, 500), (500, 9)))
    d = in_lanes(a, b)
    assert gemmcheck.check(a, b, d, "sm_90")
    d[4, 4] = np.nextafter(d[4, 4], np.inf)
    assert not gemmcheck.check(a, b, d, "sm_90")


def test_fast_accumulation_passes_only_where_declared():
    a, b = uniform(24, 24, 4096, E4M3)
    d = gemmcheck.emulate(a, b, "sm_90", compute="fp8_fast")
    assert gemmcheck.check(a, b, d, "sm_90", compute="fp8_fast")
    assert not gemmcheck.check(a, b, d, "sm_90")


@pytest.mark.parametrize("name", ["bf16", "f16"])
@pytest.mark.parametrize("alpha", [1.0, 2.0**-22])
def test_a_narrow_reduction_passes_only_where_declared(name, alpha):
    a, b = uniform(24, 24, 1536, np.float16)
    total = 0
    for part in np.split(np.arange(1536), 12):
        total = round_to(
            total + round_to(alpha * in_lanes(a[:, part], b[part]), FORMATS[name]), FORMATS[name]
        )
    d = total.astype(np.float32)
    assert gemmcheck.check(a, b, d, reduction=name, alpha=alpha)
    assert not gemmcheck.check(a, b, d, alpha=alpha)


def test_errors_within_every_limit_can_be_too_large_as_a_whole():
    a, b = uniform(40, 40, 512, np.float32)
    checker, exact = gemmcheck.Checker(a, b), gemmcheck.reference(a, b)
    least = 5 * 2.0**-24 * np.sqrt(512) * np.sqrt(a.astype(float) ** 2 @ b.astype(float) ** 2)
    result = checker.check((exact + 0.9 * least).astype(np.float32))
    assert not result
    assert result.metrics["mismatches"] == 0


def test_a_wide_output_that_holds_only_narrow_values():
    a, b = uniform(40, 40, 256, np.float32)
    d = gemmcheck.emulate(a, b, compute="tf32x1")
    assert gemmcheck.check(a, b, d, compute="tf32x1")
    result = gemmcheck.check(a, b, d.astype(BF16).astype(np.float32), compute="tf32x1")
    assert (result.verdict, result.causes[0].kind) == ("suspicious", "output_rounding")


@pytest.mark.parametrize("hw", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx942"])
def test_no_unit_in_the_library_is_looser_than_the_one_assumed(hw):
    device, tried = find_device(hw), 0
    for name in ("f16", "bf16", "tf32", "e4m3", "e5m2", "e4m3fnuz"):
        for low in (-1.0, 0.0) if device.unit_for(name, name) else ():
            a, b = (encode(side, FORMATS[name]) for side in uniform(12, 12, 1024, float, low))
            compute = "tf32" if name == "tf32" else None
            result = gemmcheck.check(a, b, gemmcheck.emulate(a, b, hw, compute=compute), compute=compute)
            assert result, (name, low)
            assert result.metrics["error_over_limit"] < 0.5 or device.unit_for(name, name).flushes
            tried += 1
    assert tried


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "complex64"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    a, b, c = (torch.randn(shape, dtype=getattr(torch, dtype)) for shape in ((33, 700), (700, 40), (33, 40)))
    alpha = 0.7 + 0.2j if a.is_complex() else 0.7
    assert gemmcheck.check(a, b, a @ b)
    assert gemmcheck.check(a, b, torch.nn.functional.linear(a, b.T, c[0]), bias=c[0])
    d = torch.addmm(c, a, b, alpha=alpha, beta=0.3)
    assert gemmcheck.check(a, b, d, alpha=alpha, beta=0.3, c=c)
    d[5, 6] *= 1.05
    assert not gemmcheck.check(a, b, d, alpha=alpha, beta=0.3, c=c)


def test_a_sum_that_stalls_is_expected_and_not_blind():
    a, b = uniform(3, 3, 2**16, E4M3, low=0.0)
    d = gemmcheck.emulate(a, b, "sm_90", compute="fp8_fast")
    assert (d < gemmcheck.reference(a, b) / 2).all()
    assert gemmcheck.check(a, b, d, "sm_90", compute="fp8_fast")
