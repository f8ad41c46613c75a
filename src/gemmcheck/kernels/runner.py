"""What the worker needs of each kind of real kernel."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.kernels.buffers import Placement
from gemmcheck.outputs.evidence import Evidence, Launch
from gemmcheck.outputs.site import Site
from gemmcheck.problems.problem import Problem


@dataclass(frozen=True)
class Request:
    """What the worker is asked to do with one problem."""

    problem: Problem
    tensors: dict[str, Array]
    evidence: Evidence  # what is known beforehand
    repeats: int
    timed: bool
    xf32: str | None  # what the device does when tf32 is switched on
    padded: Problem | None = None  # the larger problem that runs in its place


@dataclass(frozen=True)
class Task:
    """A problem, ready to be copied to wherever the kernel runs."""

    problem: Problem
    buffers: Mapping[str, Array]  # of a, b and perhaps c
    terms: Mapping[str, Any]
    d: Placement
    xf32: str | None

    def require_taken(self, taken: Collection[str], advice: str) -> None:
        """Raises InputError if the problem has a term that the kernel does not take."""
        if left_out := sorted({*self.terms, *self.buffers} - {"a", "b", *taken}):
            raise InputError(f"the problem has {', '.join(left_out)}, which {advice}")


class Launcher(Protocol):
    def launch(self) -> tuple[Array, Launch, Site]:
        """Run once, on unspoilt inputs and a blank D. Returns D, what else was written, and where it ran."""

    def times(self) -> list[float]:
        """The seconds that each of several launches took on the GPU; none if that cannot be known."""


class Runner(Protocol):
    @property
    def site(self) -> Site: ...

    def load(self, task: Task) -> Launcher:
        """A launcher of the task. Raises InputError, here or at the launch, if the kernel cannot run it."""

    def is_fit(self) -> bool:
        """Whether it can go on after an exception. A fault on a GPU spoils the whole process."""
