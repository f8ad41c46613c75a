"""Whole checks against what they replace, and against a bare float32 product: python -m benchmarks.checks

The seed draws the shapes. All figures are the host's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from safetensors.torch import save_file

import gemmcheck
from benchmarks.timing import seconds_of
from gemmcheck.jit import thread_count
from gemmcheck.judge.screened import ScreenedJudge

Work = Callable[[], object]
Shape = tuple[int, int, int]
RANGES = {  # of m, n and k
    "square": [(1024, 2304)] * 3,
    "wide": [(3072, 5120), (3072, 5120), (64, 256)],
    "skinny": [(16, 64), (6144, 8192), (6144, 8192)],
    "long k": [(96, 256), (96, 256), (32768, 98304)],
    "features": [(1024, 1792)] * 3,
    "groups": [(12288, 16384), (768, 1024), (768, 1024)],
    "small candidate": [(512, 640), (512, 640), (512, 1024)],
    "large candidate": [(2048, 3584), (2048, 3584), (256, 512)],
}
KINDS = [*RANGES][:4]
TYPES = {  # of the inputs and the output
    "bf16": (torch.bfloat16, torch.bfloat16),
    "f16": (torch.float16, torch.float16),
    "e4m3→bf16": (torch.float8_e4m3fn, torch.bfloat16),
    "f32": (torch.float32, torch.float32),
}
_SETTLING = 0.12  # seconds for which one library's idle threads spin, and would slow the other's
HEADER = (
    "| Check | m×n×k | gemmcheck | Baseline | Speed over the baseline's | Time over a float32 product |\n"
    "|---|---|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Trial:
    seed: int
    rounds: int

    def shape(self, kind: str) -> Shape:
        """Multiples of 8. Each of KINDS has at least 1024³ multiply-adds."""
        rng = np.random.default_rng([self.seed, [*RANGES].index(kind)])
        while True:
            m, n, k = (8 * int(rng.integers(low // 8, high // 8 + 1)) for low, high in RANGES[kind])
            if kind not in KINDS or m * n * k >= 2**30:
                return m, n, k


@dataclass(frozen=True)
class Line:
    name: str
    shape: Shape
    ours: list[float]
    theirs: list[float]
    products: list[float]

    @classmethod
    def timed(cls, name: str, shape: Shape, ours: Work, theirs: Work, rounds: int, calls: int = 1) -> "Line":
        """The three take turns, after a call that warms each up."""
        m, n, k = shape
        x, y = np.ones((m, k), np.float32), np.ones((k, n), np.float32)

        def seconds(work: Work) -> float:
            time.sleep(_SETTLING)
            return statistics.median(seconds_of(work) for _ in range(calls))

        works = [ours, theirs, lambda: x @ y]
        for work in works:
            work()
        return cls(
            name, shape, *map(list, zip(*([*map(seconds, works)] for _ in range(rounds)), strict=True))
        )

    @property
    def speed(self) -> float:
        return _ratio(self.theirs, self.ours)

    def __str__(self) -> str:
        times = (f"{1000 * statistics.median(x):,.{2 * (x[0] < 0.01)}f} ms" for x in (self.ours, self.theirs))
        ratios = f"{self.speed:.2f}×", f"{_ratio(self.ours, self.products):,.1f}×"
        return _cells(self.name, "×".join(map(str, self.shape)), *times, *ratios)


def _cells(*cells: str) -> str:
    return f"| {' | '.join([*cells, *[''] * (6 - len(cells))])} |"


def _ratio(above: list[float], below: list[float]) -> float:
    return statistics.median(x / y for x, y in zip(above, below, strict=True))


@lru_cache(2)
def _draws(*shape: int) -> Any:
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


def _normal(dtype: Any, *shape: int) -> Any:
    return _draws(*shape).to(dtype)


def _problem(shape: Shape, name: str = "bf16") -> tuple[Any, Any, Any]:
    """B is stored as a linear layer's weight is. D comes from PyTorch's float32 product."""
    (m, n, k), (inputs, output) = shape, TYPES[name]
    a, b = _normal(inputs, m, k), _normal(inputs, n + 1, k)[1:].T
    return a, b, (a.float() @ b.float()).to(output)


def _idiom(a: Any, b: Any, d: Any, finish: Callable[[Any], Any] = lambda x: x) -> None:
    """In float64 for an f32 output, with tolerances that let that pass."""
    wide, loose = (
        (torch.float64, {"rtol": 1e-4, "atol": 1e-2}) if d.dtype == torch.float32 else (torch.float32, {})
    )
    torch.testing.assert_close(d, finish(a.to(wide) @ b.to(wide)).to(d.dtype), **loose)


def _passing(*tensors: Any, **keywords: Any) -> Work:
    def work() -> None:
        assert gemmcheck.check(*tensors, **keywords)

    return work


def passes(trial: Trial) -> Iterator[Line | str]:
    """Against `assert_close`."""
    speeds: dict[str, list[float]] = {"16-bit": [], "f32": []}
    for kind, name in product(KINDS, TYPES):
        tensors = _problem(shape := trial.shape(kind), name)
        line = Line.timed(
            f"{name}, {kind}", shape, _passing(*tensors), partial(_idiom, *tensors), trial.rounds
        )
        speeds["f32" if name == "f32" else "16-bit"].append(line.speed)
        yield line
    for outputs, own in speeds.items():
        yield _cells(
            f"Geometric mean, {outputs} outputs", "", "", "", f"{statistics.geometric_mean(own):.2f}×"
        )
    for name in ("bf16", "f16", "f32"):
        tensors = _problem(shape := (64, 64, 64), name)
        yield Line.timed(
            f"{name}, small", shape, _passing(*tensors), partial(_idiom, *tensors), trial.rounds, 20
        )


def features(trial: Trial) -> Iterator[Line]:
    """Against `assert_close` with the same operation."""
    m, n, k = trial.shape("features")
    m, n, k = shape = m, n, k // 128 * 128
    a, b, _ = _problem(shape)
    bias, spiked = _normal(torch.bfloat16, n), a.clone()
    spiked[:, ::400] *= 60
    x, y, _ = _problem(shape, "e4m3→bf16")
    scales = 1 + _normal(torch.float32, m, k // 128).abs()
    cases: dict[str, tuple[Any, Any, dict[str, Any], Callable[[Any, Any], Any]]] = {
        "alpha and bias": (a, b, {"alpha": 0.3, "bias": bias}, lambda x, y: 0.3 * (x @ y) + bias),
        "SiLU": (
            a,
            b,
            {"alpha": 0.03, "activation": "silu"},
            lambda x, y: torch.nn.functional.silu(0.03 * (x @ y)),
        ),
        "outliers": (spiked, b, {}, torch.matmul),
        "positive inputs": (a.abs(), b.abs(), {}, torch.matmul),
        "small integers": (a.round(), b.round(), {}, torch.matmul),
        "e4m3 with block scales": (
            x,
            y,
            {"a_scale": scales},
            lambda x, y: x * scales.repeat_interleave(128, 1) @ y,
        ),
    }
    for name, (a, b, keywords, function) in cases.items():
        d = function(a.float(), b.float()).bfloat16()

        def theirs(a: Any = a, b: Any = b, d: Any = d, function: Any = function) -> None:
            torch.testing.assert_close(d, function(a.float(), b.float()).to(d.dtype))

        yield Line.timed(name, shape, _passing(a, b, d, **keywords), theirs, trial.rounds)


def groups(trial: Trial) -> Iterator[Line]:
    """Against gemmcheck on a dense problem of the same work, and on a batch with the same weights."""
    m, n, k = trial.shape("groups")
    m, n, k = shape = m // 256 * 256, n, k
    dense = a, weight, plain = _problem(shape)
    rng = np.random.default_rng(trial.seed)
    for count in (8, 256):
        ends = np.cumsum(rng.multinomial(m, np.full(count, 1 / count)))
        b = torch.stack([weight.T.roll(group, 0) for group in range(count)]).mT
        d = torch.cat([plain[slice(*rows)].roll(group, 1) for group, rows in enumerate(pairwise([0, *ends]))])
        ours, rounds = _passing(a, b, d, offsets=ends), min(trial.rounds, 3)
        yield Line.timed(f"{count} groups: a dense check", shape, ours, _passing(*dense), rounds)
        if count == 256:
            d_batched = torch.stack([x.roll(group, 1) for group, x in enumerate(plain.reshape(count, -1, n))])
            batched = _passing(a.reshape(count, -1, k), b, d_batched)
            yield Line.timed(f"{count} groups: a batched check", shape, ours, batched, rounds)
        exact = partial(_exactly, a, b, d, offsets=ends), partial(_exactly, *dense)
        yield Line.timed(f"{count} groups with no screen: a dense check", shape, *exact, 1)


def _exactly(a: Any, b: Any, d: Any, **keywords: Any) -> None:
    """As the command line and the workflow judge."""
    ScreenedJudge(a, b, None, keywords).exactly(d, {})


def candidates(trial: Trial) -> Iterator[Line]:
    """Against `torch.allclose` with an expected value that is at hand."""
    for size, name in product(("small", "large"), ("bf16", "f16", "f32")):
        a, b, d = _problem(shape := trial.shape(f"{size} candidate"), name)
        checker, theirs = gemmcheck.Checker(a, b), partial(torch.allclose, d, d.clone())
        assert checker.check(d)
        ours, calls = partial(checker.check, d), 10 if size == "small" else 1
        yield Line.timed(f"One more {name} candidate: `allclose`", shape, ours, theirs, trial.rounds, calls)


def failures(trial: Trial) -> Iterator[Line]:
    """Against the exact path alone."""
    a, b, d = _problem(shape := trial.shape("features"))
    one_element = d.clone()
    one_element[-1, -1] += 8
    for name, wrong in (
        ("a lost step", (a[:, 1:].float() @ b[1:].float()).bfloat16()),
        ("one element", one_element),
    ):
        assert not gemmcheck.check(a, b, wrong)
        works = partial(gemmcheck.check, a, b, wrong), partial(_exactly, a, b, wrong)
        yield Line.timed(f"Failing, {name}: no screen", shape, *works, trial.rounds)


def processes(trial: Trial) -> Iterator[Line | str]:
    """The command line and the workflow, which work out exact references, against a script with the idiom."""
    m, n, k = shape = trial.shape("square")
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str, **variables: str) -> str:
            command, env = [sys.executable, *arguments], os.environ | variables
            return subprocess.run(
                command, cwd=folder, env=env, check=True, capture_output=True, text=True
            ).stdout

        save_file(
            {name: x.contiguous() for name, x in zip("abd", _problem(shape), strict=True)},
            f"{folder}/x.safetensors",
        )
        script = partial(run, "-c", _SCRIPT)
        command = partial(run, "-m", "gemmcheck", "check", "x.safetensors")
        yield Line.timed("`gemmcheck check`: a script", shape, command, script, min(trial.rounds, 2))
        run("-m", "gemmcheck", "init")
        suite = {"problems": [{"type": "BBS", "m": m, "n": n, "k": k}]}
        Path(folder, "one.yaml").write_text(yaml.safe_dump(suite))
        workflow = partial(
            run, "-m", "snakemake", "--forceall", "--config", "hw=gfx950", "kernel=host", "suite=one.yaml"
        )
        yield Line.timed("Workflow, with inputs and kernel: a script", shape, workflow, script, 1)
        first = float(run("-c", _FIRST, NUMBA_CACHE_DIR=f"{folder}/nothing"))
        yield _cells("Import and first check, nothing compiled", "1024×1024×1024", f"{1000 * first:,.0f} ms")


_SCRIPT = """
import torch, safetensors.torch
a, b, d = map(safetensors.torch.load_file("x.safetensors").get, "abd")
torch.testing.assert_close(d, (a.float() @ b.float()).to(d.dtype), rtol=0.02, atol=0.02)
"""
_FIRST = """
import time, numpy as np
a = np.random.default_rng(0).normal(size=(1024, 1024)).astype("e")
d = (a.astype("f") @ a.astype("f")).astype("e")
start = time.perf_counter()
import gemmcheck
assert gemmcheck.check(a, a, d)
print(time.perf_counter() - start)
"""
GROUPS = {group.__name__: group for group in (passes, features, groups, candidates, failures, processes)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups of rows to run")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    _passing(*_problem((1024, 1024, 1024)))()  # a process's first check uses no compiled loop
    print(f"Threads: {thread_count()}. Seed {arguments.seed}. Medians of paired ratios.\n\n{HEADER}")
    for group in arguments.only:
        for line in GROUPS[group](Trial(arguments.seed, max(1, arguments.rounds))):
            print(line, flush=True)


if __name__ == "__main__":
    main()
