"""Tensors on a GPU stay there. PyTorch's CPU tensors play them, and what leaves PyTorch is counted."""

from functools import partial

import numpy as np
import pytest

import gemmcheck
from gemmcheck.judge import on_device
from gemmcheck.judge.deferred import DeferredPass
from gemmcheck.judge.screened import ScreenedJudge
from gemmcheck.operation.functions import FUNCTIONS
from gemmcheck.screen import certified, multiplying, placement
from gemmcheck.screen.epilogues import ON_DEVICE
from tests.resident.pretending import pretended_gpu

torch = pytest.importorskip("torch")
one_product = pytest.importorskip("gemmcheck.judge.one_product")
TracedJudge = one_product.TracedJudge
M, N, K = 300, 280, 256
FEW = 1500 + 5 * (M + N)  # numbers: the sample, scalars, and five for each row and column of a tile


@pytest.fixture
def gpu(monkeypatch):
    return pretended_gpu(monkeypatch)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def dense(inputs=torch.bfloat16, output=torch.bfloat16, m=M):
    a, b = normal(m, K, dtype=inputs), normal(N, K, dtype=inputs).T
    return a, b, (a.float() @ b.float()).to(output), {}


def fused():
    a, b, bias = normal(2, M, K).requires_grad_(), normal(K, N), normal(N)
    d = torch.nn.functional.silu(0.1 * (a.float() @ b.float()) + bias.float())
    return a, b, d.bfloat16(), {"alpha": 0.1, "bias": bias, "activation": "silu"}


def with_addends():
    a, b, c = *dense(torch.float32)[:2], normal(M, N, dtype=torch.float32)
    return (
        a,
        b,
        torch.addmm(c, a, b, alpha=0.3).relu(),
        {"alpha": 0.3, "beta": 1, "c": c, "activation": "relu"},
    )


def block_scaled():
    a, b, scales = *dense(torch.float8_e4m3fn)[:2], 1 + normal(M, 2).float().abs()
    return a, b, (a.float() * scales.repeat_interleave(128, 1) @ b.float()).bfloat16(), {"a_scale": scales}


def grouped():
    a, b = normal(M, K), normal(2, K, N)
    d = torch.cat([a[:40].float() @ b[0].float(), a[40:].float() @ b[1].float()])
    return a, b, d.bfloat16(), {"offsets": torch.tensor([40, M])}


def routed():
    a, b, ids = normal(M, K), normal(2, K, N), torch.arange(M).reshape(M, 1) % 2
    d = (a.float() @ b.float())[ids[:, 0], torch.arange(M)]
    return a, b, d[:, None].bfloat16(), {"topk_ids": ids}


def whole():
    a, b = ((20 * x.float()).to(torch.int8) for x in dense()[:2])
    return a, b, a.int() @ b.int(), {}


def outliers():
    a, b, _, _ = dense()
    a[:, 3] *= 50
    return a, b, (a.float() @ b.float()).bfloat16(), {}


PROBLEMS = {
    "bf16": dense,
    "thin": lambda: dense(m=8),
    "f16": lambda: dense(torch.float16, torch.float16),
    "f32": lambda: dense(torch.float32, torch.float32),
    "fp8": lambda: dense(torch.float8_e4m3fn, torch.float8_e5m2),
    **{make.__name__: make for make in (fused, with_addends, block_scaled, grouped, routed, whole, outliers)},
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_pass_stays_on_the_device_and_a_failure_is_the_hosts(name, gpu, monkeypatch):
    monkeypatch.setattr(multiplying, "_DEVICE_SIDE", 160)
    monkeypatch.setattr(certified, "_FEW", 1)
    a, b, d, keywords = PROBLEMS[name]()
    terms = sum(x.numel() for x in keywords.values() if torch.is_tensor(x))
    checker = gemmcheck.Checker(a, b, **keywords)
    results = [checker.check(d), gemmcheck.check(a, b, d, **keywords)]
    assert all(isinstance(result, DeferredPass) for result in results)
    products = 2 if name in ("fused", "grouped", "routed") else 1
    assert gpu.crossed < 4 * terms + 2 * products * 2 * FEW  # two checks, and a row is in two tiles
    with torch.device("meta"):  # so that a tensor that is not made beside the others is an error
        assert isinstance(gemmcheck.check(a, b, d, **keywords), DeferredPass)
    wrong = d.clone()
    wrong.view(-1)[-3] = 3 * wrong.view(-1)[-3].float() + 1
    results += [checker.check(wrong), gemmcheck.check(a, b, wrong, **keywords)]
    monkeypatch.setattr(placement, "DEVICE_TYPES", set())
    host = gemmcheck.Checker(a, b, "sm_90", **keywords)
    assert not (failure := host.check(wrong))
    assert results == [*[host.check(d)] * 2, failure, failure]


def scaled_both_ways():
    (a, b, _, _), scales = dense(), {"a_scale": normal(M, 1).float(), "b_scale": normal(1, N).float()}
    return a, b, ((a.float() @ b.float()) * scales["a_scale"] * scales["b_scale"]).bfloat16(), scales


@pytest.mark.parametrize("make", [with_addends, block_scaled, scaled_both_ways])
def test_large_terms_stay_too(make, gpu, monkeypatch):
    monkeypatch.setattr(on_device, "_LARGE_TERM", M)
    a, b, d, keywords = make()
    judge = ScreenedJudge(a, b, None, keywords)
    assert judge.passes(d, {})
    assert gpu.crossed < d.numel() / 2
    assert not gpu.copied
    assert not judge.passes(d.roll(1), {})


def test_large_terms_go_to_the_host_if_there_is_no_room(gpu, monkeypatch):
    def full(*_):
        raise torch.cuda.OutOfMemoryError

    a, b, d, keywords = with_addends()
    monkeypatch.setattr(on_device, "_LARGE_TERM", M)
    monkeypatch.setattr("gemmcheck.resident.storage.converted", full)
    assert ScreenedJudge(a, b, None, keywords).passes(d, {})


def test_hw_defaults_to_the_tensors_device(gpu):
    a, b, d, _ = dense()
    assert gemmcheck.check(a, b, d).arithmetic == gemmcheck.check(a, b, d, "sm_90").arithmetic
    assert not gemmcheck.Checker(a, b).check(d).model_assumed
    assert not gemmcheck.matches(d, lambda: a @ b).model_assumed
    for reference in (lambda: a @ b, lambda: (a @ b).abs()):
        assert not gemmcheck.Checker.from_reference(reference).check(reference()).model_assumed
    gpu.major = 99
    assert gemmcheck.check(a, b, d).model_assumed


def test_a_full_device(gpu, monkeypatch):
    a, b, d, _ = dense()
    gpu.free = d.nbytes
    gemmcheck.assert_gemm(a, b, d)
    assert gpu.crossed < FEW
    assert isinstance(gemmcheck.check(a, b, d), DeferredPass)
    assert gpu.crossed > a.numel() + b.numel() + d.numel()  # the copies for its metrics
    assert type(gemmcheck.Checker.from_reference(lambda: a @ b).check(d)) is gemmcheck.Result
    gpu.crossed, gpu.cached = 0, 2**30
    assert gemmcheck.check(a, b, d)
    assert gpu.crossed < FEW

    def full(*_, **__):
        raise torch.cuda.OutOfMemoryError

    gpu.free = 2**40
    monkeypatch.setattr(torch, "matmul", full)
    assert gemmcheck.check(a, b, d)
    assert gemmcheck.Checker(a, b).check(d)


def test_a_nearly_full_device_takes_small_tiles(gpu, monkeypatch):
    a, b, empty = normal(1100, 600), normal(600, 700), torch.empty
    d = (a.float() @ b.float()).bfloat16()

    def scarce(shape, **named):
        if np.prod(shape) > 2**18:
            raise torch.cuda.OutOfMemoryError
        return empty(shape, **named)

    monkeypatch.setattr(torch, "empty", scarce)
    gemmcheck.assert_gemm(a, b, d)
    assert gpu.crossed < 6 * FEW  # so many tiles


def test_a_device_that_multiplies_in_less_than_float64(gpu, monkeypatch):
    a, b, d, _ = dense(torch.float32, torch.float32)
    monkeypatch.setattr(
        torch, "matmul", lambda x, y, out=None: torch.mul((x.float() @ y.float()).double(), 1, out=out)
    )
    assert type(gemmcheck.check(a, b, d)) is gemmcheck.Result


@pytest.mark.parametrize("name", ON_DEVICE)
def test_each_function_has_its_rows_values(name):
    x, function = np.linspace(-9, 9, 181), FUNCTIONS[name]
    others = [x[::-1].copy()] if function.infix else []
    for count in function.arguments or (0,):
        parameters = (-0.5, 1.5)[:count]
        found = ON_DEVICE[name](torch, *map(torch.from_numpy, (x, *others)), *parameters)
        np.testing.assert_allclose(found.numpy(), function.value(x, *others, *parameters), 1e-14, 1e-14)


X, W, BIAS = normal(2, M, K), normal(N, K), normal(N)
X8, W8 = X[0].to(torch.float8_e4m3fn), W.to(torch.float8_e4m3fn)
BY_ROW, BY_COLUMN = 1 + normal(M, 1).float().abs(), 1 + normal(1, N).float().abs()
ONE_PRODUCT = {
    "contiguous": lambda: (X[0].float() @ W.float().T.contiguous()).clone(),
    "as stored": lambda: X[0] @ W.T,
    "widened": lambda: (X.float() @ W.float().T).bfloat16(),
    "in float64": lambda: X[1].double() @ W.T.double(),
    "batched": lambda: torch.bmm(X.float(), W.float().expand(2, -1, -1).mT),
    "linear": lambda: torch.nn.functional.linear(X.float(), W.float(), BIAS.float()),
}
SOMETHING_ELSE = {
    "squared": lambda: (X[0] @ W.T).square(),
    "scaled after its bias": lambda: (X[0] @ W.T + BIAS) * 2,
    "a bias after the activation": lambda: (X[0] @ W.T).relu() + BIAS,
    "a bias along the rows of a view": lambda: (X[0] @ W.T).view(N, M) + BY_ROW[:, 0],
    "a factor that adds an axis": lambda: (X[0] @ W.T) * BY_COLUMN[None],
    "three factors": lambda: (X[0] @ W.T) * 2 * 3 * 4,
    "beta": lambda: torch.addmm(BIAS, X[0], W.T, beta=2),
    "a second product": lambda: (X[0] @ W.T) * (X[1] @ W.T),
    "a product of the product": lambda: X[0] @ W.T @ W,
    "used twice": lambda: (y := X[0] @ W.T) * y.sigmoid(),
    "a step that is dropped": lambda: [y := X[0] @ W.T, y * 2][0],
    "transposed": lambda: (X[0, :N] @ W.T).T,
    "rounded first": lambda: X[0].to(torch.float8_e5m2).float() @ W.float().T,
    "rounded last": lambda: (X[0] @ W.T).to(torch.float8_e5m2).bfloat16(),
    "changed in place": lambda: X[0].float().mul_(2) @ W.float().T,
}


@pytest.mark.parametrize("name", ONE_PRODUCT)
def test_a_reference_that_is_one_product_stays_on_the_device(name, gpu, monkeypatch):
    reference = ONE_PRODUCT[name]
    d = reference().bfloat16()
    result = gemmcheck.matches(d, reference)
    assert isinstance(result, DeferredPass)
    assert gpu.crossed < (d.dim() - 1) * FEW + 2 * N
    monkeypatch.setattr(placement, "DEVICE_TYPES", set())
    assert result == gemmcheck.matches(d, reference, "sm_90")


@pytest.mark.parametrize("name", ["relu", "silu", "sigmoid", "tanh", "gelu", "gelu_tanh"])
def test_so_does_one_with_a_usual_epilogue(name, gpu):
    functions = vars(torch.nn.functional) | {"gelu_tanh": torch.nn.GELU("tanh")}

    def reference():
        return functions[name](BIAS.float() + 0.1 * (X.float() @ W.float().T))

    assert isinstance(gemmcheck.matches(d := reference(), reference), DeferredPass)
    assert gpu.crossed < d.numel()
    assert TracedJudge(reference, None).judge(d)


SCALED = {
    "two factors": lambda: (X8.float() @ W8.float().T) * BY_ROW * BY_COLUMN + BIAS,
    "factors of a batch": lambda: 0.3 * (X.float() @ W.float().T) * BY_ROW.expand(2, -1, -1),
    "addmm": lambda: torch.addmm(BY_ROW, X[0].float(), W.float().T, alpha=0.3),
    "by tensor": lambda: torch._scaled_mm(X8, W8.T, BY_ROW[0, 0], BY_ROW[1, 0], out_dtype=torch.float32),
    "by row": lambda: torch._scaled_mm(X8, W8.T, BY_ROW, BY_COLUMN, BIAS.float(), out_dtype=torch.float32),
}


@pytest.mark.parametrize("name", SCALED)
def test_and_one_with_scales(name, gpu):
    reference = SCALED[name]
    checker, d = gemmcheck.Checker.from_reference(reference), reference().bfloat16()
    assert all(isinstance(x, DeferredPass) for x in (checker.check(d), gemmcheck.matches(d, reference)))
    assert gpu.crossed < d.numel() / 4
    assert TracedJudge(reference, None).judge(d)
    assert not checker.check(d.roll(1, -2))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("name", ["widened", "linear", "contiguous"])
def test_whether_gradients_are_kept_makes_no_difference(name, mode, gpu, monkeypatch):
    monkeypatch.setitem(globals(), "W", torch.nn.Parameter(W))
    with mode():
        d = (reference := ONE_PRODUCT[name])().bfloat16()
        results = gemmcheck.matches(d, reference), gemmcheck.Checker.from_reference(reference).check(d)
    assert all(isinstance(result, DeferredPass) for result in results)


def test_a_product_with_a_wider_output(gpu):
    def on_a_gpu(a, b, dtype):
        return (a.float() @ b.float()).to(dtype)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm.dtype", on_a_gpu, "CPU")
        reference = partial(torch.mm, X[0], W.T, out_dtype=torch.float32)
        assert isinstance(gemmcheck.matches(reference(), reference), DeferredPass)


def test_a_checker_traces_its_own_copies_when_an_output_needs_it(gpu):
    x, w = X[0].clone(), W.clone()

    def reference():
        return torch.relu(x.float() @ w.T.float() + BIAS)

    checker, d = gemmcheck.Checker.from_reference(reference), reference().bfloat16()
    assert isinstance(checker.check(d), DeferredPass)
    assert gpu.crossed < FEW + 2 * N
    wrong = [(x.float() @ w.T.float() + BIAS).bfloat16(), torch.relu(x @ w.T)]
    expected = [*map(TracedJudge(reference, None).judge, wrong)]
    x.zero_(), w.zero_()
    with torch.autocast("cpu", torch.float16):
        assert [*map(checker.check, wrong)] == expected
        assert checker.check(d)
    assert any("test_resident.py" in str(result) for result in expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_widens_no_limit(dtype, gpu):
    a, b, _, _ = dense(torch.float32, torch.float32, m=8)
    a[:, 3], b[4], b[3] = 400, 400, b[3] / 400  # the squares overflow f16, and never meet each other's
    exact = a.double() @ b.double()
    wrong = exact.float()
    wrong[2, 2] += 0.01
    with torch.autocast("cpu", dtype):
        assert isinstance(gemmcheck.check(a, b, exact.float()), DeferredPass)
        assert not gemmcheck.check(a, b, wrong)


def test_a_tensor_that_stands_for_others_is_not_resident(gpu):
    assert placement.is_resident(torch.nn.Parameter(W))
    assert not placement.is_resident(torch._subclasses.FakeTensorMode().from_tensor(W))


@pytest.mark.parametrize("name", SOMETHING_ELSE)
def test_any_other_reference_is_traced(name, gpu, monkeypatch):
    reference = SOMETHING_ELSE[name]
    monkeypatch.setattr(one_product.ScreenedJudge, "passes", lambda *_: True)
    assert one_product.screened_pass(reference().bfloat16(), reference, None, {}) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_watch_stays_on_the_device_until_a_layer_fails(dtype, gpu):
    class Lossy(torch.nn.Linear):
        def forward(self, x):
            return x[..., 1:] @ self.weight[:, 1:].T

    torch.manual_seed(0)
    layers = torch.nn.Linear(K, N), torch.nn.ReLU(), torch.nn.Linear(N, K, False), Lossy(K, N, False)
    model, x = torch.nn.Sequential(*layers).to(dtype), normal(2, 150, K, dtype=dtype)
    with gemmcheck.watch(model) as seen:
        gpu.crossed = 0
        hidden = model[:3](x)
        assert seen
        assert gpu.crossed < 2 * FEW + 2 * N
        model[3](hidden)
    assert [result.metrics["elements"] for result in seen.results] == [300 * N, 300 * K, 300 * N]
    assert [result.name for result in seen.failures] == ["3"]
    assert {result.arithmetic for result in seen.results} == {seen.failures[0].arithmetic}
    assert not any(result.model_assumed for result in seen.results)
