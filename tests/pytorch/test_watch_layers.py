"""`watch` on linear layers, and on what replaces or extends them."""

import copy
from contextlib import nullcontext

import pytest

import gemmcheck
from tests.pytorch.watching import (
    BF16,
    MODES,
    Calling,
    F,
    K,
    N,
    in_numpy,
    mlp,
    nn,
    subclass,
    switched,
    tiled_gemm,
    titles,
    torch,
    verdicts,
    watched,
)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, BF16, torch.float16, torch.float64])
def test_each_linear_layer_is_checked_once_and_computes_the_same(mode, dtype):
    model, x = mlp().to(dtype), torch.randn(5, 3, K, dtype=dtype)
    for given in (x, x.transpose(0, 1), x[0, 0]):  # F.linear adds the bias by itself for the second
        with MODES[mode]():
            with gemmcheck.watch(model) as seen:
                output = model(given)
            assert torch.equal(output, model(given))
        assert seen
        assert titles(seen) == ["0", "2"]
    assert str(seen) == "2 products: 2 expected"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        in_numpy,
        lambda layer, x, k: tiled_gemm(x, layer.weight, k) + layer.bias,
        lambda layer, x, k: F.linear(x[..., :k], layer.weight[:, :k], layer.bias),
    ],
    ids=["numpy", "custom_op", "pytorch"],
)
def test_a_replaced_kernel_is_checked(kernel, patched, mode):
    for k in (K, 64):
        model = mlp(nn.Linear if patched else subclass(lambda layer, x, k=k: kernel(layer, x, k))).to(BF16)
        if patched:
            model[0].forward = lambda x, layer=model[0], k=k: kernel(layer, x, k)
        with MODES[mode]():
            seen = watched(model, torch.randn(2, 16, K, dtype=BF16))
        assert verdicts(seen) == {"0": "expected" if k == K else "likely_bug", "2": "expected"}
        assert len(seen.results) == 2
    (failure,) = seen.failures
    assert not seen
    assert "64" in str(failure.causes[0])
    assert f"0: likely_bug\n  {failure.causes[0]}" in repr(seen)
    assert failure.ratios is not None
    assert seen.results[1].ratios is None


def test_a_patched_f_linear_is_caught(monkeypatch):
    monkeypatch.setattr(F, "linear", lambda x, weight, bias=None: x @ weight.T)
    assert verdicts(watched(mlp(), torch.randn(8, K))) == {"0": "likely_bug", "2": "expected"}


def test_bookkeeping_does_not_excuse_a_wrong_layer():
    def forward(layer, x):
        layer.peak.copy_(x.exp().max())
        return F.linear(x, layer.weight, layer.bias) * 1.01

    seen = watched(mlp(subclass(forward, peak=lambda: torch.zeros(()))), torch.randn(8, K))
    assert [result.name for result in seen.failures] == ["0"]


def test_a_kernel_may_overwrite_its_input():
    def forward(layer, x):
        output = in_numpy(layer, x)
        x.zero_()
        return output

    assert watched(mlp(subclass(forward)), torch.randn(8, K))


def fake_quantised(layer, x):
    scale = layer.weight.abs().max() / 7
    return F.linear(x, (layer.weight / scale).round() * scale, layer.bias)


LORA = {"down": lambda: nn.Parameter(torch.randn(4, K)), "up": lambda: nn.Linear(4, N, bias=False)}
MORE_THAN_LINEAR = {
    "lora": (lambda layer, x: nn.Linear.forward(layer, x).add_(layer.up(x @ layer.down.T)), LORA, 4),
    "int4": (fake_quantised, {}, 2),
    "fp8": (lambda layer, x: F.linear(x, layer.weight.to(torch.float8_e4m3fn).float()), {}, 2),
    "gelu": (lambda layer, x: F.gelu(nn.Linear.forward(layer, x)), {}, 2),
    "relu_": (lambda layer, x: nn.Linear.forward(layer, x).relu_(), {}, 2),
    "mask": (
        lambda layer, x: F.linear(x, layer.weight * layer.mask),
        {"mask": lambda: torch.rand(K) > 0.5},
        2,
    ),
}


@pytest.mark.parametrize("mode", ["grad", "inference"])
@pytest.mark.parametrize("kind", MORE_THAN_LINEAR)
def test_a_layer_that_visibly_computes_more_has_its_products_checked(kind, mode):
    forward, attributes, products = MORE_THAN_LINEAR[kind]
    model = mlp(subclass(forward, **attributes))
    with MODES[mode]():
        seen = watched(model, torch.randn(8, K))
    assert seen
    assert len(seen.results) == products
    assert str(seen).endswith("only their products were checked: 0")


@pytest.mark.parametrize(
    ("forward", "attributes"),
    [
        (lambda layer, x: in_numpy(layer, x) + layer.up(x @ layer.down.T), LORA),
        (lambda layer, x: in_numpy(layer, x).tanh(), {}),
        (lambda layer, x: nn.Linear.forward(layer, x * layer.gain), {"gain": lambda: 0.5}),
    ],
)
def test_a_difference_that_may_be_meant_is_unknown(forward, attributes):
    seen = watched(mlp(subclass(forward, **attributes)), torch.randn(8, K))
    assert [(result.name, result.verdict) for result in seen.failures] == [("0", "unknown")]
    assert "references=" in str(seen)


@pytest.mark.parametrize(("k", "verdict"), [(K, "expected"), (64, "likely_bug")])
def test_a_reference_says_what_a_class_computes(k, verdict):
    fused = subclass(lambda layer, x: in_numpy(layer, x, k).tanh() + layer.up(x @ layer.down.T), **LORA)
    references = {fused: lambda m, x: F.linear(x, m.weight, m.bias).tanh() + m.up(x @ m.down.T)}
    seen = watched(mlp(fused), torch.randn(8, K), references=references)
    assert verdicts(seen) == {"0.up": "expected", "0 (forward)": verdict, "2": "expected"}
    assert len(seen.results) == 3


@pytest.mark.parametrize("mode", MODES)
def test_autocast(mode):
    model, x = mlp(), torch.randn(4, 5, K)
    with MODES[mode](), torch.autocast("cpu", BF16):
        with gemmcheck.watch(model) as seen:
            output = model(x.transpose(0, 1))
            x @ x.mT
        assert torch.equal(output, model(x.transpose(0, 1)))
    assert seen
    assert titles(seen) == ["0", "2", "bmm"]
    assert {problem.a_format for problem in seen.problems} == {"bf16"}


@pytest.mark.parametrize(
    "forward",
    [
        lambda layer, x: F.linear(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype)),
        lambda layer, x: F.linear(x.float(), layer.weight, layer.bias).to(x.dtype),
        lambda layer, x: F.linear(x.float(), layer.weight, layer.bias),
    ],
)
def test_a_layer_may_work_in_any_of_its_dtypes(forward):
    seen = watched(subclass(forward)(K, N), torch.randn(64, K, dtype=BF16))
    assert verdicts(seen) == {"linear": "expected"}


def test_pytorchs_switches_declare_the_arithmetic():
    def narrow(layer, x):
        return F.linear(x.to(BF16).float(), layer.weight.to(BF16).float(), layer.bias)

    model, x = mlp(subclass(narrow)), torch.randn(64, K)
    assert watched(model, x).verdict == "suspicious"
    assert watched(model, x, compute="tf32x1")
    with switched(torch.backends.mkldnn.matmul, fp32_precision="bf16"):
        seen = watched(model, x)
    assert seen
    assert {problem.compute for problem in seen.problems} == {"tf32x1"}


def test_the_switches_of_a_gpu():
    from gemmcheck.judge.watching.switches import allowed_arithmetic

    with switched(
        torch.backends.cuda.matmul, fp32_precision="tf32", allow_fp16_reduced_precision_reduction=False
    ):
        assert allowed_arithmetic(BF16, "cuda") == {"reduction": "bf16"}  # PyTorch's default
        assert allowed_arithmetic(torch.float32, "cuda") == {"compute": "tf32"}
        assert allowed_arithmetic(torch.float16, "cuda") == allowed_arithmetic(BF16, "cuda", True) == {}
        assert allowed_arithmetic(BF16, "cpu") == allowed_arithmetic(torch.float32, "cpu") == {}
        with switched(torch.backends.cuda.matmul, allow_fp16_accumulation=True):
            assert allowed_arithmetic(torch.float16, "cuda") == {"accumulator": "f16"}
            assert allowed_arithmetic(BF16, "cuda") == {"reduction": "bf16"}
            assert allowed_arithmetic(torch.float16, "cuda", True) == {}


def test_keywords_apply_where_they_fit():
    model = Calling(lambda x: (x @ x.T, x.to(BF16) @ x.T.to(BF16)))
    seen = watched(model, torch.randn(8, K), hw="gfx942", compute="tf32")
    assert seen
    assert ["tf32" in result.arithmetic for result in seen.results] == [True, False]


@pytest.mark.parametrize(
    "keywords", [{"compute": "tf33"}, {"reduction": "f8"}, {"hw": "gfx0"}, {"references": {"0": len}}]
)
def test_bad_arguments_are_errors_before_anything_runs(keywords):
    with pytest.raises(gemmcheck.InputError), gemmcheck.watch(mlp(), **keywords):
        pytest.fail("the block ran")


@pytest.mark.parametrize("kind", ["spectral_norm", "weight_norm", "pruned", "cached"])
def test_computed_weights_are_taken_as_the_layer_used_them(kind):
    from torch.nn.utils import parametrizations, parametrize, prune

    model, x = mlp(), torch.randn(8, K)
    getattr(parametrizations, kind, lambda layer: None)(model[0])
    if kind == "cached":
        parametrizations.weight_norm(model[0])
    twin = copy.deepcopy(model)
    for each in (model, twin) if kind == "pruned" else ():
        prune.l1_unstructured(each[0], "weight", 0.5)
    with parametrize.cached() if kind == "cached" else nullcontext(), gemmcheck.watch(model) as seen:
        outputs = [model(x), model(x)]
    assert seen
    assert [result.name for result in seen.results if result.operator == "linear"] == ["0", "2"] * 2
    assert all(torch.equal(output, twin(x)) for output in outputs)  # spectral norm moves on with each use


def test_the_users_hooks_keywords_and_shared_layers():
    layer, tied = nn.Linear(K, K), nn.Linear(K, K)
    tied.weight = layer.weight
    layer.register_forward_pre_hook(lambda _, args: tuple(x + 1 for x in args))
    layer.register_forward_hook(lambda _, args, output: output.mul_(2))
    with gemmcheck.watch(nn.ModuleDict({"first": layer, "again": layer, "tied": tied})) as seen:
        tied.register_forward_pre_hook(lambda _, args: (args[0] * 3,))
        tied(layer(input=layer(torch.randn(8, K))))
    assert seen
    assert titles(seen) == ["first", "first", "tied"]
