"""Making inputs, checking one more candidate, and starting the command."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import gemmcheck
from benchmarks.references import maf_problems
from benchmarks.timing import Row, in_turn, speedup
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipes.inputs import generate


def inputs(k: int, rounds: int) -> Iterator[Row]:
    for name, problem in maf_problems(k // 4).items():
        generate(replace(problem, m=1, n=1))  # makes the recipe's table
        times = in_turn([partial(generate, problem), partial(_draw_and_cast, problem)], rounds)
        yield speedup(f"{name} inputs, 4096×4096×{problem.k}: NumPy's draw and cast", *times, least=3)


def _draw_and_cast(problem: Problem) -> None:
    """In float32, and in chunks that stay in cache. It leaves out the scales."""
    rng, chunk = np.random.default_rng(0), np.empty(2**16, np.float32)
    for rows, name in (problem.m, problem.a_format), (problem.n, problem.b_format):
        reach = 6 if name == "e2m1" else 1
        for part in np.empty(rows * problem.k, FORMATS[name].dtype).reshape(-1, chunk.size):
            rng.random(dtype=np.float32, out=chunk)
            chunk *= 2 * reach
            chunk -= reach
            np.copyto(part, chunk, casting="unsafe")


def candidates(k: int, rounds: int) -> Iterator[Row]:
    import torch

    a, b, d = _product(4096, 1024)
    checker = gemmcheck.Checker(a, b)
    assert checker.check(d).verdict == "expected"
    expected = torch.from_numpy(gemmcheck.reference(a, b)).to(torch.bfloat16)
    actual = torch.from_numpy(d.view(np.int16)).view(torch.bfloat16)
    theirs = partial(torch.testing.assert_close, actual, expected, rtol=1.6e-2, atol=1e-3)
    theirs()
    times = in_turn([partial(checker.check, d), theirs], 5 * rounds)
    yield speedup("One more 4096×4096 bf16 candidate: torch.testing.assert_close", *times, least=2)


def commands(k: int, rounds: int) -> Iterator[Row]:
    program = Path(sys.executable).with_name("gemmcheck")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "case.safetensors"
        save_file(dict(zip("abd", _product(256, 256), strict=True)), file)
        for name, arguments, most in ("check` on 256³", ["check", file], 1), ("--help`", ["--help"], 0.3):
            run = partial(subprocess.run, [program, *arguments], check=True, stdout=subprocess.DEVNULL)
            run()  # fills Numba's cache
            (times,) = in_turn([run], 3 * rounds)
            yield Row(f"`gemmcheck {name}, whole process", statistics.median(times), " s", most=most)


def _product(side: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tensors = generate(replace(maf_problems(k)["BBS"], m=side, n=side))
    a, b = tensors["a"], tensors["b"]
    return a.copy(), b.copy(), (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
