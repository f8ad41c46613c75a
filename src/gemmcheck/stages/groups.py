"""Sharing jobs among small problems, and what each job needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.problems.identity import inputs_key, problem_id
from gemmcheck.problems.problem import Problem
from gemmcheck.provenance.digests import digest_of

_JOB_SECONDS = 10.0  # of work on one core, against about a second to start a job
_MOST_THREADS = 16


@dataclass(frozen=True)
class Group:
    """Problems that go through each stage in one job, one after another."""

    members: tuple[Problem, ...]

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {problem_id(problem): problem for problem in self.members}

    @cached_property
    def name(self) -> str:
        return digest_of(list(self.problems))[:10]

    @property
    def seconds(self) -> float:
        return sum(map(seconds, self.members))

    @property
    def threads(self) -> int:
        """More than one only pays for a large product."""
        return min(_MOST_THREADS, math.ceil(max(map(seconds, self.members)) / 2))


def seconds(problem: Problem) -> float:
    """A rough time for the slowest stage on one core."""
    elements = problem.batch * problem.m * problem.n
    return 0.03 + problem.k * 1e-5 + elements * (5e-8 + problem.k / 2e10) + input_bytes(problem) * 5e-9


def input_bytes(problem: Problem) -> int:
    a, b = (FORMATS[name].dtype.itemsize for name in (problem.a_format, problem.b_format))
    c = output_bytes(problem) if problem.beta else 0
    return problem.batch * problem.k * (problem.m * a + problem.n * b) + c


def output_bytes(problem: Problem) -> int:
    return problem.batch * problem.m * problem.n * FORMATS[problem.d_format].dtype.itemsize


def reference_bytes(problem: Problem) -> int:
    """The sums and their peaks."""
    return problem.batch * problem.m * problem.n * (32 if FORMATS[problem.d_format].kind == "complex" else 16)


def grouped(problems: Iterable[Problem]) -> list[Group]:
    """Problems with the same inputs stay together."""
    alike: dict[str, list[Problem]] = {}
    for problem in problems:
        alike.setdefault(inputs_key(problem), []).append(problem)
    groups: list[list[Problem]] = []
    room = 0.0
    for members in alike.values():
        cost = sum(map(seconds, members))
        if cost > room:
            groups.append([])
            room = _JOB_SECONDS
        groups[-1] += members
        room -= cost
    return [Group(tuple(members)) for members in groups]
