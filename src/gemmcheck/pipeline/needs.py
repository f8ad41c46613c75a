"""The time, disk and memory that a problem needs, worked out from its size."""

import math
from functools import cache

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.kernels.bounds import DECOYS, FEWEST_TIMED, MOST_KEPT_BYTES, MOST_TIMED, TIMED_BYTES
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.tensors import specs_of

_HEADER = 2048


def seconds(problem: Problem) -> float:
    """A rough time for the slowest stage on one core."""
    if problem.sizes:
        return sum(map(seconds, problem.members))
    depth = problem.k / (problem.groups if problem.group_axis == "k" else 1)
    fixed = 0.03 + _parts(problem) * (0.003 + depth * 1e-5)
    per_element = 5e-8 * (1 + len(problem.further_outputs)) + depth / 2e10
    return fixed + _sums(problem) * per_element + input_bytes(problem) * 5e-9


def most_seconds(problem: Problem) -> float:
    """A time limit, with room for a slow node, a kernel's start-up, a diagnosis and a small emulation."""
    usual = seconds(problem)
    return 5 + 10 * usual + min(100 * usual, 180)


def input_bytes(problem: Problem) -> int:
    """An upper bound on the size of its file of inputs."""
    members = problem.members or [problem]
    return _bytes(problem, is_output=False) + sum(8 * max(x.m, x.n) for x in members)  # with alpha's vector


def output_bytes(problem: Problem) -> int:
    """An upper bound on the size of a file with one result."""
    return _bytes(problem, is_output=True)


def reference_bytes(problem: Problem) -> int:
    """An upper bound on its reference's size: sums, their peaks, and figures for each row and column."""
    if problem.sizes:
        return sum(map(reference_bytes, problem.members))
    width = 32 if FORMATS[problem.d_format].kind == "complex" else 16
    lines = problem.batch * _parts(problem) * (problem.m + problem.n)
    return _HEADER * _parts(problem) + width * (_sums(problem) + 8 * lines)


def memory_bytes(problem: Problem, repeats: int) -> int:
    """The memory for any stage, since each rebuilds a cached file that it finds damaged."""
    as_float32 = sum(4 * x.batch * x.k * (x.m + x.n) for x in problem.members or [problem])
    variants = variant_bytes(problem, repeats)
    return 2 * input_bytes(problem) + as_float32 + 8 * reference_bytes(problem) + 3 * variants


def variant_bytes(problem: Problem, repeats: int) -> int:
    """An upper bound on the results that are kept beside the first, should every launch give another."""
    size = output_bytes(problem)
    timed = max(FEWEST_TIMED * size, min(MOST_TIMED * size, TIMED_BYTES))
    decoys = (DECOYS + 1) * repeats * size  # those with zeros follow one that is rotated
    return min((repeats - 1) * size, MOST_KEPT_BYTES) + min(decoys + timed, size + MOST_KEPT_BYTES)


def _parts(problem: Problem) -> int:
    return max(1, problem.groups, min(problem.experts, problem.m * problem.topk))


def _sums(problem: Problem) -> int:
    """How many dot products it takes."""
    copies = problem.groups if problem.group_axis == "k" else problem.topk or problem.batch
    return copies * problem.m * problem.n


@cache
def _bytes(problem: Problem, is_output: bool) -> int:
    specs = [spec for spec in specs_of(problem).values() if spec.is_output == is_output]
    sizes = (math.prod(spec.shape) * spec.format.dtype.itemsize for spec in specs)
    return _HEADER * max(1, len(problem.sizes)) + sum(sizes)
