"""Calls of PyTorch's products, each with its value written out in float64, and a faulty variant of that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F, BF16, FP8 = torch.nn.functional, torch.bfloat16, torch.float8_e4m3fn
M, N, K = 64, 128, 256
ENDS = (16, 48, 64)


@dataclass(frozen=True)
class Case:
    call: Callable
    truth: "torch.Tensor"
    faulty: "torch.Tensor"
    results: dict = field(default_factory=dict)  # of the operators that only a GPU has, by name


def normal(*shape, dtype=BF16, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def scales(*shape):
    return torch.rand(shape) + 0.5


def wide(*tensors):
    return (x.double() for x in tensors)


def quick_gelu(x):
    return x * (1.702 * x).sigmoid()


def added(operator, addend, batch=(), dtype=BF16, **factors):
    c, a, b = (normal(*x, dtype=dtype) for x in (addend, (*batch, M, K), (*batch, K, N)))
    c, (alpha, beta) = c * 8, (factors.get(name, 1) for name in ("alpha", "beta"))
    truth = alpha * a.double() @ b.double() + beta * c.double()
    return Case(lambda: operator(c, a, b, **factors), truth, truth + 0.03 * c.double())


def activated(addend, use_gelu, dtype=BF16):
    c, a, b = normal(*addend, dtype=dtype), normal(M, K, dtype=dtype), normal(K, N, dtype=dtype, scale=0.1)
    sums = a.double() @ b.double() + c.double()
    truth = F.gelu(sums, approximate="tanh" if a.is_cuda else "none") if use_gelu else sums.relu()
    return Case(partial(torch._addmm_activation, c, a, b, use_gelu=use_gelu), truth, quick_gelu(sums))


def then_gelu(dtype):
    x, w, bias = normal(M, K, dtype=dtype), normal(N, K, dtype=dtype, scale=0.1), normal(N, dtype=dtype)
    sums = F.linear(*wide(x, w, bias))
    return Case(lambda: F.gelu(F.linear(x, w, bias)), F.gelu(sums), quick_gelu(sums))


def block_scaled(by_tiles):
    """DeepSeek's scales: for 1×128 blocks of A, and 1×128 or 128×128 blocks of B."""
    n, k, kind = 256, 512, F.ScalingType
    a, b = normal(M, k, dtype=FP8), normal(n, k, dtype=FP8)
    a_scale, b_scale = (
        scales(k // 128, M).T,
        scales(n // 128, k // 128) if by_tiles else scales(k // 128, n).T,
    )
    recipe = kind.BlockWise128x128 if by_tiles else kind.BlockWise1x128

    def value(b_scale):
        rows = b_scale.repeat_interleave(n // len(b_scale), 0)
        x, y = (side.double() * own.repeat_interleave(128, 1) for side, own in ((a, a_scale), (b, rows)))
        return x @ y.T

    given = b_scale.T if by_tiles else b_scale
    return Case(
        lambda: F.scaled_mm(a, b.T, a_scale, kind.BlockWise1x128, given, recipe),
        value(b_scale),
        value(b_scale.roll(1, 1)),
        {"_scaled_mm_v2": value(b_scale).to(BF16)},
    )


def scaled_groups(divided, is_new=False):
    """`divided` is the size along which the groups lie, if they are no batch."""
    count, offs = len(ENDS), torch.tensor(ENDS, dtype=torch.int32)
    a_shape, b_shape, a_scales, b_scales = {
        "m": ((64, K), (count, N, K), (64,), (count, N)),
        "n": ((count, M, K), (64, K), (count, M), (64,)),
        "k": ((M, 64), (N, 64), (count * M,), (count * N,)),
        None: ((count, M, K), (count, N, K), (count, M), (count, N)),
    }[divided]
    a, b, a_scale, b_scale = (
        normal(*a_shape, dtype=FP8),
        normal(*b_shape, dtype=FP8),
        scales(*a_scales),
        scales(*b_scales),
    )

    def part(x, scale, group, run):
        if x.dim() == 3:
            return x[group].double() * scale[group, :, None]
        if divided == "k":
            return x[:, run].double() * scale.view(count, -1, 1)[group]
        return x[run].double() * scale[run, None]

    def value(b_scale):
        runs = enumerate(slice(*pair) for pair in pairwise((0, *ENDS)))
        parts = [part(a, a_scale, *where) @ part(b, b_scale, *where).T for where in runs]
        return torch.cat(parts, "mn".index(divided)) if divided in ("m", "n") else torch.stack(parts)

    def call():
        ends = offs if divided else None
        if is_new:
            rows = F.ScalingType.RowWise
            return F.scaled_grouped_mm(a, b.mT, a_scale, rows, b_scale, rows, offs=ends)
        return torch._scaled_grouped_mm(a, b.mT, a_scale, b_scale, ends, out_dtype=BF16)

    results = {"_scaled_grouped_mm" + "_v2" * is_new: value(b_scale).to(BF16)}
    return Case(call, value(b_scale), value(b_scale.roll(1, 0)), results)


def packed_int4():
    x, codes, pairs = normal(M, K), torch.randint(16, (N, K)), normal(K // 32, N, 2, scale=0.1)
    if x.is_cuda:
        packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte(), 8)
    else:
        packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
    multiply = torch._weight_int4pack_mm if x.is_cuda else torch._weight_int4pack_mm_for_cpu
    scale, zero = pairs.double().repeat_interleave(32, 0).unbind(-1)
    truth, faulty = (x.double() @ ((codes.T - middle) * scale + zero) for middle in (8, 7.5))
    return Case(lambda: multiply(x, packed, 32, pairs), truth, faulty)


def listed():
    left, right = [normal(m, K) for m in ENDS], [normal(K, N) for _ in ENDS]
    truth, faulty = (
        tuple(a.double() @ b.double() for a, b in zip(left, x, strict=True)) for x in (right, right[::-1])
    )
    return Case(lambda: torch._foreach_mm(left, right), truth, faulty)


PRODUCTS = {
    "addmm with a bias": lambda: added(torch.addmm, (N,)),
    "addmm with a matrix": lambda: added(torch.addmm, (M, N), alpha=0.5, beta=2),
    "baddbmm": lambda: added(torch.baddbmm, (3, M, N), (3,)),
    "baddbmm in f16": lambda: added(torch.baddbmm, (N,), (3,), torch.float16, alpha=0.3, beta=0.7),
    "fused relu": lambda: activated((N,), use_gelu=False),
    "fused gelu": lambda: activated((N,), use_gelu=True),
    "fused gelu in f16": lambda: activated((N,), use_gelu=True, dtype=torch.float16),
    "gelu that cannot be fused": lambda: activated((M, N), use_gelu=True),
    "gelu after a product": lambda: then_gelu(BF16),
    "gelu after an f16 product": lambda: then_gelu(torch.float16),
    "a list of products": listed,
    "packed int4": packed_int4,
    "scales of 1x128": lambda: block_scaled(by_tiles=False),
    "scales of 128x128": lambda: block_scaled(by_tiles=True),
    **{f"scaled groups along {size}": lambda size=size: scaled_groups(size) for size in "mnk"},
    "a scaled batch": lambda: scaled_groups(None),
    "scaled_grouped_mm": lambda: scaled_groups("m", is_new=True),
}
