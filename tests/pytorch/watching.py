"""Layers and kernels that the tests of `watch` share."""

from contextlib import contextmanager, nullcontext

import pytest

import gemmcheck

torch = pytest.importorskip("torch")
nn, F, BF16 = torch.nn, torch.nn.functional, torch.bfloat16
MODES = {"grad": nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}
K, N = 72, 40


@contextmanager
def switched(switches, **values):
    before = {name: getattr(switches, name) for name in values}
    try:
        for name, value in values.items():
            setattr(switches, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(switches, name, value)


def watched(model, *args, **keywords):
    with gemmcheck.watch(model, **keywords) as seen:
        model(*args)
    return seen


def titles(seen):
    return [result.title for result in seen.results]


def verdicts(seen):
    return {result.title: result.verdict for result in seen.results}


def mlp(first=nn.Linear):
    return nn.Sequential(first(K, N), nn.ReLU(inplace=True), nn.Linear(N, 24, bias=False))


def subclass(forward, **attributes):
    def __init__(self, *sizes):
        nn.Linear.__init__(self, *sizes)
        for name, make in attributes.items():
            setattr(self, name, make())

    return type("Custom", (nn.Linear,), {"__init__": __init__, "forward": forward})


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def in_numpy(layer, x, k=None):
    x, weight, bias = (side.detach().float().numpy() for side in (x, layer.weight, layer.bias))
    return torch.from_numpy(x[..., :k] @ weight.T[:k] + bias).to(layer.weight.dtype)


@torch.library.custom_op("gemmcheck_tests::tiled_gemm", mutates_args=())
def tiled_gemm(x: torch.Tensor, weight: torch.Tensor, k: int) -> torch.Tensor:
    return x[..., :k] @ weight.T[:k]


def encoder(**keywords):
    layer = nn.TransformerEncoderLayer(32, 4, 48, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **keywords).eval()
