"""The trace of a figure, and its two forms: lines of text, and JSON."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gemmcheck.errors import printable
from gemmcheck.report.plain import plain
from gemmcheck.runs.record import Record

_OPERAND = re.compile(r"\{\s*([^{}]+?)\s*\}")


@dataclass(frozen=True, eq=False)
class Trace:
    """A figure with its operands, or else a leaf, whose `source` says what it rests on."""

    name: str
    value: Any = None
    formula: str | None = None  # with its operands' names in braces
    note: str | None = None
    operands: tuple["Trace", ...] = ()
    source: Mapping[str, Any] = field(default_factory=dict)  # has a `kind`
    shared: bool = False  # by so many formulas that text gives it once, at the end


def derived(name: str, value: Any, formula: str, note: str | None, operand: Callable[[str], Trace]) -> Trace:
    """A trace whose operands are those that its formula names."""
    return Trace(name, value, formula, note, tuple(map(operand, dict.fromkeys(_OPERAND.findall(formula)))))


def file_leaf(name: str, path: str | None, sha256: str | None, *operands: Trace, **facts: Any) -> Trace:
    stated = {key: fact for key, fact in facts.items() if fact is not None}
    return Trace(name, path, operands=operands, source={"kind": "file", "sha256": sha256, **stated})


def code_leaf(record: Record) -> Trace:
    source = {"kind": "code", **dict([record.code]), "versions": record.versions}
    return Trace("code", f"the {record.stage} stage", source=source)


def as_json(root: Trace) -> dict[str, Any]:
    """The tree as JSON. A trace that appeared before, depth first, has only name, value and `repeated`."""
    seen: set[Trace] = set()

    def document(trace: Trace) -> dict[str, Any]:
        head = {"name": trace.name, "value": plain(trace.value)}
        if trace in seen:
            return head | {"repeated": True}
        seen.add(trace)
        rest = {"formula": trace.formula, "note": trace.note, "source": plain(dict(trace.source))}
        rest["operands"] = [document(operand) for operand in trace.operands]
        return head | {key: value for key, value in rest.items() if value}

    return document(root)


def as_text(root: Trace) -> str:
    """The figures as one tree, followed by the files and tensors that many of them share."""
    printer = _Printer()
    lines = list(printer.lines(root, "", ""))
    lines += ["", "where"] if printer.shared else []
    for trace in printer.shared:  # which grows as it is read
        lines += printer.lines(trace, "  ", "  ")
    return "\n".join(map(printable, lines))


class _Printer:
    def __init__(self) -> None:
        self.shared: list[Trace] = []
        self._seen: set[Trace] = set()

    def lines(self, trace: Trace, first: str, rest: str) -> Iterator[str]:
        value = "" if trace.value is None else f" = {_shown(trace.value)}"
        if trace in self._seen:
            yield f"{first}{trace.name}{value} (see above)"
            return
        self._seen.add(trace)
        formula = " = " + _OPERAND.sub(r"\1", trace.formula) if trace.formula else ""
        yield f"{first}{trace.name}{value}{formula}"
        named = _OPERAND.findall(trace.formula or "")
        apart = [operand for operand in trace.operands if operand.shared and operand.name in named]
        self.shared += [operand for operand in apart if operand not in {*self.shared, *self._seen}]
        below = [operand for operand in trace.operands if operand not in apart]
        facts = [f"{key}: {_shown(fact)}" for key, fact in trace.source.items() if key != "kind"]
        for line in [*(trace.note or "").splitlines(), *facts]:
            yield f"{rest}{'│' if below else ' '}   {line}"
        for operand in below:
            branch, trunk = ("└─ ", "   ") if operand is below[-1] else ("├─ ", "│  ")
            if operand in self.shared and operand not in self._seen:
                yield f"{rest}{branch}{operand.name} (see below)"
            else:
                yield from self.lines(operand, rest + branch, rest + trunk)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.9g}" if isinstance(value, float) else str(value)
