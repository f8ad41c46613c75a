"""Layers and assertions that the tests of declared arithmetic share."""

import pytest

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
