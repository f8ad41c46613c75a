"""YAML as a tree of text that knows its lines, and whose aliases and nesting are bounded."""

import sys
from dataclasses import dataclass
from typing import Any

import yaml

from gemmcheck.errors import InputError

MAX_ALIASED_VALUES = 5_000_000
MAX_DEPTH = 40
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


class Items(list[Any]):
    """A YAML sequence."""

    __slots__ = ("line",)
    line: int


class Keys(dict[str, Any]):
    """A YAML mapping, with its keys in lower case. Of a repeated key, the last value counts."""

    __slots__ = ("line", "repeated")
    line: int
    repeated: str | None


@dataclass(frozen=True)
class _Open:
    """A sequence or mapping whose end is still to come."""

    items: Items
    anchor: str | None
    values_before: int


def read_yaml(source: str) -> Any:
    """The one document of `source`, as Keys, Items, str and None."""
    try:
        documents = [document for document in _documents(source) if document is not None]
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(source.split("\n")[at : at + 1])[:80]  # its repr shows tabs and odd spaces
        raise InputError(f"line {at + 1}: not valid YAML: {error.problem}, in {shown!r}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML: it holds control characters") from None
    if len(documents) != 1:
        raise InputError(f"holds {len(documents)} YAML documents, where one is needed")
    return documents[0]


def _documents(source: str) -> Items:
    stack = [_Open(Items(), None, 0)]
    anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values that it expands to
    values = aliased = 0
    value: Any
    for event in yaml.parse(source, Loader=_LOADER):
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in _NULLS and not event.style else sys.intern(event.value)
            anchor, size = event.anchor, 1 + len(event.value) // 32  # long text counts as several values
            values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise InputError(f"line {_line(event)}: nested more than {MAX_DEPTH} deep")
            stack.append(_Open(Items(), event.anchor, values))
            stack[-1].items.line = _line(event)
            values += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            value = _mapping(ended.items) if isinstance(event, yaml.MappingEndEvent) else ended.items
            anchor, size = ended.anchor, values - ended.values_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"line {_line(event)}: the alias *{event.anchor} has no finished anchor")
            anchor, (value, size) = None, anchors[event.anchor]
            values, aliased = values + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                raise InputError(f"line {_line(event)}: aliases expand past {MAX_ALIASED_VALUES:,} values")
        else:
            continue
        if anchor:
            anchors[anchor] = (value, size)
        stack[-1].items.append(value)
    return stack[0].items


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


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
