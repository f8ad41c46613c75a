"""The reference, certificate and limit data included, against plain NumPy."""

import statistics
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.plain import tuned
from benchmarks.timing import Row, in_fresh_process, in_turn, resident_bytes, seconds_of, speedup
from gemmcheck.devices.library import find_device
from gemmcheck.exact.reference import reference_of
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.importers.suites import load_suite
from gemmcheck.operation.keywords import operation_of
from gemmcheck.operation.operand import Operand
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipes.inputs import generate
from gemmcheck.problems.targeting import on_device

NAMES = "BBS", "F8F8S", "MX_F8BS", "MX_F4BS"
USERS_FORMATS = "bf16", "f16", "e4m3"


def maf_problems(k: int) -> dict[str, Problem]:
    problems = [
        replace(on_device(problem, find_device("gfx950")), k=k) for problem in load_suite("maf").problems
    ]
    return dict(zip(NAMES, problems, strict=True))


def maf(k: int, rounds: int) -> Iterator[Row]:
    ratios = []
    for name, problem in maf_problems(k).items():
        least = 5 if name == "MX_F4BS" else 2
        rows = _against_plain(name, *_operands(problem), rounds, least, [np.float64, np.float32])
        ratios.append(rows[0].result)
        yield from rows
    yield Row("`maf`, geometric mean against float64", statistics.geometric_mean(ratios), least=3)


def users_tensors(k: int, rounds: int) -> Iterator[Row]:
    """Normally distributed values that lie on no grid, in NumPy's default layout."""
    rng = np.random.default_rng(0)
    for m, n, depth, turns in (
        (4096, 4096, k // 8, rounds),
        (1, 4096, k // 4, 5 * rounds),
        (4096, 16, k // 4, 5 * rounds),
    ):
        a, b = rng.standard_normal((m, depth), np.float32), rng.standard_normal((depth, n), np.float32)
        for name in USERS_FORMATS:
            operation = operation_of(a.astype(FORMATS[name].dtype), b.astype(FORMATS[name].dtype))
            yield from _against_plain(f"normal {name}", operation.a, operation.b, turns, 1, [np.float64])


def scaling(k: int, rounds: int) -> Iterator[Row]:
    problem = maf_problems(k)["BBS"]
    resident = in_fresh_process(_resident_bytes, problem)
    yield Row(
        "BBS, peak memory of a process that holds inputs and reference", resident / 2**30, " GiB", most=2
    )
    short, long = (_operands(replace(problem, m=1024, n=1024, k=depth)) for depth in (k, 10 * k))
    reference_of(*short)  # compiles
    memory = [_working_bytes(*pair) for pair in (short, long)]
    times = in_turn([partial(reference_of, *pair) for pair in (short, long)], rounds)
    name = f"BBS, 1024×1024×{10 * k} over 1024×1024×{k}"
    yield Row(f"{name}: time", speedup(name, *times).result, most=11)
    yield Row(f"{name}: working memory", memory[1] / memory[0], most=1.1)


def _operands(problem: Problem) -> tuple[Operand, Operand]:
    operation = operation_of(**generate(problem))
    return operation.a, operation.b


def _against_plain(
    name: str, a: Operand, b: Operand, rounds: int, least: float, dtypes: list[type]
) -> list[Row]:
    """The goal applies to the first baseline, whose sums the reference must match. Others are timed once."""
    (_, m, k), n = a.values.shape, b.values.shape[1]
    baseline, *others = (partial(tuned(a, b, dtype), a, b) for dtype in dtypes)
    reference_of(*(side.part(slice(None), slice(0, 1024), slice(0, k)) for side in (a, b)))  # compiles
    made = {}
    times = in_turn(
        [lambda: made.update(ours=reference_of(a, b)), lambda: made.update(sums=baseline())], rounds
    )
    reference = made["ours"]
    np.testing.assert_allclose(reference.sums[0], made["sums"], rtol=0, atol=0 if reference.exact else 1e-9)
    name = f"{name}, {m}×{n}×{k}, {reference.engine}{', exact' if reference.exact else ''}"
    return [speedup(f"{name}: {dtypes[0].__name__} NumPy", *times, least)] + [
        speedup(f"{name}: {dtype.__name__} NumPy", times[0][-1:], [seconds_of(other)])
        for dtype, other in zip(dtypes[1:], others, strict=True)
    ]


def _resident_bytes(problem: Problem) -> int:
    reference_of(*_operands(problem))
    return resident_bytes()


def _working_bytes(a: Operand, b: Operand) -> int:
    tracemalloc.start()
    reference_of(a, b)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most
