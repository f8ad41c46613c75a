"""YAML as a tree of text that knows its lines, and whose aliases and nesting are bounded."""

import sys
from itertools import chain
from typing import Any

import yaml

from gemmcheck.errors import InputError

MAX_ALIASED_VALUES = 5_000_000
MAX_DEPTH = 40
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


class Items(list[Any]):
    """A YAML sequence."""

    __slots__ = ("line",)
    line: int


class Keys(dict[str, Any]):
    """A YAML mapping, with its keys in lower case. Of a repeated key, the last value counts."""

    __slots__ = ("line", "repeated")
    line: int
    repeated: str | None


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Bounds the depth, which would overflow the C stack, and frees the nodes of each finished list item."""

    depth = 0

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH + 1:
            raise InputError(f"line {parent.start_mark.line + 1}: nested more than {MAX_DEPTH} deep")
        if isinstance(index, int) and index:  # nodes take 80 times their text, and library logic is large
            _convert(parent.value[-1])

    def ascend_resolver(self) -> None:
        self.depth -= 1


def read_yaml(source: str) -> Any:
    """The one document of `source`, as Keys, Items, str and None."""
    try:
        nodes = list(map(_convert, yaml.compose_all(source, _Loader)))
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(source.split("\n")[at : at + 1])[:80]  # its repr shows tabs and odd spaces
        cause = f"{error.context}, {error.problem}" if error.context else error.problem
        raise InputError(f"line {at + 1}: not valid YAML: {cause}, in {shown!r}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML: it holds control characters") from None
    if sum(node.size for node in nodes) > len(source) + MAX_ALIASED_VALUES:
        raise InputError(f"aliases expand past {MAX_ALIASED_VALUES:,} values")
    documents = [node.value for node in nodes if node.value is not None]
    if len(documents) != 1:
        raise InputError(f"holds {len(documents)} YAML documents, where one is needed")
    return documents[0]


def _convert(node: Any) -> Any:
    """The node, with our value in place of its own, and as `size` the number of values that it expands to."""
    if hasattr(node, "size"):
        return node
    if node.id == "scalar":
        size = 1 + len(node.value) // 32  # long text counts as several values
        value = None if node.value in _NULLS and not node.style else node.value
    elif node.end_mark is None:
        raise InputError(f"line {node.start_mark.line + 1}: an alias holds itself")
    else:
        is_mapping = node.id == "mapping"
        node.end_mark = None  # as while it was open, so that a cycle is seen
        parts = list(map(_convert, chain(*node.value) if is_mapping else node.value))
        items = Items(part.value for part in parts)
        items.line = node.start_mark.line + 1
        size, value = 1 + sum(part.size for part in parts), _mapping(items) if is_mapping else items
    node.size, node.value = size, value
    return node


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
