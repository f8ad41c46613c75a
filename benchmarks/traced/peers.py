"""The tolerances of upstream tests. Each is tried on every family, not only on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from benchmarks.detection import peers
from benchmarks.traced.case import Case
from gemmcheck.formats.catalog import Array, Floats


@dataclass(frozen=True)
class References:
    """What a test computes for one case: the reference that gemmcheck gets, and FlashAttention's two."""

    own: Floats
    upcast: Floats
    baseline: Floats

    @classmethod
    def of(cls, case: Case, t: torch.dtype) -> "References":
        wider = torch.float64 if case.dtype == torch.float32 else torch.float32
        return cls(*(case.computed(each).double().numpy() for each in (t, wider, case.dtype)))


@dataclass(frozen=True)
class Pair(peers.Pair):
    case: Case
    references: References

    @cached_property
    def r(self) -> Floats:
        return self.references.own

    @property
    def input_bits(self) -> int:
        return self.case.input_bits

    def within_baseline(self, times: float, plus: float = 0, least: float = 0) -> Array:
        upcast, baseline = self.references.upcast, self.references.baseline
        return np.abs(self.o - upcast) <= max(times * np.abs(baseline - upcast).max() + plus, least)


def _flash_attention_3(p: Pair) -> Array:
    r = torch.from_numpy(p.references.upcast).to(p.case.dtype)
    rounding = 2 * float((r + 0.3 - 0.3 - r).abs().max())
    return p.within_baseline(3 if p.case.arguments.get("cap") else 2, plus=rounding)


def _aiter_moe(p: Pair) -> Array:
    return np.asarray(not np.isnan(p.o).any() and (p.close(0.01, 0.01).all() or peers.calc_diff(p) <= 0.01))


_FOR_GEMMS = (
    "torch.testing.assert_close",
    "CUTLASS profiler",
    "hipBLASLt norm check",
    "DeepGEMM calc_diff",
    "Triton test_simple_matmul",
    "triton_kernels assert_close",
    "aiter checkAllclose",
    "KernelBench",
)
PEERS: dict[str, Callable[[Pair], Array]] = {name: peers.PEERS[name] for name in _FOR_GEMMS} | {
    "FlashAttention 2: twice the baseline": lambda p: p.within_baseline(2),
    "FlashAttention 3": _flash_attention_3,
    "aiter attention": lambda p: p.within_baseline(2, least=0.01),
    "aiter two-stage MoE": _aiter_moe,
    "aiter Triton MoE": lambda p: peers.triton_kernels(p, 0.4, 0.04),
    "FlashInfer MoE": lambda p: np.asarray(np.isfinite(p.o).all() and p.close(0.1, 0.85).mean() >= 0.925),
    "vLLM MoE": lambda p: p.close(0.02, 0),
    "vLLM Marlin": lambda p: np.asarray(p.d.mean() < 0.04 * np.abs(p.r).mean()),
    "vLLM Machete": lambda p: p.close(1, 0.1),
    "vLLM Triton AWQ": lambda p: p.close(0.1, 0.1),
    "vLLM int8 with zero points": lambda p: p.close(1e-3, 1e-2 if p.case.dtype == torch.bfloat16 else 1e-3),
}


def passed_by(case: Case, references: References, d: Tensor) -> frozenset[str]:
    pair = Pair(case, d.double().numpy(), references)
    with np.errstate(all="ignore"):
        return frozenset(name for name, rule in PEERS.items() if rule(pair).all())
