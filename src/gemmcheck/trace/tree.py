"""A derivation, and its two forms: lines of text, and JSON."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gemmcheck.errors import printable
from gemmcheck.report.plain import plain

_OPERAND = re.compile(r"\{\s*([^{}]+?)\s*\}")


@dataclass(frozen=True, eq=False)
class Node:
    """A figure with its operands, or else a leaf, whose `source` says what it rests on."""

    name: str
    value: Any = None
    formula: str | None = None  # with its operands' names in braces
    note: str | None = None
    operands: tuple["Node", ...] = ()
    source: Mapping[str, Any] = field(default_factory=dict)  # has a `kind`
    shared: bool = False  # by so many formulas that text gives it once, at the end


def derived(name: str, value: Any, formula: str, note: str | None, operand: Callable[[str], Node]) -> Node:
    """A node whose operands are those that its formula names."""
    return Node(name, value, formula, note, tuple(map(operand, dict.fromkeys(_OPERAND.findall(formula)))))


def as_json(root: Node) -> dict[str, Any]:
    """A node that has appeared before, depth first, is given by its name and value, with `repeated`."""
    seen: set[Node] = set()

    def document(node: Node) -> dict[str, Any]:
        head = {"name": node.name, "value": plain(node.value)}
        if node in seen:
            return head | {"repeated": True}
        seen.add(node)
        rest = {"formula": node.formula, "note": node.note, "source": plain(dict(node.source))}
        rest["operands"] = [document(operand) for operand in node.operands]
        return head | {key: value for key, value in rest.items() if value}

    return document(root)


def as_text(root: Node) -> str:
    """The figures come first, as one tree. The files and tensors that many of them share follow it."""
    printer = _Printer()
    lines = list(printer.lines(root, "", ""))
    for index, node in enumerate(printer.shared):  # which grows as it is read
        lines += ["", "where"] * (index == 0)
        lines += printer.lines(node, "  ", "  ")
    return "\n".join(map(printable, lines))


class _Printer:
    def __init__(self) -> None:
        self.shared: list[Node] = []
        self._seen: set[Node] = set()

    def lines(self, node: Node, first: str, rest: str) -> Iterator[str]:
        value = "" if node.value is None else f" = {_shown(node.value)}"
        if node in self._seen:
            yield f"{first}{node.name}{value} (see above)"
            return
        self._seen.add(node)
        formula = " = " + _OPERAND.sub(r"\1", node.formula) if node.formula else ""
        yield f"{first}{node.name}{value}{formula}"
        named = _OPERAND.findall(node.formula or "")
        apart = [operand for operand in node.operands if operand.shared and operand.name in named]
        self.shared += [operand for operand in apart if operand not in {*self.shared, *self._seen}]
        below = [operand for operand in node.operands if operand not in apart]
        facts = [f"{key}: {_shown(fact)}" for key, fact in node.source.items() if key != "kind"]
        for line in [*(node.note or "").splitlines(), *facts]:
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
