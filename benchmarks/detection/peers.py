"""Other checkers' rules, at their defaults. A type that a rule doesn't list gets its loosest tolerance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.detection.cases import Case
from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.formats.rounding import round_to


@dataclass(frozen=True)
class Pair:
    """An output `o` beside the reference `r`, which is rounded to the output's type as these rules expect."""

    case: Case
    o: Floats

    @cached_property
    def r(self) -> Floats:
        return round_to(self.case.exact, self.case.output)

    @cached_property
    def d(self) -> Floats:
        return np.abs(self.o - self.r)

    def by_output(self, **tolerances: float) -> float:
        return tolerances.get(self.case.output.name, max(tolerances.values()))

    def close(self, atol: float, rtol: float) -> Array:
        return self.d <= atol + rtol * np.abs(self.r)

    @property
    def input_roundoff(self) -> float:
        type = self.case.type
        return {"tf32": 2.0**-11, "tf32x3": 2.0**-16, "tf32x1": 2.0**-8}.get(
            type.compute or "", FORMATS[type.inputs].unit_roundoff
        )

    @property
    def input_bits(self) -> int:
        return FORMATS[self.case.type.inputs].bits


def _torch(p: Pair) -> Array:
    return (
        p.d == 0 if p.case.output.bits <= 8 else p.close(1e-5, p.by_output(f32=1.3e-6, f16=1e-3, bf16=1.6e-2))
    )


def _cutlass(p: Pair) -> Array:
    total = np.abs(p.o) + np.abs(p.r)
    return p.d < 0.05 * np.where((p.o == 0) | (p.r == 0) | (total < 1 / 256), 1 / 256, total)


def _ck_thresholds(p: Pair) -> Array:
    shared, output = max(p.input_roundoff, p.case.k * 2.0**-24), p.case.output.unit_roundoff
    return p.close(2.0 ** np.floor(np.log2(np.abs(p.r).max())) * max(shared, 2 * output), max(shared, output))


def _tensilelite(p: Pair) -> Array:
    """On every element, although its default is to sample 128."""
    root = math.sqrt(p.case.k)
    by_compute = {"tf32": 0.01 * root, "tf32x3": 0.01 * root, "tf32x1": 0.3 * root}
    t = by_compute.get(p.case.type.compute or "", p.by_output(f32=2e-4, f16=0.01, bf16=0.1, e4m3=0.125))
    return p.d < t * (np.abs(p.o) + np.abs(p.r) + 1)


def _hipblaslt(p: Pair) -> Array:
    limit = p.by_output(f32=1e-5, f16=0.01, bf16=0.1, e4m3=0.125)
    return np.asarray(np.linalg.norm(p.d) < limit * np.linalg.norm(p.r))


def _hipblaslt_loosest(p: Pair) -> Array:
    """The overload that takes the largest of the inputs' and the output's limits."""
    limits = {"f32": 1e-5, "f16": 0.01, "bf16": 0.1, "e4m3": 0.125, "e5m2": 0.25, "e2m1": 0.3}
    limit = max(limits[name.removesuffix("fnuz")] for name in (p.case.type.inputs, p.case.output.name))
    return np.asarray(
        np.linalg.norm(p.d) < (0.5 if p.case.type.compute == "tf32x1" else limit) * np.linalg.norm(p.r)
    )


def calc_diff(p: Pair) -> float:
    return 1 - 2 * np.sum(p.o * p.r) / np.sum(p.o**2 + p.r**2)


def _deepgemm(p: Pair) -> Array:
    return np.asarray(calc_diff(p) < {4: 0.02, 8: 1e-3}.get(p.input_bits, 1e-5))


def _triton_test(p: Pair) -> Array:
    tolerance = 0.03 if p.input_bits == 32 else 0.06 if p.case.output.name == "f16" else 0.001
    return p.close(tolerance, tolerance)


def triton_kernels(p: Pair, maxtol: float = 0.02, rmstol: float = 0.004) -> Array:
    e = p.d / np.maximum(np.sqrt(np.mean(p.r**2)), np.abs(p.r))
    return np.asarray((e.max() <= maxtol) & (np.sqrt(np.mean(e**2)) <= rmstol))


def _blas_ratio(p: Pair) -> Array:
    """With the output's epsilon, or that of a declared conversion of the inputs if it is larger."""
    a, b = p.case.dense
    gross = abs(p.case.alpha) * (np.abs(a) @ np.abs(b)) + np.abs(p.case.addend)
    roundoff = max(p.case.output.unit_roundoff, p.input_roundoff if p.input_bits == 32 else 0)
    return p.d < 16 * 2 * roundoff * gross


PEERS: dict[str, Callable[[Pair], Array]] = {
    "torch.testing.assert_close": _torch,
    "CUTLASS profiler": _cutlass,
    "Composable Kernel check_err": lambda p: p.close(
        p.by_output(f32=3e-6, bf16=1e-3), p.by_output(f32=1e-5, bf16=1e-3)
    ),
    "Composable Kernel thresholds": _ck_thresholds,
    "TensileLite": _tensilelite,
    "hipBLASLt norm check": _hipblaslt,
    "hipBLASLt norm check, by the loosest type": _hipblaslt_loosest,
    "DeepGEMM calc_diff": _deepgemm,
    "Triton tutorial": lambda p: p.close(0.125 if p.input_bits <= 8 else 0.01, 0),
    "Triton test_simple_matmul": _triton_test,
    "triton_kernels assert_close": triton_kernels,
    "aiter checkAllclose": lambda p: np.asarray(p.close(0.01, 0.01).mean() >= 0.95),
    "BLAS dblat3 ratio": _blas_ratio,
    "oneDNN benchdnn (exact)": lambda p: p.d == 0,
    "Polygraphy": lambda p: p.close(1e-5, 0) | p.close(0, 1e-5),
    "KernelBench": lambda p: p.close(*[p.by_output(f32=1e-4, f16=1e-2)] * 2),
}


def passed_by(case: Case, d: Array) -> frozenset[str]:
    pair = Pair(case, d.astype(np.float64))
    with np.errstate(all="ignore"):
        return frozenset(name for name, rule in PEERS.items() if rule(pair).all())
