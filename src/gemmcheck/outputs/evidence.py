"""What running a kernel shows beyond D. It is stored, under a seal, in the output's file."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gemmcheck.errors import InputError


@dataclass(frozen=True)
class Overrun:
    """How many elements outside D were written, and how far out."""

    before: int = 0
    after: int = 0
    between: int = 0  # in the gaps that ldd and stride_d leave
    reach_before: int = 0
    reach_after: int = 0

    def __bool__(self) -> bool:
        return bool(self.before or self.after or self.between)


@dataclass(frozen=True)
class Launch:
    """One call of the kernel."""

    result: int = 0  # which of the output's distinct results it gave
    overrun: Overrun | None = None  # None where D had no sentinel and no guard bands
    changed: tuple[str, ...] = ()  # the inputs that it wrote to
    returned_another: bool = False  # whether it wrote into D, and yet returned a different output


@dataclass(frozen=True)
class Evidence:
    problem: str  # its id
    compute: str | None  # the arithmetic in force: the problem's own, or the kernel's
    reduction: str | None
    launches: tuple[Launch, ...] = (Launch(),)
    seconds: float | None = None  # the median of several launches, on a GPU
    made_from: str | None = None  # by which an unfinished run knows its own work
    run_as: str | None = None  # the size and layout that ran, if the problem had to be padded or copied
    made_at: str | None = None  # in UTC, to the microsecond. Stand-ins have none, so their files never vary
    kernel: str | None = None  # a real kernel's name
    cpu_fallback: bool = False  # whether a function without +cpu got CPU tensors, for want of a GPU
    decoys: tuple[Launch, ...] = ()  # one before each repeat, on rotated inputs
    rotation: tuple[int, int] = (0, 0)  # of those inputs, in rows and columns of D


def parse_evidence(path: Path, text: str) -> Evidence:
    """The evidence that this JSON, from the file at `path`, states. Raises InputError for any other text."""
    try:
        stated = json.loads(text)
        launches, decoys = (tuple(map(_launch, stated.get(name, ()))) for name in ("launches", "decoys"))
        rows, columns = stated.get("rotation", (0, 0))
        return replace(Evidence(**stated), launches=launches, decoys=decoys, rotation=(rows, columns))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path}: was captured by another version of gemmcheck; capture it again") from None


def _launch(stated: dict[str, Any]) -> Launch:
    overrun = stated["overrun"] and Overrun(**stated["overrun"])
    return replace(Launch(**stated), overrun=overrun, changed=tuple(stated.get("changed", ())))
