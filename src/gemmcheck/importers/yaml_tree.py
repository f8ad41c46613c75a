"""YAML as a tree of text that knows its lines, and whose aliases and nesting are bounded."""

import sys
from typing import Any

import yaml

from gemmcheck.errors import InputError

MAX_ALIASED_VALUES = 5_000_000
MAX_DEPTH = 40
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Items(list[Any]):
    """A YAML sequence."""

    __slots__ = ("line",)
    line: int


class Keys(dict[str, Any]):
    """A YAML mapping, with its keys in lower case. Of a repeated key, the last value counts."""

    __slots__ = ("line", "repeated")
    line: int
    repeated: str | None


def read_yaml(source: str) -> Any:
    """The one document of `source`, as Keys, Items, str and None."""
    try:
        documents = [each for each in _Reader(source).items(0) if each is not None]
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(source.split("\n")[at : at + 1])[:80]  # its repr shows tabs and odd spaces
        cause = f"{error.context}, {error.problem}" if error.context else error.problem
        raise InputError(f"line {at + 1}: not valid YAML: {cause}, in {shown!r}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML: it holds control characters") from None
    if len(documents) != 1:
        raise InputError(f"holds {len(documents)} YAML documents, where one is needed")
    return documents[0]


class _Reader:
    """Builds values from the parser's events. PyYAML's own nodes take 80 times their text, and are slower."""

    def __init__(self, source: str) -> None:
        self._events: Any = iter(_LOADER(source).get_event, None)
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values that it expands to
        self._count, self._limit = 0, len(source) + MAX_ALIASED_VALUES

    def items(self, depth: int) -> Items:
        """The values up to the end of the open sequence, mapping or file."""
        items = Items()
        for event in self._events:
            before = self._count
            if type(event) is yaml.ScalarEvent:
                value = None if event.value in _NULLS and not event.style else sys.intern(event.value)
                self._count += 1 + len(event.value) // 32  # long text counts as several values
            elif isinstance(event, yaml.CollectionEndEvent):
                break
            elif isinstance(event, yaml.NodeEvent):
                value = self._nested(event, depth)
            else:
                continue
            if event.anchor:
                self._anchors[event.anchor] = (value, self._count - before)
            items.append(value)
        return items

    def _nested(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"line {line}: an alias holds itself, or has no anchor: *{event.anchor}")
            value, size = self._anchors[event.anchor]
            self._count += size
            if self._count > self._limit:
                raise InputError(f"line {line}: aliases expand past {MAX_ALIASED_VALUES:,} values")
            return value
        if depth >= MAX_DEPTH:
            raise InputError(f"line {line}: nested more than {MAX_DEPTH} deep")
        self._count += 1
        items = self.items(depth + 1)
        items.line = line
        return _mapping(items) if isinstance(event, yaml.MappingStartEvent) else items


def _mapping(items: Items) -> Keys:
    keys = Keys()
    keys.line, keys.repeated = items.line, None
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise InputError(f"line {items.line}: a key must be a word")
        if (key := sys.intern(key.lower())) in keys:
            keys.repeated = key
        keys[key] = value
    merged = keys.pop("<<", [])
    for parent in merged if isinstance(merged, list) else [merged]:
        if not isinstance(parent, Keys):
            raise InputError(f"line {items.line}: << takes mappings")
        keys.update({key: value for key, value in parent.items() if key not in keys})
    return keys
