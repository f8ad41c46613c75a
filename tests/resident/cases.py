"""Outputs that no screen passes. On a GPU they come from its own kernels, and elsewhere from stand-ins."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

import gemmcheck

FP8 = torch.float8_e4m3fn


@dataclass
class Case:
    d: Any
    a: Any = None
    b: Any = None
    keywords: dict = field(default_factory=dict)
    reference: Any = None

    def checked(self, d, hw=None):
        if self.reference:
            return gemmcheck.matches(d, self.reference, hw, **self.keywords)
        return gemmcheck.check(self.a, self.b, d, hw, **self.keywords)

    def checker(self, hw=None):
        if self.reference:
            return gemmcheck.Checker.from_reference(self.reference, hw, **self.keywords)
        return gemmcheck.Checker(self.a, self.b, hw, **self.keywords)


@dataclass
class Maker:
    """Each public method makes one case."""

    place: str
    m: int
    n: int
    k: int

    def _normal(self, *shape, dtype=torch.bfloat16):
        generator = torch.Generator(self.place).manual_seed(sum(shape) + len(shape))
        return torch.randn(shape, generator=generator, device=self.place).to(dtype)

    def _operands(self, dtype=torch.bfloat16):
        return self._normal(self.m, self.k, dtype=dtype), self._normal(1, self.n, self.k, dtype=dtype)[0].T

    def _product(self, a, b):
        return a @ b if self.place != "cpu" else (a.float() @ b.float()).to(a.dtype)

    def _on_unit(self, a, b, **keywords):
        return torch.from_numpy(gemmcheck.emulate(a, b, "sm_90", **keywords))

    def fp8(self, compute=None):
        a, b = self._operands(FP8)
        by_row, by_column = (1 + self._normal(*x).float().abs() for x in ((self.m, 1), (1, self.n)))
        if self.place == "cpu":
            d = (self._on_unit(a, b, compute=compute) * by_row * by_column).bfloat16()
        else:
            d = torch._scaled_mm(
                a, b, by_row, by_column, out_dtype=torch.bfloat16, use_fast_accum=bool(compute)
            )
        return Case(d, a, b, {"a_scale": by_row, "b_scale": by_column, "compute": compute})

    def fp8_fast(self):
        return self.fp8("fp8_fast")

    def tf32(self):
        a, b = self._operands(torch.float32)
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            d = self._on_unit(a, b, compute="tf32") if self.place == "cpu" else a @ b
        finally:
            torch.set_float32_matmul_precision(before)
        return Case(d, a, b, {"compute": "tf32"})

    def positive(self):
        a, b = (x.abs() for x in self._operands())
        d = self._on_unit(a, b) if self.place == "cpu" else torch.mm(a, b, out_dtype=torch.float32)
        return Case(d, a, b)

    def block_scaled(self):
        (a, b), scales = self._operands(FP8), 1 + self._normal(self.m, self.k // 128).float().abs()
        d = self._product((a.float() * scales.repeat_interleave(128, 1)), b.float())
        return Case(d.bfloat16(), a, b, {"a_scale": scales, "activation": None})

    def mxfp4(self):
        codes = [(40 * x.float() + 128).clamp(0, 255).to(torch.uint8) for x in self._operands()]
        a, b = codes[0][:, : self.k // 2].contiguous(), codes[1].T[:, : self.k // 2].contiguous().T
        scales = (self._normal(self.m, self.k // 32) + 127).to(torch.uint8)
        a, b = (x.view(torch.float4_e2m1fn_x2) for x in (a, b))
        d = torch.from_numpy(gemmcheck.reference(a, b, a_scale=scales)).to(self.place).bfloat16()
        return Case(d, a, b, {"a_scale": scales})

    def half_sums(self):
        a, b = self._operands(torch.float16)
        d = sum(self._product(x, y) for x, y in zip(a.chunk(4, 1), b.chunk(4), strict=True))
        return Case(d, a, b, {"accumulator": "f16"})

    def cast_inputs(self):
        (a, b), c = self._operands(torch.float32), self._normal(self.m, self.n)
        d = functional.gelu(0.1 * (a.bfloat16().float() @ b.bfloat16().float()) + c)
        return Case(d, a, b, {"compute": "bf16", "alpha": 0.1, "beta": 1, "c": c, "activation": "gelu_erf"})

    def zero_points(self):
        a, b = self._operands()
        codes, groups = (3 * b + 8).clamp(0, 15).to(torch.uint8), (self.k // 64, self.n)
        zeros, scales = (
            (self._normal(*groups) + 8).to(torch.uint8),
            self._normal(1, *groups)[0].abs() / 9 + 0.1,
        )
        weights = (codes.bfloat16() - zeros.repeat_interleave(64, 0)) * scales.repeat_interleave(64, 0)
        return Case(self._product(a, weights), a, codes, {"b_zero": zeros, "b_scale": scales})

    def gated(self):
        a, b = self._operands()
        gate, up = (a.float() @ b.float() / 16).chunk(2, -1)
        return Case((functional.silu(gate) * up).bfloat16(), a, b, {"activation": "swiglu", "alpha": 1 / 16})

    def _routing(self):
        weights, ids = self._normal(self.m, 4, dtype=torch.float32).softmax(-1).topk(2)
        return weights, ids, self._normal(4, self.n, self.k).mT / 16

    def expert_sums(self):
        (weights, ids, b), a = self._routing(), self._normal(self.m, 2, self.k)
        every = torch.einsum("tsk,ekn->tsen", a.float(), b.float())
        shares = every.take_along_dim(ids[..., None, None], 2)[:, :, 0] * weights[..., None]
        return Case(shares.bfloat16().sum(1), a, b, {"topk_ids": ids, "topk_weights": weights})

    def grouped(self):
        a, b, end = self._operands(torch.float32)[0], self._normal(2, self.k, self.n, dtype=torch.float32), 40
        x, y = (side.bfloat16().float() for side in (a, b))
        offsets = torch.tensor([end, self.m], device=self.place)
        return Case(
            torch.cat([x[:end] @ y[0], x[end:] @ y[1]]), a, b, {"offsets": offsets, "compute": "bf16"}
        )

    def traced_fp8(self):
        case = self.fp8()
        a, b, scales = case.a, case.b, case.keywords

        def reference():
            return ((a.float() * scales["a_scale"]) @ (b.float() * scales["b_scale"])).T.abs()

        return Case(case.d.T.abs(), reference=reference)

    def swiglu(self):
        (x, w), v = self._operands(), self._normal(1, 1, self.k, self.n)[0, 0] / 16
        w = w / 16
        d = functional.silu(self._product(x, w)) * self._product(x, v)
        return Case(d, reference=lambda: functional.silu(x @ w) * (x @ v))

    def experts(self):
        (weights, ids, w), x = self._routing(), self._operands()[0]

        def reference():
            out = torch.zeros_like(x)
            for expert in range(len(w)):
                tokens, slots = torch.where(ids == expert)
                hidden = functional.gelu(x[tokens] @ w[expert])
                out.index_add_(0, tokens, (hidden @ w[expert].T) * weights[tokens, slots, None].bfloat16())
            return out

        return Case(reference(), reference=reference)

    def attention(self):
        q, k, v = self._normal(3, 1, max(2, self.k // 256), self.m, 64)

        def reference():
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

        return Case(reference(), reference=reference)


NAMES = [name for name in vars(Maker) if not name.startswith("_")]
NEEDS = {"tf32": "tf32"} | dict.fromkeys(("fp8", "fp8_fast", "block_scaled", "traced_fp8"), "e4m3")
