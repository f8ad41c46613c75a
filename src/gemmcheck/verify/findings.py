"""What verifying a run finds."""

from dataclasses import dataclass
from typing import Literal

# `unconfirmed` has an innocent explanation, which could not be checked. Only `note` passes.
State = Literal["edited", "missing", "added", "differs", "unconfirmed", "note"]


@dataclass(frozen=True)
class Finding:
    state: State
    kind: str  # of file: input, reference, output, suite file, device file, record, table or report
    path: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state:<12}{self.kind} {self.path}{': ' * bool(self.detail)}{self.detail}"
