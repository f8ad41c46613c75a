"""A way in which a run's files depart from its records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Discrepancy:
    # `unconfirmed` has an innocent explanation, which could not be checked. Only `note` passes.
    state: Literal["edited", "missing", "added", "differs", "unconfirmed", "note"]
    kind: str  # of file: input, reference, output, suite file, device file, record, table or report
    path: Path
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state:<12}{self.kind} {self.path}" + (f": {self.detail}" if self.detail else "")
