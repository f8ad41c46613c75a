"""The time, disk and memory that a problem needs, worked out from its size."""

import math

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.kernels.bounds import MOST_KEPT_BYTES
from gemmcheck.problems.problem import Problem, Scaling

_HEADER = 2048


def seconds(problem: Problem) -> float:
    """A rough time for the slowest stage on one core."""
    elements = _elements(problem)
    return 0.03 + problem.k * 1e-5 + elements * (5e-8 + problem.k / 2e10) + input_bytes(problem) * 5e-9


def most_seconds(problem: Problem) -> float:
    """A time limit, with room for a slow node, a kernel's start-up, a diagnosis and a small emulation."""
    usual = seconds(problem)
    return 5 + 10 * usual + min(100 * usual, 180)


def input_bytes(problem: Problem) -> int:
    """An upper bound on the size of its file of inputs."""
    a = _operand_bytes(problem, problem.m, problem.a_format, problem.a_scale)
    b = _operand_bytes(problem, problem.n, problem.b_format, problem.b_scale)
    c = output_bytes(problem) if problem.beta else 0
    return _HEADER + a + b + c + 32 * max(problem.m, problem.n)  # with bias and alpha vectors


def output_bytes(problem: Problem) -> int:
    """An upper bound on the size of a file with one result."""
    return _HEADER + _elements(problem) * FORMATS[problem.d_format].dtype.itemsize


def reference_bytes(problem: Problem) -> int:
    """An upper bound on its reference's size: sums, their peaks, and figures for each row and column."""
    width = 32 if FORMATS[problem.d_format].kind == "complex" else 16
    return _HEADER + width * (_elements(problem) + 8 * problem.batch * (problem.m + problem.n))


def memory_bytes(problem: Problem, repeats: int) -> int:
    """The memory for any stage, since each rebuilds a cached file that it finds damaged."""
    as_float32 = 4 * problem.batch * problem.k * (problem.m + problem.n)
    variants = min((2 * repeats - 1) * output_bytes(problem), MOST_KEPT_BYTES)  # with decoys
    return 2 * input_bytes(problem) + as_float32 + 8 * reference_bytes(problem) + 3 * variants


def _elements(problem: Problem) -> int:
    return problem.batch * problem.m * problem.n


def _operand_bytes(problem: Problem, rows: int, format: str, scaling: Scaling | None) -> int:
    size = rows * problem.k * FORMATS[format].dtype.itemsize
    if scaling:
        size += math.prod(scaling.grid(rows, problem.k)) * FORMATS[scaling.format].dtype.itemsize
    return problem.batch * size
