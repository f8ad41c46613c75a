"""Something wrong with a device file, and where."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gemmcheck.errors import printable

Json = Any
Location = tuple[str | int, ...]  # keys and indices from the top of a file
Fault = tuple[Location, str, str]  # a finding before its file is known: where, what, and the fix


class FaultError(Exception):
    """A fault that stops one step. Whoever catches it knows the location."""

    def __init__(self, message: str, fix: str) -> None:
        self.message, self.fix = message, fix

    def at(self, location: Location) -> Fault:
        return location, self.message, self.fix


@dataclass(frozen=True)
class Finding:
    file: str
    path: str  # JSON path, such as $.CoreSubsystem.UnitTypes["Compute Unit"].Count
    message: str
    fix: str

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.path}: {self.message}. Fix: {self.fix}")


def finding_in(file: object, fault: Fault) -> Finding:
    location, message, fix = fault
    return Finding(str(file), json_path(location), message, fix)


def json_path(location: Location) -> str:
    return "$" + "".join(
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{json.dumps(step)}]"
        for step in location
    )


def shown(value: Json) -> str:
    """A value as a message quotes it."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."


def walk(value: Json, location: Location = ()) -> Iterator[tuple[Location, Json]]:
    """Every value in a document, containers before their contents."""
    yield location, value
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*location, step))
