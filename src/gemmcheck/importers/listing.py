"""What a problem list holds."""

from dataclasses import dataclass

from gemmcheck.problems.problem import Problem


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
