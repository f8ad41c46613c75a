"""What a problem list holds."""

from dataclasses import dataclass

from gemmcheck.devices.device import Device
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.targeting import Skipped, on_device


@dataclass(frozen=True)
class Unsupported:
    """An entry that cannot be checked. It is listed, and never dropped or simplified."""

    description: str  # its type and sizes, as far as they could be read
    reason: str
    line: int | None = None
    m: int | None = None
    n: int | None = None
    k: int | None = None
    batch: int | None = None


@dataclass(frozen=True)
class Listing:
    """The distinct entries of one file, in order of first appearance."""

    source_format: str
    problems: tuple[Problem, ...]
    unsupported: tuple[Unsupported, ...]
    listed: int  # entries before duplicates were merged
    remarks: tuple[str, ...] = ()  # what was inferred or ignored

    @property
    def how_read(self) -> str:
        """One line that names the format, and what was inferred or ignored."""
        return "; ".join((f"Read as {self.source_format}", *self.remarks))

    def settled_on(self, device: Device) -> tuple[list[Problem], list[Skipped]]:
        """The distinct problems as the device runs them, and those whose type it lacks."""
        settled = dict.fromkeys(on_device(problem, device) for problem in self.problems)
        return (
            [entry for entry in settled if isinstance(entry, Problem)],
            [entry for entry in settled if isinstance(entry, Skipped)],
        )
