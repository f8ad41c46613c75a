"""What the worker needs of each kind of real kernel."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.kernels.buffers import Laid, Placement
from gemmcheck.outputs.evidence import Overrun
from gemmcheck.outputs.site import Site
from gemmcheck.problems.problem import Problem


@dataclass(frozen=True)
class Task:
    """A problem, ready to be copied to wherever the kernel runs."""

    problem: Problem
    matrices: Mapping[str, Laid]  # a, b and perhaps c
    terms: Mapping[str, Any]
    d: Placement
    xf32: str | None

    def require_taken(self, taken: Collection[str], advice: str) -> None:
        """A kernel that isn't told of a term would compute something else."""
        if left_out := sorted({*self.terms, *self.matrices} - {"a", "b", *taken}):
            raise InputError(f"the problem has {', '.join(left_out)}, which {advice}")


@dataclass(frozen=True)
class Written:
    """What one launch left behind."""

    d: Array
    overrun: Overrun | None
    site: Site


class Launcher(Protocol):
    def launch(self) -> Written:
        """Run once, on a D that holds the sentinel."""

    def times(self) -> list[float]:
        """The seconds that each of several launches took on the GPU; none if that cannot be known."""


class Runner(Protocol):
    @property
    def site(self) -> Site: ...

    def load(self, task: Task) -> Launcher:
        """Raises InputError, here or at the launch, for a problem that the kernel cannot run."""

    def is_fit(self) -> bool:
        """Whether it can go on after an exception. A fault on a GPU spoils the whole process."""
