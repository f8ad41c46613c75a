"""Correct kernels that split k on a cheaper instruction are not accused, and faulty ones still are."""

import re
from functools import reduce

import numpy as np
import pytest

import gemmcheck
from gemmcheck.diagnosis.cheaper import reconsider
from tests.diagnosis.gemms import BF16, E4M3, F16, F32, assert_named, inputs, normal, product, rounded

K = 2048


def operands(signs, dtype, side=24, k=K):
    a, b = inputs(side, side, k, F32)
    if signs == "constant":
        a, b = np.full_like(a, 0.83), np.full_like(b, 0.69)
    return tuple((x if signs == "both" else np.abs(x)).astype(dtype) for x in (a, b))


def runs(a, b, length):
    return [(a[:, i : i + length], b[i : i + length]) for i in range(0, len(b), length)]


def fast_fp8(a, b):
    return sum(gemmcheck.emulate(*run, "sm_90", compute="fp8_fast") for run in runs(a, b, 768)).astype(F32)


def f16_accumulators(a, b):
    def chain(*run):
        return reduce(lambda total, step: rounded(total + product(*step), F16), runs(*run, 16), 0.0)

    return sum(chain(*run) for run in runs(a, b, 448)).astype(F16)


def f16_atomics(a, b):
    lane = np.arange(len(b)) // 32 % 16
    parts = np.array([product(a[:, lane == i], b[lane == i]) for i in range(16)]).astype(F16)
    return reduce(np.add, np.random.default_rng(0).permuted(parts, axis=0))


def truncating_tf32(a, b):
    return gemmcheck.emulate(a, b, "sm_90", compute="tf32")


def check(a, b, d, **keywords):
    return gemmcheck.check(a, b, d, "sm_90", **keywords)


def assert_declarable(a, b, d, kind, *words):
    """The sentence has these words, and the keywords that it asks for pass the output."""
    assert_named(result := check(a, b, d), kind, *words, verdict="suspicious")
    keywords = dict(re.findall(r'(\w+)="(\w+)"', str(result.causes[0])))
    assert check(a, b, d, **keywords).verdict == "expected"


@pytest.mark.parametrize(
    ("kernel", "dtype", "signs", "words"),
    [
        (fast_fp8, E4M3, "one", ("promoted every 768", "3 partial sums", 'compute="fp8_fast"')),
        (f16_accumulators, F16, "both", ("accumulator was f16", "each of 5 partial", 'accumulator="f16"')),
        (f16_accumulators, F16, "one", ("accumulator was f16", "each of 5 partial", 'accumulator="f16"')),
        (f16_atomics, F16, "both", ("partial sums were rounded to f16", 'reduction="f16"')),
    ],
)
def test_a_split_k_is_named(kernel, dtype, signs, words):
    a, b = operands(signs, dtype, side=32)
    assert_declarable(a, b, kernel(a, b), "reduction_precision", *words)


def test_tf32_is_named_under_the_drift_of_a_long_positive_sum():
    a, b = operands("one", F32, side=8, k=16384)
    assert_declarable(a, b, truncating_tf32(a, b), "input_precision", "truncated to tf32")


@pytest.mark.parametrize(
    ("kernel", "dtype", "signs", "words"),
    [
        (f16_atomics, F16, "one", ("too few sums cancel", 'reduction="f16"')),
        (fast_fp8, E4M3, "constant", ("too alike", 'compute="fp8_fast"')),
        (truncating_tf32, F32, "constant", ("too alike", 'compute="tf32"')),
    ],
)
def test_inputs_that_hide_the_mark_name_no_cause(kernel, dtype, signs, words):
    a, b = operands(signs, dtype)
    assert_declarable(a, b, kernel(a, b), "unexplained", *words)


FAULTS = {
    "lost steps": lambda kernel, a, b: kernel(a[:, :-32], b[:-32]),
    "factor": lambda kernel, a, b: 1.03 * kernel(a, b),
    "tile": lambda kernel, a, b: np.pad(kernel(a, b)[:-8], ((0, 8), (0, 0)), "wrap"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("signs", ["both", "one"])
@pytest.mark.parametrize(("kernel", "dtype"), [(fast_fp8, E4M3), (f16_accumulators, F16), (f16_atomics, F16)])
def test_a_fault_in_such_a_kernel_is_still_a_bug(kernel, dtype, signs, fault):
    a, b = operands(signs, dtype, side=16, k=1024)
    assert check(a, b, FAULTS[fault](kernel, a, b)).verdict == "likely_bug"


def test_noise_as_small_as_that_of_atomics_is_a_bug_where_sums_cancel():
    a, b = operands("both", F16, side=32)
    exact = product(a, b)
    size = (f16_atomics(a, b) - exact).std()
    d = (exact + size * normal(32, 32, seed=7)).astype(F16)
    assert check(a, b, d, reduction="f16").verdict == "expected"
    assert check(a, b, d).verdict == "likely_bug"


@pytest.mark.parametrize(("size", "rows"), [(0.06, 32), (0.1, 32), (1.0, 12)])
def test_noise_that_is_slight_or_confined_is_not_put_down_to_partial_sums(size, rows):
    a, b = operands("one", F16, side=32)
    d = product(a, b)  # where an ulp is 1
    d[:rows] += size * normal(rows, 32, seed=7)
    assert check(a, b, d.astype(F16)).verdict == "likely_bug"


@pytest.mark.parametrize("dtype", [BF16, F16, F32, E4M3])
def test_a_gross_fault_is_not_replayed_again(dtype, monkeypatch):
    monkeypatch.delattr(reconsider, "Evidence")
    a, b = operands("both", dtype, k=256)
    d = product(a[:, :-32], b[:-32]).astype(BF16 if dtype is E4M3 else dtype)
    assert_named(check(a, b, d), "k_range", "224-255")


def test_a_shortfall_of_positive_16_bit_inputs_is_no_short_accumulator():
    rng = np.random.default_rng(0)
    a, b = (rng.random(shape).astype(BF16) for shape in ((16, 4096), (4096, 32)))
    d = product(a, b) - product(a[:, 1024:1032], b[1024:1032])
    assert check(a, b, d.astype(BF16)).verdict == "likely_bug"


@pytest.mark.parametrize(
    ("dtype", "name", "parts"), [(BF16, "bf16", 32), (BF16, "bf16", 64), (F16, "f16", 32)]
)
def test_atomics_of_nearly_equal_parts_are_offered_beside_any_fault_that_fits(dtype, name, parts):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(0.8, 0.82, shape).astype(dtype) for shape in ((32, 4096), (4096, 32)))
    sums = np.array([product(*run) for run in runs(a, b, 4096 // parts)]).astype(dtype)
    first = check(a, b, reduce(np.add, rng.permuted(sums, axis=0))).causes[0]
    assert str(first).endswith(f'pass reduction="{name}"')
    assert first.verdict == "suspicious" or "can err this way too" in str(first)


@pytest.mark.parametrize(("signs", "lost"), [("one", 32), ("constant", 512)])
def test_a_loss_that_atomics_cannot_give_is_not_hedged_with_them(signs, lost):
    a, b = operands(signs, BF16, side=8, k=1024)
    result = check(a, b, product(a[:, :-lost], b[:-lost]).astype(BF16))
    assert result.verdict == "likely_bug"
    assert "reduction" not in str(result)
