"""What keywords declare, against outputs that PyTorch or plain bit operations made."""

import json
import weakref

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

import gemmcheck
from gemmcheck.cli.main import app
from gemmcheck.devices.library import find_device
from gemmcheck.formats.arrays import as_array, as_torch
from gemmcheck.formats.tensor_files import write_tensors
from gemmcheck.judge.stated import GatedJudge
from gemmcheck.kernels.stand_ins import stand_in_output
from gemmcheck.operation.keywords import statement_of
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipes.inputs import generate
from gemmcheck.problems.type_names import parse_type, type_name

torch = pytest.importorskip("torch")
F = torch.nn.functional
BF16, F16 = torch.bfloat16, torch.float16
CASTS = {
    "bf16": BF16,
    "f16": F16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
ACTIVATIONS = [
    ("silu", (), F.silu),
    ("gelu_erf", (), F.gelu),
    ("sigmoid", (), torch.sigmoid),
    ("tanh", (), torch.tanh),
    ("tanh", (2, 3), lambda x: 3 * torch.tanh(2 * x)),
    ("abs", (), torch.abs),
    ("exp", (), torch.exp),
    ("leakyrelu", (0.1,), lambda x: F.leaky_relu(x, 0.1)),
    ("clippedrelu", (0.5, 2), lambda x: F.threshold(x, 0.5, 0).clamp(max=2)),
    ("clippedrelu", (-0.5, 2), lambda x: F.threshold(x, -0.5, 0).clamp(max=2)),
    ("geluscaling", (-2,), lambda x: -2 * F.gelu(x, approximate="tanh")),
]


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def layer(dtype=torch.float32, m=48, n=64, k=256):
    return randn(m, k).to(dtype), (randn(k, n) / k**0.5).to(dtype)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def truncated(x):
    return (x.contiguous().view(torch.int32) >> 16 << 16).view(torch.float32).to(BF16)


def rough_tanh(x, bits=11):
    """Off by nearly the whole of that relative error, in a direction that varies quickly."""
    return (torch.tanh(x.double()) * (1 + 0.99 * 2.0**-bits * torch.sin(1e3 * x.double()).sign())).float()


def passes(result):
    assert result.verdict == "expected", result.explanation()


def named(result, verdict, kind, *words):
    assert (result.verdict, [cause.kind for cause in result.causes]) == (verdict, [kind]), str(result)
    for word in words:
        assert word in str(result), str(result)


# Activations.


@pytest.mark.parametrize(("name", "arguments", "function"), ACTIVATIONS)
def test_an_activation_is_pytorchs(name, arguments, function):
    (x, w), terms = layer(), {"activation": name, "activation_args": arguments}
    exact = function(x.double() @ w.double())
    np.testing.assert_allclose(gemmcheck.reference(x, w, **terms), exact, rtol=1e-9, atol=1e-12)
    checker = gemmcheck.Checker(x, w, **terms)
    passes(checker.check(function(x @ w)))
    assert checker.check(function(x @ w * 1.001)).verdict == "likely_bug"


@pytest.mark.parametrize("hw", [None, "gfx942", "sm_90"])
@pytest.mark.parametrize("dtype", [F16, BF16, torch.float32])
def test_swiglu(dtype, hw):
    x, w = layer(dtype)
    y = x.float() @ w.float()
    checker = gemmcheck.Checker(x, w, hw, activation="swiglu")
    passes(checker.check(swiglu(y).to(dtype)))
    named(checker.check(swiglu(y.roll(32, -1)).to(dtype)), "likely_bug", "scale", "the other factor")
    short = swiglu(x[:, :-16].float() @ w[:-16].float())
    named(checker.check(short.to(dtype)), "likely_bug", "k_range", "k = 240-255")


def test_swiglu_with_batches_and_every_term():
    x, w = randn(2, 3, 20, 64).to(CASTS["e4m3"]), randn(64, 32).to(CASTS["e4m3"])
    rows, blocks, bias, c = randn(20, 1).abs(), randn(2, 32).abs() / 8, randn(32), randn(2, 3, 20, 32)
    terms = {"a_scale": rows, "b_scale": blocks, "alpha": 0.7, "beta": 0.3, "c": c, "bias": bias}
    terms |= {"d_scale": randn(16), "activation": "swiglu"}
    y = (x.double() * rows) @ (w.double() * blocks.repeat_interleave(32, 0))
    exact = swiglu(0.7 * y + 0.3 * c.double() + bias) * terms["d_scale"]
    np.testing.assert_allclose(gemmcheck.reference(x, w, **terms), exact, rtol=1e-9, atol=1e-12)
    gemmcheck.assert_gemm(x, w, exact.to(BF16), **terms)
    unbiased = swiglu(0.7 * y + 0.3 * c) * terms["d_scale"]
    named(gemmcheck.check(x, w, unbiased.to(BF16), **terms), "likely_bug", "scale", "the bias was left out")


@pytest.mark.parametrize("dtype", [torch.int8, BF16])
def test_swiglu_of_quantised_weights(dtype):
    x, q, s = (20 * randn(24, 128)).to(dtype), (20 * randn(128, 32)).to(torch.int8), randn(32).abs() / 5e3
    checker = gemmcheck.Checker(x, q, activation="swiglu", b_scale=s)
    passes(checker.check(swiglu(x.float() @ q.float() * s)))
    assert bool(checker.check(swiglu(x.float() @ (q * s).to(BF16).float()))) == (dtype == BF16)


def test_what_swiglu_refuses():
    x, w = layer()
    with pytest.raises(gemmcheck.InputError, match=r"d is \[48, 64\], but swiglu of a @ b is \[48, 32\]"):
        gemmcheck.check(x, w, x @ w, activation="swiglu")
    with pytest.raises(gemmcheck.InputError, match="as many up columns as gate columns, but b has 63"):
        gemmcheck.reference(x, w[:, 1:], activation="swiglu")
    with pytest.raises(gemmcheck.InputError, match="halves D's columns, which a suite's problem cannot"):
        Problem(m=8, n=8, k=8, a_format="f16", b_format="f16", d_format="f16", activation="swiglu")


def test_silu_is_the_same_problem_as_swish():
    sizes = {"m": 8, "n": 8, "k": 8, "a_format": "f16", "b_format": "f16", "d_format": "f16"}
    assert Problem(**sizes, activation="silu") == Problem(**sizes, activation="swish")


# Inputs.


@pytest.mark.parametrize("stored", [torch.float32, F16])
@pytest.mark.parametrize("name", CASTS)
def test_a_cast_of_the_inputs(name, stored):
    x, w = layer(stored)
    exact = x.to(CASTS[name]).double() @ w.to(CASTS[name]).double()
    np.testing.assert_allclose(gemmcheck.reference(x, w, compute=name), exact, atol=1e-12)
    checker = gemmcheck.Checker(x, w, "gfx942" if "fnuz" in name else "sm_100", compute=name)
    result = checker.check(exact.float())
    passes(result)
    assert result.metrics["detectable_rel"] < 1e-4
    assert f"inputs cast to {name}" in result.arithmetic
    passes(gemmcheck.matches(exact.float(), lambda: x.float() @ w.float(), compute=name))
    uncast = checker.check(x.float() @ w.float())
    if CASTS[name].itemsize == 2:
        passes(uncast)
    else:
        named(uncast, "suspicious", "input_precision", f"not cast to {name}", "leave out compute")


@pytest.mark.parametrize("name", ["bf16", "e4m3"])
def test_a_cast_in_a_graph(name):
    x, w = layer()
    d = swiglu(x.to(CASTS[name]).float() @ w.to(CASTS[name]).float())
    for checker in (
        gemmcheck.Checker(x, w, "gfx950" if name == "bf16" else "sm_100", activation="swiglu", compute=name),
        gemmcheck.Checker.from_reference(lambda: swiglu(x @ w), "sm_100", compute=name),
    ):
        passes(checker.check(d))
        assert checker.check(d * (1.1 if name == "bf16" else 1.003)).verdict == "likely_bug"
    assert not gemmcheck.matches(d, lambda: swiglu(x @ w))


def test_a_cast_follows_the_scales_that_a_reference_applies():
    (x, _), q, s = layer(), (20 * randn(256, 64)).to(torch.int8), randn(64).abs()
    d = x.to(BF16).float() @ (q * s).to(BF16).float()
    passes(gemmcheck.matches(d, lambda: x @ (q * s), compute="bf16"))
    passes(gemmcheck.check(x, q, d, b_scale=s, compute="bf16"))


def test_a_cast_to_8_bits_saturates():
    x, w = np.float32([[1000, -1e9]]), np.float32([[1, 0], [0, 1]])
    assert gemmcheck.reference(x, w, compute="e4m3").tolist() == [[448, -448]]


def test_another_conversion_than_the_declared_one_is_named():
    x, w = layer()
    d = truncated(x).float() @ truncated(w).float()
    result = gemmcheck.check(x, w, d, compute="bf16")
    named(result, "suspicious", "input_precision", "A and B were truncated to bf16")
    assert "pass compute" not in str(result)


@pytest.mark.parametrize("name", CASTS)
def test_an_undeclared_cast_is_named_with_its_keyword(name):
    x, w = (side / 1000 if name.startswith("e5") else side for side in layer())
    d = x.to(CASTS[name]).float() @ w.to(CASTS[name]).float()
    result = gemmcheck.check(x, w, d.to(F16) if name == "f16" else d)
    named(result, "suspicious", "input_precision", f"A and B were rounded to {name},", f'compute="{name}"')


def test_an_undeclared_cast_is_named_through_a_short_accumulator():
    x, w = layer(k=1024)
    d = gemmcheck.emulate(x, w, "sm_90", compute="e4m3")
    named(gemmcheck.check(x, w, d, "sm_90"), "suspicious", "input_precision", 'compute="e4m3"')
    passes(gemmcheck.check(x, w, d, "sm_90", compute="e4m3"))


@pytest.mark.parametrize("seed", range(4))
def test_a_bias_in_positive_sums_is_not_blamed_on_a_cast(seed):
    x, w = randn(1, 4096, seed=seed).abs().to(BF16), randn(4096, 64).abs().to(BF16)
    exact, cast = (x.to(dtype).float() @ w.to(dtype).float() for dtype in (BF16, CASTS["e5m2"]))
    d = exact + (cast - exact).mean() * (1 + 0.1 * randn(1, 64))
    assert "input_precision" not in [cause.kind for cause in gemmcheck.check(x, w, d).causes]


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("quantised", [torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize(("groups", "scale_type"), [(1, torch.float32), (4, torch.float32), (4, None)])
def test_dequantising_first(dtype, quantised, groups, scale_type):
    x, q = layer(dtype)[0], (20 * randn(256, 64)).to(quantised)
    s = (randn(groups, 64).abs() / 100 + 0.01).to(scale_type or dtype)
    w = q.float() * s.float().repeat_interleave(256 // groups, 0)
    narrow, name = w.to(dtype).float(), "bf16" if dtype == BF16 else "f16"
    checker = gemmcheck.Checker(x, q, b_scale=s)
    first, after = checker.check(x.float() @ narrow), checker.check(x.float() @ w)
    passes(first), passes(after)
    assert f"B dequantised to {name}" in first.arithmetic
    assert "dequantised" not in after.arithmetic
    assert first.metrics["detectable_rel"] < 1e-4
    assert not checker.check(x.float() @ (w + narrow) / 2)
    assert "A dequantised" in gemmcheck.check(q.T, x.T, narrow.T @ x.float().T, a_scale=s.T).arithmetic


def test_faults_of_a_kernel_that_dequantises_first_are_named():
    x, q, s = layer(BF16)[0], (20 * randn(256, 64)).to(torch.int8), randn(4, 64).abs()
    w, checker = (q * s.repeat_interleave(64, 0)).to(BF16).float(), gemmcheck.Checker(x, q, b_scale=s)
    named(checker.check(x.float()[:, :-32] @ w[:-32]), "likely_bug", "k_range", "224-255")
    d = x.float() @ w
    d[16:32, :16] = 0
    named(checker.check(d), "likely_bug", "unwritten", "rows 16-31 of columns 0-15")


@pytest.mark.parametrize("scale", [1e-10, 1e4])
def test_dequantising_out_of_range_is_no_excuse(scale):
    x, q = layer(F16)[0], (20 * randn(256, 64)).to(torch.int8)
    d = x.float() @ (q * scale).half().float()
    assert gemmcheck.check(x, q, d, b_scale=scale).verdict == "likely_bug"


# The output's conversion.


def judges(x, w, **declared):
    """Each way to declare a conversion, with the function of the product that it checks."""
    yield gemmcheck.Checker(x, w, **declared), lambda y: y
    yield gemmcheck.Checker.from_reference(lambda: x @ w, **declared), lambda y: y
    yield gemmcheck.Checker(x, w, activation="swiglu", **declared), swiglu


def test_a_declared_truncation_is_held_to():
    x, w = layer()
    for checker, function in judges(x, w, rounding="toward_zero"):
        y = function(x @ w)
        passes(checker.check(truncated(y)))
        named(checker.check(y.to(BF16)), "suspicious", "output_rounding", 'pass rounding="nearest"')
    for checker, function in judges(x, w):
        result = checker.check(truncated(function(x @ w)))
        named(result, "suspicious", "output_rounding", "truncated to bf16", 'pass rounding="toward_zero"')


def test_faults_of_a_truncating_kernel_are_named():
    x, w = layer()
    result = gemmcheck.check(x, w, truncated(x[:, 8:] @ w[8:]), rounding="toward_zero")
    named(result, "likely_bug", "k_range", "0-7")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("exact", "nearest", "away", "toward_zero"),
    [
        (257, 256, 258, 256),
        (259, 260, 260, 258),
        (258, 258, 258, 258),
        (511, 512, 512, 510),
        (515, 516, 516, 512),
    ],
)
def test_each_rounding_admits_one_value(sign, exact, nearest, away, toward_zero):
    a, b = np.float32([[sign * exact]]), np.float32([[1]])
    for rounding, right in (("nearest", nearest), ("away", away), ("toward_zero", toward_zero)):
        checker = gemmcheck.Checker(a, b, rounding=rounding)
        values = [255, *range(256, 264, 2), 508, 510, 512, 516, 520]
        assert [x for x in values if checker.check(np.array([[sign * x]], ml_dtypes.bfloat16))] == [right]


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, np.float16]
)
def test_a_declared_saturation_is_held_to(dtype):
    largest, (x, w) = float(ml_dtypes.finfo(dtype).max), layer()
    for gated in (False, True):
        a = x * (largest**0.5 if gated else largest / 2)
        y, terms = (swiglu(a @ w).numpy(), {"activation": "swiglu"}) if gated else ((a @ w).numpy(), {})
        with np.errstate(over="ignore"):
            overflowing, clamped = y.astype(dtype), y.clip(-largest, largest).astype(dtype)
        loose, tight = (gemmcheck.Checker(a, w, saturate=saturate, **terms) for saturate in (False, True))
        passes(loose.check(overflowing)), passes(tight.check(clamped))
        named(loose.check(clamped), "suspicious", "output_rounding", "pass saturate=True")
        named(tight.check(overflowing), "likely_bug", "non_finite", "pass saturate=False")
        overflowing[y == np.abs(y).min() * np.sign(y)] = np.nan
        assert loose.check(overflowing).verdict == "likely_bug"


@pytest.mark.parametrize("name", ["e5m2", "e4m3fnuz"])
def test_a_reference_whose_own_cast_overflows(name):
    dtype, (x, w) = CASTS[name], layer()
    largest = torch.finfo(dtype).max
    x *= largest / 2

    def reference():
        return (x @ w).to(dtype)

    outputs = reference(), (x @ w).clamp(-largest, largest).to(dtype)
    for saturate, verdicts in ((None, [True, True]), (False, [True, False]), (True, [False, True])):
        assert [bool(gemmcheck.matches(d, reference, saturate=saturate)) for d in outputs] == verdicts


def test_truncation_never_overflows():
    checker = gemmcheck.Checker(np.float32([[1e5], [1]]), np.float32([[1]]), rounding="toward_zero")
    assert [bool(checker.check(np.float16([[x], [1]]))) for x in (65504, np.inf)] == [True, False]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"roundng": "away"}, "unknown keyword 'roundng'; did you mean rounding"),
        ({"rounding": "towards_zero"}, "did you mean toward_zero"),
        ({"saturate": "no"}, "saturate must be True or False"),
        ({"saturate": False}, "needs an output with an infinity or a NaN, and i32 has none"),
        ({"compute": "bf16"}, "applies to f32 and 16-bit inputs, but these are i8 and i8"),
    ],
)
def test_bad_declarations(keywords, words):
    a = torch.ones(32, 32, dtype=torch.int8)
    d = torch._int_mm(a, a)
    with pytest.raises(gemmcheck.InputError, match=words):
        gemmcheck.check(a, a, d, **keywords)
    with pytest.raises(gemmcheck.InputError, match=words):
        gemmcheck.matches(d, lambda: torch._int_mm(a, a), **keywords)


# Near misses that nothing declares.


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize(
    ("declared", "meant", "form"), [("gelu", "gelu_erf", "none"), ("gelu_erf", "gelu", "tanh")]
)
def test_the_other_form_of_gelu(dtype, declared, meant, form):
    x, w = layer(dtype)
    d = F.gelu(x.float() @ w.float(), approximate=form).to(dtype)
    named(
        gemmcheck.check(x, w, d, activation=declared), "suspicious", "approximation", f'activation="{meant}"'
    )


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize(
    ("activation", "eager", "words"),
    [
        ("silu", lambda y, b, r: F.silu(r(y + b)), "after adding the bias, before the activation, in"),
        ("silu", lambda y, b, r: F.silu(r(r(y) + b)), ", and again after adding the bias, in"),
        ("silu", lambda y, b, r: F.silu(r(y) + b), "before the epilogue had finished, in"),
        ("gelu", lambda y, b, r: F.gelu(r(y + b)), "before the activation; the erf form of GELU was applied"),
    ],
)
def test_eager_roundings(dtype, activation, eager, words):
    (x, w), bias = layer(dtype), randn(64).to(dtype)
    d = eager(x.float() @ w.float(), bias.float(), lambda y: y.to(dtype).float()).to(dtype)
    result = gemmcheck.check(x, w, d, bias=bias, activation=activation)
    named(result, "suspicious", "output_rounding", words, "`matches`", f".to({dtype})")


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("widened", [False, True])
def test_autocast(dtype, widened):
    (x, w), bias, name = layer(), randn(64), "bf16" if dtype == BF16 else "f16"
    with torch.autocast("cpu", dtype=dtype):
        plain, full = x @ w, F.silu(F.linear(x, w.T, bias))
    for d, terms in ((plain, {}), (full, {"bias": bias, "activation": "silu"})):
        result = gemmcheck.check(x, w, d.float() if widened else d, **terms)
        named(result, "suspicious", "input_precision", f"A and B were rounded to {name}", f'compute="{name}"')
    passes(gemmcheck.check(x, w, plain, compute=name))


@pytest.mark.parametrize(
    ("spoil", "words"), [(np.negative, "the sign is wrong"), (lambda _: np.inf, "infinity")]
)
def test_a_stray_value_is_not_blamed_on_an_activation(spoil, words):
    x, w = layer()
    d = (x @ w * 1e3).numpy()
    place = np.unravel_index(d.argmin() if spoil is np.negative else d.argmax(), d.shape)
    d[place] = spoil(d[place])
    assert words in str(gemmcheck.check(x, w, d, alpha=1e3))


# Approximate instructions.

WITH_TANH = {
    "gelu": lambda x, tanh: x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
    "silu": lambda x, tanh: x / 2 * (1 + tanh(x / 2)),
    "sigmoid": lambda x, tanh: (1 + tanh(x / 2)) / 2,
    "tanh": lambda x, tanh: tanh(x),
}


@pytest.mark.parametrize("dtype", [torch.float32, F16])
@pytest.mark.parametrize("activation", WITH_TANH)
def test_an_approximate_tanh_passes_only_where_the_device_has_one(activation, dtype):
    x, w = layer(F16)
    d = WITH_TANH[activation](x.float() @ w.float(), rough_tanh).to(dtype)
    function = getattr(F, activation) if activation != "gelu" else lambda y: F.gelu(y, approximate="tanh")
    passes(gemmcheck.check(x, w, d, "sm_90", activation=activation))
    passes(gemmcheck.matches(d, lambda: function(x.float() @ w.float()), "sm_90"))
    for hw in (None, "gfx942"):
        result = gemmcheck.check(x, w, d, hw, activation=activation)
        named(result, "suspicious", "approximation", "good to 11 bits")
    coarse = WITH_TANH[activation](x.float() @ w.float(), lambda y: rough_tanh(y, 10)).to(dtype)
    result = gemmcheck.check(x, w, coarse, "sm_90", activation=activation)
    named(result, "suspicious", "approximation", "good to 10 bits")


def test_an_approximate_tanh_in_a_graph():
    x, w = layer(F16)
    gate, up = (x.float() @ w.float()).chunk(2, -1)
    d = WITH_TANH["silu"](gate, rough_tanh) * up
    passes(gemmcheck.matches(d, lambda: swiglu(x.float() @ w.float()), "sm_90"))
    named(gemmcheck.matches(d, lambda: swiglu(x.float() @ w.float())), "suspicious", "approximation")


def test_a_softmax_may_flush_where_the_exponential_does():
    x, w = torch.eye(2), torch.tensor([[0.0, -88], [-89, 0]])
    d = torch.eye(2)
    passes(gemmcheck.matches(d, lambda: (x @ w).softmax(-1), "gfx942"))
    assert not gemmcheck.matches(d, lambda: (x @ w).softmax(-1), "gaudi2")


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda y: F.silu(y + 1e-4 * randn(48, 64, seed=1)),
        lambda y: F.silu(y) * torch.where(randn(48, 64, seed=1) > 2.9, 1.0002, 1),
        lambda y: F.silu(y) * 1.0001,
    ],
)
def test_other_small_errors_are_not_blamed_on_tanh(spoilt):
    x, w = layer(F16)
    result = gemmcheck.check(x, w, spoilt(x.float() @ w.float()), activation="silu")
    assert result.verdict == "likely_bug"
    assert "tanh" not in str(result)


def test_errors_where_tanh_is_saturated_are_not_blamed_on_it():
    x, w = (side.abs() for side in layer(F16))
    d = F.gelu(x.float() @ w.float(), approximate="tanh") * (1 + 1e-4 * randn(48, 64).sign())
    assert gemmcheck.check(x, w, d, activation="gelu").verdict == "likely_bug"


def test_a_checker_of_a_graph_is_freed_without_a_collection():
    x, w = layer()
    judge = GatedJudge(statement_of(x, w, activation="swiglu"), None)
    passes(judge.judge(swiglu(x @ w).numpy()))
    inner = weakref.ref(judge._judge)
    del judge
    assert inner() is None


# Suites.


@pytest.mark.parametrize("kernel", ["host", "emulated"])
@pytest.mark.parametrize(("stored", "name"), [("f32", "bf16"), ("f32", "e5m2"), ("bf16", "e4m3")])
def test_a_problem_may_declare_a_cast(kernel, stored, name):
    problem = Problem(m=24, n=16, k=96, a_format=stored, b_format=stored, d_format="f32", compute=name)
    assert Problem(m=24, n=16, k=96, **parse_type(type_name(problem))) == problem
    tensors = generate(problem)
    a, b = (as_torch(tensors[side]).to(CASTS[name]).double() for side in "ab")
    d = stand_in_output(kernel, problem, tensors, find_device("sm_100")).d
    np.testing.assert_allclose(d, a @ b, atol=1e-5)


# The command.


def command(*arguments):
    ran = CliRunner().invoke(app, ["check", *map(str, arguments), "--json"])
    return json.loads(ran.stdout)["verdict"]


def test_the_command_takes_them_as_flags_and_from_files(tmp_path):
    x, w = layer()
    d = truncated(swiglu(x.to(CASTS["e4m3"]).float() @ w.to(CASTS["e4m3"]).float()))
    tensors = {name: as_array(tensor) for name, tensor in zip("abd", (x, w, d), strict=True)}
    settings = {"activation": "swiglu", "compute": "e4m3", "rounding": "toward_zero"}
    write_tensors(bare := tmp_path / "bare.safetensors", tensors, {})
    write_tensors(full := tmp_path / "full.safetensors", tensors, settings)
    assert command(full, "--hw", "sm_100") == "expected"
    assert command(bare, *(f"--{name}={value}" for name, value in settings.items())) == "expected"
    assert command(full, "--hw", "sm_100", "--rounding", "nearest") == "suspicious"


def test_saturate_may_be_false_in_any_file(tmp_path):
    x, w = layer()
    tensors = {"a": x * 3e4, "b": w, "d": (x * 3e4 @ w).to(CASTS["e5m2"])}
    arrays = {name: as_array(tensor) for name, tensor in tensors.items()}
    write_tensors(text := tmp_path / "text.safetensors", arrays, {"saturate": "False"})
    torch.save(tensors | {"saturate": False}, pickled := tmp_path / "pickled.pt")
    torch.save(tensors | {"saturate": torch.tensor(False)}, boxed := tmp_path / "boxed.pt")
    torch.save(tensors, bare := tmp_path / "bare.pt")
    assert {command(text), command(pickled), command(boxed), command(bare, "--no-saturate")} == {"expected"}
    assert {command(bare), command(text, "--saturate")} == {"likely_bug"}
