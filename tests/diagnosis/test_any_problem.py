"""Garbage in the output of any problem, however odd, is a bug that is told of without an exception."""

import numpy as np
import pytest

import gemmcheck
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode

TYPES = [
    ("f64", "f64"),
    ("f32", "f32"),
    ("f16", "f16"),
    ("bf16", "f32"),
    ("e4m3", "bf16"),
    ("e5m2fnuz", "e4m3fnuz"),
    ("e2m1", "f16"),
    ("e3m2", "f32"),
    ("i8", "i32"),
    ("i8", "i8"),
    ("c64", "c64"),
    ("c128", "c128"),
]


def odd_problem(rng):
    inputs, output = (FORMATS[name] for name in TYPES[rng.integers(len(TYPES))])
    is_complex = inputs.kind == "complex"
    batch = [(), (), (3,), (2, 2)][rng.integers(4)]
    m, n = rng.choice([1, 2, 7, 33], 2)
    k = int(rng.choice([0, 1, 2, 31, 64, 100]))

    def tensor(*shape):
        return encode(3 * rng.normal(size=(*shape[:-1], shape[-1] * (1 + is_complex))), inputs)

    a, b = tensor(*batch, m, k), tensor(k, n)
    if k and inputs.bits >= 16 and rng.random() < 0.15:
        a[..., 0, 0] = rng.choice([np.nan, np.inf])
    terms = {
        "alpha": rng.choice([0, -0.3, 2]) + (0.5j if is_complex else 0),
        "bias": rng.normal(size=[(n,), (m, 1)][rng.integers(2)]),
        "activation": None if is_complex else [None, "relu", "gelu", "swish"][rng.integers(4)],
        "d_scale": 0.7,
        "beta": rng.choice([0, 1.5]),
    }
    terms = {name: term for name, term in terms.items() if rng.random() < 0.3}
    if "beta" in terms:
        terms["c"] = rng.normal(size=(*batch, m, n))
    if inputs.bits <= 8 and inputs.kind == "float" and k > 32:
        terms["a_scale"] = (2.0 ** rng.integers(-2, 2, (m, -(-k // 32)))).astype(FORMATS["e8m0"].dtype)
    return a, b, terms, output


@pytest.mark.parametrize("seed", range(40))
def test_garbage(seed):
    rng = np.random.default_rng(seed)
    a, b, terms, output = odd_problem(rng)
    exact = gemmcheck.reference(a, b, **terms)
    values = np.nan_to_num(exact.view(np.float64), posinf=0, neginf=0).clip(output.lowest, output.largest)
    wrong = rng.random(values.shape) < rng.choice([0, 0.1, 1])
    wrong.flat[rng.integers(wrong.size)] = True
    garbage = -np.copysign(5 + 100 * rng.random(values.shape), values)
    if output.kind != "integer" and np.isfinite(exact).all() and rng.random() < 0.2:
        garbage = np.nan
    result = gemmcheck.check(a, b, encode(np.where(wrong, garbage, values), output), **terms)
    assert result.verdict == "likely_bug"
    assert result.causes[0].kind in ("region", "unexplained", "non_finite", "unwritten"), str(result)
