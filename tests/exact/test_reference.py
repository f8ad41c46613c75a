import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmcheck
from gemmcheck.exact import blocks
from gemmcheck.exact.reference import Reference, reference_of, sums_of
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.decoding import decode
from gemmcheck.operation.keywords import operation_of
from gemmcheck.operation.operand import Operand
from gemmcheck.problems.problem import MX, NVFP4, Problem
from gemmcheck.problems.recipes.inputs import generate
from tests.exact.operands import everywhere, exact_product, fp4, fractions, operand, running_sums

ELEMENTS = [name for name, row in FORMATS.items() if row.kind in ("float", "integer") and name != "tf32"]


def assert_true_to_its_word(a, b):
    reference, truth = reference_of(a, b), exact_product(a, b)
    errors = abs(fractions(reference.sums) - truth)
    bounds = fractions(everywhere(reference.error, truth)) + abs(truth) / 2**53
    assert np.all(errors == 0) if reference.exact else np.all(errors <= bounds)
    assert sums_of(a, b).tobytes() == reference.sums.tobytes()
    return reference


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    names=st.tuples(*[st.sampled_from(ELEMENTS)] * 2),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 5), st.integers(1, 40)),
    octaves=st.sampled_from([0, 4, 40]),
    seed=st.integers(0, 999),
)
def test_any_two_formats_against_fractions(names, shape, octaves, seed):
    rng, (batch, m, n, k) = np.random.default_rng(seed), shape
    sizes = (batch, m, k), (batch, n, k)
    values = (rng.uniform(-99, 99, size) * 2.0 ** rng.integers(-octaves, 1, size) for size in sizes)
    assert_true_to_its_word(*map(operand, values, names))


@pytest.mark.parametrize("name", ["bf16", "e4m3", "f32", "f64"])
def test_strides_change_nothing(name):
    rng = np.random.default_rng(0)
    a, b = (operand(rng.integers(-9, 9, (2, rows, 301)), name).values for rows in (11, 13))
    expected = a.astype(np.float64) @ b.astype(np.float64).swapaxes(1, 2)
    transposed, reversed_, spaced = (
        np.asfortranarray(a),
        a[:, ::-1, ::-1].copy()[:, ::-1, ::-1],
        a.repeat(2, 2)[..., ::2],
    )
    for view in transposed, reversed_, spaced, a.swapaxes(1, 2).copy().swapaxes(1, 2):
        assert np.array_equal(gemmcheck.reference(view, b.swapaxes(1, 2)), expected)


@pytest.mark.parametrize("name", [name for name, row in FORMATS.items() if row.bits <= 16])
def test_every_code_decodes_as_its_library_says(name):
    format = FORMATS[name]
    codes = np.arange(2**format.bits, dtype=f"u{format.dtype.itemsize}").view(format.dtype).reshape(1, 4, -1)
    for view in codes, codes.swapaxes(1, 2), codes.reshape(1, -1, 2)[:, 1:].swapaxes(1, 2):
        with np.errstate(invalid="ignore"):
            assert np.array_equal(decode(view), view.astype(np.float64), equal_nan=True)


@pytest.mark.parametrize("name", ["bf16", "i8", "f64"])
@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (1, 0, 3, 4), (1, 2, 0, 4), (2, 2, 3, 0)])
def test_nothing_to_add(name, shape):
    batch, m, n, k = shape
    reference = reference_of(operand(np.ones((batch, m, k)), name), operand(np.ones((batch, n, k)), name))
    assert reference.exact
    assert reference.sums.shape == (batch, m, n)
    assert not reference.sums.any()


@pytest.mark.parametrize("name", ["bf16", "f16", "e5m2", "f32", "f64"])
@pytest.mark.parametrize("shape", [(5, 6), (6, 5)])
@pytest.mark.parametrize("on_grid", [True, False])
def test_non_finite_values_spoil_only_their_rows(name, shape, on_grid):
    rng = np.random.default_rng(1)
    x, y = (rng.integers(1, 5, (rows, 600)) * 1.0 for rows in shape)
    if not on_grid:
        x, y = (side * 2.0 ** rng.integers(-16, 12, side.shape) for side in (x, y))
    x[0, 3], x[1, 599], x[2, :2], y[0, 3], y[1, 300] = np.inf, -np.nan, (np.inf, -np.inf), 0, -np.inf
    a, b = operand(x, name), operand(y, name)
    reference = reference_of(a, b)
    with np.errstate(invalid="ignore"):
        expected = (a.dense()[:, :, None] * b.dense()[:, None]).sum(axis=3)
    np.testing.assert_allclose(reference.sums, expected, rtol=1e-13)
    assert reference.exact == on_grid
    assert set(reference.sums[np.isnan(expected)].view(np.int64)) == {np.float64(np.nan).view(np.int64)}


def test_zero_is_never_negative():
    sums = reference_of(operand([[-0.0, -0.0], [1, -1]], "bf16"), operand([[1, 1], [-0.0, 0]], "bf16")).sums
    assert sums.tobytes() == bytes(32)


@pytest.mark.parametrize(("largest", "exact"), [(2**26 - 1, True), (2**26 + 1, False)])
def test_exactness_ends_where_sums_pass_53_bits(largest, exact):
    a = operand([[largest, largest - 2, 1]], "i32")
    assert assert_true_to_its_word(a, a).exact == exact


def test_each_batch_has_its_own_proof():
    broad, plain = [[2.0**40, 1]], [[1, 1]]
    assert assert_true_to_its_word(operand([broad, plain], "f32"), operand([plain, broad], "f32")).exact


@pytest.mark.parametrize("recipe", ["uniform", "normal", "positive", "integers"])
@pytest.mark.parametrize(
    ("name", "scaling"), [("bf16", None), ("f16", None), ("e5m2", None), ("e4m3", MX), ("e2m1", NVFP4)]
)
def test_recipes_on_a_grid_are_exact_at_full_depth(recipe, name, scaling):
    formats = {"a_format": name, "b_format": name, "d_format": "bf16", "a_scale": scaling, "b_scale": scaling}
    operation = operation_of(**generate(Problem(m=2, n=3, k=65536, recipe=recipe, **formats)))
    reference = reference_of(operation.a, operation.b)
    x, y = ((side.dense() * 2.0**22).astype(np.int64).astype(object) for side in (operation.a, operation.b))
    assert reference.exact
    assert np.all(fractions(reference.sums) * 2**44 == x @ y.swapaxes(1, 2))


def test_limit_data_bound_what_they_describe():
    rng = np.random.default_rng(2)
    a, b = fp4(rng, 3, 2048), fp4(rng, 4, 2048)
    reference, products = reference_of(a, b), a.dense()[:, :, None] * b.dense()[:, None]
    assert np.all(fractions(reference.peak) == abs(running_sums(a, b)[..., 255::256]).max(axis=3))
    assert np.all(reference.spread[:, :, :] >= np.sqrt(np.square(products).sum(axis=3)))
    assert np.all(reference.largest[:, :, :] >= abs(products).max(axis=3))
    assert not np.any(products % reference.grid[:, :, :][..., None])


def test_spikes_that_never_meet_do_not_inflate_the_spread():
    x, y = np.full((2, 2, 512), 2.0**-10)
    x[:, 0] = y[:, 1] = 1
    reference = reference_of(operand(x, "bf16"), operand(y, "bf16"))
    np.testing.assert_allclose(reference.spread[:, :, :], np.sqrt(np.square(x) @ np.square(y).T)[None])


def test_float64_gets_a_better_reference_than_float64():
    rng = np.random.default_rng(3)
    a, b = (operand(rng.standard_normal((rows, 1500)), "f64") for rows in (3, 4))
    reference, truth = assert_true_to_its_word(a, b), exact_product(a, b)
    assert np.array_equal(reference.sums, truth.astype(np.float64))
    assert everywhere(reference.error, truth).max() < 2.0**-53 * abs(truth).max() * 10


def test_float64_of_any_range():
    rng = np.random.default_rng(4)
    exponents = rng.integers(-1000, 1000, 50)
    x, y = (
        np.ldexp(rng.standard_normal((3, 50)), exponents),
        np.ldexp(rng.standard_normal((2, 50)), -exponents),
    )
    x[:, 7], y[:, 7] = 1e300, 0
    reference = assert_true_to_its_word(operand(x, "f64"), operand(y, "f64"))
    assert reference.error[:, :, :].max() < 1e-15


@pytest.mark.parametrize("values", [[2.0**600, 2.0**-600], [2.0**-600], [2.0**600]])
def test_float64_that_loses_a_product_is_not_called_exact(values):
    assert not reference_of(operand([values], "f64"), operand([values], "f64")).exact


def test_small_whole_numbers_in_float64_are_exact():
    rng = np.random.default_rng(5)
    a, b = (operand(rng.integers(-9, 9, (rows, 70)), "f64") for rows in (1, 3))
    assert 0 in a.values
    assert assert_true_to_its_word(a, b).exact


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_block_scales_beyond_float32(scale):
    rng = np.random.default_rng(5)
    a, b = (
        operand(rng.standard_normal((2, 64)), "e4m3", np.full((2, 2), s), "f64") for s in (scale, 1 / scale)
    )
    assert_true_to_its_word(a, b)


@pytest.mark.parametrize("name", ["bf16", "f64"])
def test_working_memory_does_not_grow_with_k(name, monkeypatch):
    monkeypatch.setattr(blocks, "_LONGEST_STEP", 256)
    row = operand(np.random.default_rng(6).standard_normal(8192), name).values

    def most_memory(k):
        side = Operand(np.broadcast_to(row[..., :k], (1, 32, k)))
        tracemalloc.start()
        reference_of(side, side)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    most_memory(300)  # compiles
    assert most_memory(8192) < 1.25 * most_memory(1024)


def test_progress_rises_to_one():
    for name in "bf16", "f64":
        shares, a = [], operand(np.random.default_rng(7).standard_normal((2, 2048)), name)
        reference_of(a, a, shares.append)
        assert shares == sorted(shares)
        assert 0 < shares[0] <= Fraction(1, 8)
        assert shares[-1] == 1


def test_a_reference_survives_as_tensors():
    a = operand(np.random.default_rng(8).standard_normal((3, 9)), "f64")
    tensors = reference_of(a, a).tensors()
    again = Reference.from_tensors(tensors)
    assert (again.engine, again.exact) == ("float64", False)
    assert all(np.array_equal(tensor, again.tensors()[name]) for name, tensor in tensors.items())
