import numpy as np
import pytest

from tests.diagnosis.gemms import BF16, F16, F32, inputs, named, normal, product

A, B = inputs(k=1000)


def share(steps, a=A, b=B):
    return product(a[:, steps], b[steps])


@pytest.mark.parametrize("output", [F32, BF16])
@pytest.mark.parametrize(
    ("start", "stop"),
    [(992, 1000), (999, 1000), (0, 1), (0, 64), (517, 518), (301, 338), (334, 667), (3, 990)],
)
def test_any_missing_range(start, stop, output):
    steps = f"k = {start}-{stop - 1}" if stop - start > 1 else f"k = {start}"
    named(A, B, (product(A, B) - share(np.s_[start:stop])).astype(output), "k_range", f"{steps} is missing")


def test_counted_twice_in_one_tile():
    d = product(A, B)
    d[16:32, 32:48] += share(np.s_[128:192])[16:32, 32:48]
    named(
        A, B, d.astype(BF16), "k_range", "k = 128-191 was counted twice, in ", "rows 16-31 of columns 32-47"
    )


def test_splits_that_overwrite_each_other():
    named(A, B, share(np.s_[250:500]).astype(F32), "k_range", "k = 250-499 is all that was added up")


def test_a_lost_strided_partial():
    lost = np.arange(1000) // 32 % 4 == 2
    named(A, B, share(~lost).astype(BF16), "k_range", "one of 4", "k = 64-95 of every 128", "missing")


@pytest.mark.parametrize("side", ["A", "B", "A and B"])
def test_a_stale_slice(side):
    a, b = A.copy(), B.copy()
    if "A" in side:
        a[:, 320:352] = A[:, 288:320]
    if "B" in side:
        b[320:352] = B[288:320]
    named(A, B, product(a, b).astype(F32), "k_range", f"k = 320-351 of {side} was replaced by k = 288-319")


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_seen_through_an_epilogue(activation):
    bias, c = normal(64), normal(48, 64)
    x = 0.05 * (product(A, B) - share(np.s_[100:140])) + 0.5 * c + bias
    gelu = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    d = 3 * {None: x, "relu": np.maximum(x, 0), "gelu": gelu}[activation]
    terms = {"alpha": 0.05, "beta": 0.5, "c": c, "bias": bias, "activation": activation, "d_scale": 3}
    named(A, B, d.astype(F16), "k_range", "k = 100-139 is missing", **terms)


def test_complex_steps_are_the_users():
    a, b = ((x + 1j * x[::-1]).astype(np.complex64) for x in inputs(16, 24, 100, F32))
    d = (a @ b - a[:, 40:50] @ b[40:50]) * np.complex64(2 - 1j)
    named(a, b, d, "k_range", "k = 40-49 is missing", alpha=2 - 1j)


def test_positive_inputs_are_not_taken_for_a_factor():
    a, b = np.abs(A), np.abs(B)
    named(a, b, share(np.s_[:960], a, b).astype(BF16), "k_range", "k = 960-999 is missing")
    named(a, b, (0.96 * product(a, b)).astype(BF16), "scale", "0.96 times")


def test_integers():
    a, b = ((8 * x.astype(float)).astype(np.int8) for x in (A, B))
    named(a, b, (product(a, b) - share(np.s_[7:9], a, b)).astype(np.int32), "k_range", "k = 7-8 is missing")


def test_a_dot_product():
    a, b = inputs(1, 1, 1056, F32)
    named(a, b, a[:, :1024] @ b[:1024], "k_range", "k = 1024-1055 is missing", "d[0, 0]")
