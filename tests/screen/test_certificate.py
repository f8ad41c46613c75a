"""A product that is not what it should be is not trusted, even where the output shares its fault."""

import itertools

import mpmath
import numpy as np
import pytest

import gemmcheck
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode, round_to
from gemmcheck.judge.deferred import DeferredPass
from gemmcheck.judge.screened import ScreenedJudge
from gemmcheck.operation.keywords import operation_of
from gemmcheck.screen import multiplying, screen
from gemmcheck.screen.product import CONFIDENCE, Product
from gemmcheck.screen.sides import Side


def test_a_residual_seldom_understates_its_errors():
    def chance(factor):  # of χ² with two degrees below 2 / factor²
        return mpmath.gammainc(1, 0, 1 / factor**2, regularized=True)

    assert chance(CONFIDENCE) <= 1e-6 < chance(0.95 * CONFIDENCE)


def operands(m, n, k=512, name="f32"):
    rng = np.random.default_rng(m)
    a, b = (rng.normal(size=(rows, k)) * 2.0 ** rng.integers(-3, 4, (rows, 1)) for rows in (m, n))
    return encode(a, FORMATS[name]), encode(b.T, FORMATS[name])


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("shape", [(100, 130), (130, 100)])
@pytest.mark.parametrize(("dtype", "spike"), [("float32", 0.0), ("float64", 1e-10), ("float64", 1e-2)])
def test_it_bounds_every_error(dtype, shape, spike, monkeypatch):
    a, b = operands(*shape)
    spread = np.outer(*(np.linalg.norm(x.astype(float), 4, axis=1) for x in (a, b.T)))
    operation, matmul = operation_of(a, b), np.matmul

    def faulty(x, y, out):
        matmul(x, y, out=out)
        (out if out.shape[1:] == shape else out.mT)[0, 77, 91] += spike * spread[77, 91]

    monkeypatch.setattr(np, "matmul", faulty)
    product = Product.of(Side.of(operation.a), Side.of(operation.b), dtype)
    errors = np.abs(product.values[0] - a.astype(float) @ b.astype(float)) / spread
    largest, rms = next(product.certified())
    assert errors.max() < largest < (4 if dtype == "float32" else 3000) * errors.max()
    assert spike or rms == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.2)


@pytest.mark.parametrize(
    ("fault", "in_float32"),
    [("float32 for float64", False), *itertools.product(["tf32 inputs", "one element"], [False, True])],
)
def test_a_library_that_the_kernel_shares_a_fault_with(fault, in_float32, monkeypatch):
    monkeypatch.setattr(screen, "_WORTH_FLOAT32", 0 if in_float32 else 2**62)
    a, b = operands(96, 80)
    matmul, made = np.matmul, []

    def faulty(x, y, out):
        if fault == "tf32 inputs":
            x, y = (round_to(side, FORMATS["tf32"]).astype(out.dtype) for side in (x, y))
        out[...] = matmul(x.astype("f"), y.astype("f")) if "float64" in fault else matmul(x, y)
        out[0, 5, 7] *= 1.001 if fault == "one element" else 1
        made.append(out[0].astype("f"))

    assert isinstance(gemmcheck.check(a, b, a @ b), DeferredPass)
    with monkeypatch.context() as patch:
        patch.setattr(np, "matmul", faulty)
        judge = ScreenedJudge(a, b, None, {})
        assert not judge.passes(a @ b, {})
        assert not judge.passes(made[0], {})
    assert bool(gemmcheck.check(a, b, made[0])) == ("float64" in fault)


def test_a_large_product_is_made_in_float32(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(x, "f").astype(FORMATS["bf16"].dtype) for x in ((256, 4096), (4096, 256)))
    d, matmul, types = (a.astype("f") @ b.astype("f")).astype(a.dtype), np.matmul, []
    monkeypatch.setattr(np, "matmul", lambda x, y, out: types.append(matmul(x, y, out=out).dtype))
    assert isinstance(gemmcheck.check(a, b, d), DeferredPass)
    assert set(types[1:]) == {np.dtype("f")}  # after a corner
    d[200, 100] *= 1.02
    assert not ScreenedJudge(a, b, None, {}).passes(d, {})
    d[-1], types[:] = 0, []
    assert not ScreenedJudge(a, b, None, {}).passes(d, {})
    assert types == [np.dtype("d")]  # the corner shows a fault at an edge


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("shape", [(20, 30), (30, 20), (3, 200)])
@pytest.mark.parametrize(("batch", "k"), [(1, 4000), (7, 40)])
def test_threads_that_take_panels_and_steps_make_the_whole_sums(shape, batch, k, monkeypatch):
    monkeypatch.setattr(multiplying, "_THIN_BLOCK", 16 * 100)
    monkeypatch.setattr(multiplying, "_PANEL", 16)
    monkeypatch.setattr(multiplying, "is_serial", lambda: True)
    monkeypatch.setattr(multiplying, "thread_count", lambda: 1 + 2 * (batch == 1))
    a, b = (np.stack([np.roll(x, i) for i in range(batch)]) for x in operands(*shape, k, "bf16"))
    scales = np.random.default_rng(0).uniform(1, 2, (shape[0], k // 8)).astype("f")
    operation = operation_of(a, b, a_scale=scales)
    product = Product.of(Side.of(operation.a), Side.of(operation.b), "float64")
    a, b = a.astype(float) * scales.repeat(8, 1), b.astype(float)
    assert product.values == pytest.approx(a @ b, abs=1e-7)
    assert next(product.certified())[0] < 1e-9
    for norms, rows in zip(product.norms, (a, b.mT), strict=True):
        assert norms.norm4 == pytest.approx(np.linalg.norm(rows, 4, axis=2), rel=1e-5)
