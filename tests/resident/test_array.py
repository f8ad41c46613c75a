"""An array on a device gives what NumPy gives."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.operation.erfc import _in_place, erfc
from gemmcheck.resident.places import NotOnDevice, beside, gathered, is_on_device, strided

torch = pytest.importorskip("torch")
Resident = pytest.importorskip("gemmcheck.resident.array").Resident
ELEMENTWISE = pytest.importorskip("gemmcheck.resident.ufuncs").ELEMENTWISE
UncertifiedError = pytest.importorskip("gemmcheck.resident.products").UncertifiedError

PLACE = Resident.of(torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu"))
STORED = [*dict.fromkeys(row.dtype for row in FORMATS.values() if row.kind != "complex")]
TYPES = [*map(np.dtype, ("bool", "i1", "u1", "u2", "i4", "u4", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16))]
SPECIAL = [0.0, -0.0, 0.5, -1.5, 2.5, 1.0, 5e-324, 1e-40, 1e300, np.inf, -np.inf, np.nan]
APPROXIMATE = np.cos, np.exp, np.exp2, np.hypot, np.log, np.log2, np.power, np.sin, np.sqrt, np.tanh


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


def values(dtype, shape, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        return (
            rng.integers(-(2**40), 2**40, shape).astype(dtype)
            if dtype.kind != "b"
            else rng.random(shape) < 0.5
        )
    return np.where(rng.random(shape) < 0.3, rng.choice(SPECIAL, shape), 9 * rng.normal(size=shape)).astype(
        dtype
    )


def assert_same(found, wanted, ulps=0):
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if ulps and wanted.dtype.kind == "f":
        info = np.finfo(wanted.dtype)
        np.testing.assert_allclose(found, wanted, ulps * info.eps, info.smallest_normal)
    else:
        np.testing.assert_array_equal(
            *(x.astype(float) if x.dtype.kind == "V" else x for x in (found, wanted))
        )


@pytest.mark.parametrize("way", [-np.inf, np.inf])
def test_a_power_of_two_has_a_whole_logarithm_though_a_gpu_errs(way, monkeypatch):
    log2, exponents = torch.log2, np.arange(-140.0, 140.0)
    monkeypatch.setattr(torch, "log2", lambda x: log2(x).nextafter(torch.full_like(x, way)))
    assert_same(np.log2(beside(PLACE, 2**exponents)), exponents)
    assert_same(np.exp2(beside(PLACE, exponents)), 2**exponents)


@pytest.mark.parametrize("ufunc", ELEMENTWISE, ids=lambda ufunc: ufunc.__name__)
def test_functions_of_elements(ufunc):
    rng = np.random.default_rng(0)
    pairs = [
        ("f8", "f8"),
        ("f8", 3.0),
        (0.1, "f8"),
        ("f4", 0.1),
        ("i8", "bool"),
        ("u2", 1023),
        ("bool", "bool"),
    ]
    for seed, kinds in enumerate([*pairs, *(rng.choice(np.array(TYPES), 2) for _ in range(12))]):
        sides = zip(kinds[: ufunc.nin], ((5, 1, 8), (3, 8)), strict=False)
        inputs = [x if type(x) in (int, float) else values(x, shape, seed + len(shape)) for x, shape in sides]
        if ufunc is np.fmod:  # PyTorch's is NaN where the quotient overflows
            inputs = [
                np.where(abs(x) < 1e-30, 0, x.clip(-1e3, 1e3)) if np.ndim(x) and x.dtype.kind in "fV" else x
                for x in inputs
            ]
        arrays = [place for place, x in enumerate(inputs) if np.ndim(x)]
        try:
            wanted = ufunc(*inputs)
        except (TypeError, ValueError):
            continue
        for placed in ({*arrays}, {*arrays[:1]}, {*arrays[1:]}):
            found = ufunc(*(beside(PLACE, x) if place in placed else x for place, x in enumerate(inputs)))
            assert_same(found, wanted, 4 * (ufunc in APPROXIMATE))
            assert is_on_device(found) or not placed or seed


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_every_format_is_widened_and_narrowed_alike(dtype):
    bits = min(16, next(row.bits for row in FORMATS.values() if row.dtype == dtype))
    stored = (
        np.arange(2**bits).astype(f"u{dtype.itemsize}").view(dtype)
        if dtype.itemsize < 4
        else values(dtype, 99)
    )
    for wide in (np.float32, np.float64):
        found = beside(PLACE, stored).astype(wide)
        assert is_on_device(found)
        assert_same(found, stored.astype(wide))
    every = np.unique(stored.astype(float)[np.isfinite(stored.astype(float))])
    ties = every[1:] / 2 + every[:-1] / 2
    beyond = [] if dtype.kind in "iu" or "int" in dtype.name else [3 * every, every[:0]]
    for wide in (every, ties, np.nextafter(ties, np.inf), *beyond):
        for source in (wide, wide.astype(np.float32)) if dtype != np.int32 else (wide,):
            assert_same(beside(PLACE, source).astype(dtype), source.astype(dtype))


@st.composite
def indexed(draw):
    shape = draw(shapes.array_shapes(min_dims=1, max_dims=4, max_side=4))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    index = [
        draw(
            st.sampled_from([rng.integers(-side, side, own) for own in ((), (3,), (2, 1))])
            | st.integers(-side, side - 1)
            | st.slices(side)
        )
        for side in shape
    ]
    start, extra = draw(st.integers(0, len(shape))), draw(st.sampled_from([[], [None], [...]]))
    index[start : start + (extra == [...])] = extra
    return shape, (*index,)


@settings(max_examples=200)
@given(indexed())
def test_indices_pick_the_same_elements(case):
    shape, index = case
    host = np.arange(np.prod(shape), dtype=float).reshape(shape)
    device = beside(PLACE, host)
    assert_same(device[index], host[index])
    if not any(isinstance(x, slice) and (x.step or 1) < 0 for x in index):
        assert_same(gathered(device, index), host[index])
        device[index] = host[index] = -host[index]
        assert_same(device, host)


def test_an_index_out_of_bounds_never_reaches_the_device():
    for index in (np.array([3]), (..., np.array([[-3]])), (np.array([0]), 2)):
        with pytest.raises(IndexError, match="an index is out of bounds"):
            beside(PLACE, np.zeros((3, 2)))[index]


def in_place(x):
    y = x.copy()
    y[0] += x[1]
    y /= 3
    y[:, 1:] += y[:, :-1]
    y[x > 3] = 0
    return np.maximum(y, 2.0, out=y, where=x < 0)


def added_at(x):
    total = beside(x, np.zeros(4))
    np.add.at(
        total, np.array([0, 3, 0, 0, 1]), np.rint(np.nan_to_num(x[0, 0], posinf=0, neginf=0).clip(-99, 99))
    )
    return total


STAYING = [
    in_place,
    added_at,
    erfc,
    lambda x: x.mT.reshape(-1, 4).T,
    lambda x: x.transpose(2, 0, 1).swapaxes(0, 1).ravel(),
    lambda x: x.repeat(3, 1).take(np.array([5, 0]), axis=-2),
    lambda x: np.broadcast_to(x[:, :1], (2, 3, 4, 5)).copy(),
    lambda x: np.concatenate([x, np.ones((3, 4, 1), np.float32)], -1),
    lambda x: np.where(x, 1, 0.5),
    lambda x: np.where(x > 0, x.astype(np.float32), 2),
    lambda x: x.clip(-1, None) + np.clip(x, 0, 2) + x.clip(min=3),
    lambda x: np.nan_to_num(x, posinf=0.0),
    lambda x: np.frexp(x)[0],
    lambda x: np.frexp(x)[1] * np.isfinite(x),
    lambda x: x.view(np.int64) & np.int64(0x7FF << 52),
    lambda x: x.astype(np.float32).view("u4")[1:] != x.astype(np.float32).view("u4")[:-1],
    lambda x: x.max(axis=-1, keepdims=True, initial=-np.inf),
    lambda x: x.min(axis=1),
    lambda x: x.any(axis=(0, 1)),
    lambda x: (x > 0).sum(axis=1),
    lambda x: np.sort(x.ravel()),
    lambda x: np.diff(x),
    lambda x: np.abs(x).cumsum(1),
    lambda x: np.abs(x).mean(axis=2, keepdims=True),
    lambda x: np.vecdot(x, x),
    lambda x: strided(x.ravel()[2:], (3, 2), (1, 7)),
    lambda x: np.full((2, 3), x[0, 0, :3], np.float64, like=x),
    lambda x: np.ones((2, 3), bool, like=x),
    lambda x: np.arange(1.0, 5, like=x),
    lambda x: np.bincount(np.arange(3, like=x), minlength=5),
    lambda x: beside(x, np.lib.stride_tricks.sliding_window_view(np.arange(9) < 4, 5)[:4][::-1]),
]
SAMPLES = [
    lambda x: x[1, 2, 3],
    lambda x: x[x > 1],
    lambda x: x[np.array([0, 2]), np.array([[1], [3]])],
    lambda x: x.take(np.array([0, 59, 7])),
    lambda x: x.max(),
    lambda x: x.max(where=np.isfinite(x), initial=0.0),
    lambda x: x[:0].max(initial=0.0),
    lambda x: x.argmax(),
    lambda x: np.nan_to_num(x).argmin(),
    lambda x: np.count_nonzero(x),
    lambda x: np.flatnonzero(x > 0),
    lambda x: np.array_equal(x, x),
    lambda x: np.array_equal(x, x, equal_nan=True),
    lambda x: np.unique(x),
    lambda x: x.tolist(),
]


@pytest.mark.parametrize("function", STAYING + SAMPLES)
def test_functions_of_arrays(function):
    for seed in range(3):
        host = values(float, (3, 4, 5), seed)
        found = function(beside(PLACE, host))
        assert is_on_device(found) == (function in STAYING)
        assert_same(found, function(host), 64)


def test_nothing_is_written_to_a_copy_unseen():
    x = beside(PLACE, np.zeros(3))
    with pytest.raises(ValueError, match="read-only"):
        x.fill(1)
    with pytest.raises(NotOnDevice):
        _in_place(x)
    np.arctan2(np.ones(3), x, out=x)
    assert_same(x, np.full(3, np.pi / 2))


def test_a_twin_has_the_same_strides_and_memory():
    whole, memories = beside(PLACE, values(ml_dtypes.bfloat16, (4, 6))), {}
    twins = [x.twin(memories) for x in (whole, whole[1:, ::2].T)]
    assert_same(twins[1], np.asarray(whole)[1:, ::2].T)
    assert twins[1].strides == (4, 12)
    assert np.shares_memory(*twins)


def wrong_element(product):
    product[-1, 3, 2] *= 1 + 2.0**-24
    return product


@pytest.mark.parametrize("fault", [None, wrong_element, torch.zeros_like, lambda x: x.float().double()])
def test_a_product_is_certified(fault, monkeypatch):
    rng, matmul = np.random.default_rng(0), torch.matmul
    x, y = rng.normal(size=(2, 30, 50)), rng.normal(size=(50, 20)) * np.logspace(-30, 30, 20)
    x[0, 3], y[:, 5] = 0, 0
    if fault is None:
        with torch.autocast(PLACE.tensor.device.type):
            assert_same(beside(PLACE, x) @ y, x @ y, 2**16)
    else:
        monkeypatch.setattr(torch, "matmul", lambda x, y: fault(matmul(x, y)) if y.shape[-1] > 1 else x @ y)
        with pytest.raises(UncertifiedError):
            beside(PLACE, x) @ y
