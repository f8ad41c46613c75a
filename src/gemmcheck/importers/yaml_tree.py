"""YAML as a tree of text that knows its lines, and whose aliases and nesting are bounded."""

from functools import cache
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
    """Counts the depth as it composes, since the C loader's recursion would overflow the stack."""

    depth = 0

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH + 1:
            raise InputError(f"line {parent.start_mark.line + 1}: nested more than {MAX_DEPTH} deep")

    def ascend_resolver(self) -> None:
        self.depth -= 1


def read_yaml(source: str) -> Any:
    """The one document of `source`, as Keys, Items, str and None."""
    try:
        nodes = list(yaml.compose_all(source, _Loader))
        if "*" in source and sum(map(_size, nodes)) > len(source) + MAX_ALIASED_VALUES:
            raise InputError(f"aliases expand past {MAX_ALIASED_VALUES:,} values")
        documents = [document for document in map(_value, nodes) if document is not None]
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(source.split("\n")[at : at + 1])[:80]  # its repr shows tabs and odd spaces
        cause = f"{error.context}, {error.problem}" if error.context else error.problem
        raise InputError(f"line {at + 1}: not valid YAML: {cause}, in {shown!r}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML: it holds control characters") from None
    except RecursionError:
        raise InputError("an alias holds itself, or aliases are nested too deep") from None
    finally:
        _size.cache_clear()
    if len(documents) != 1:
        raise InputError(f"holds {len(documents)} YAML documents, where one is needed")
    return documents[0]


@cache
def _size(node: yaml.Node) -> int:
    """How many values a node expands to. Long text counts as several."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 32
    return 1 + sum(map(_size, chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value))


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.value in _NULLS and not node.style else node.value
    value = _mapping(node) if isinstance(node, yaml.MappingNode) else Items(map(_value, node.value))
    value.line = node.start_mark.line + 1
    return value


def _mapping(node: yaml.MappingNode) -> Keys:
    keys = Keys()
    keys.repeated = None
    for key, value in node.value:
        if not isinstance(key.value, str):
            raise InputError(f"line {key.start_mark.line + 1}: a key must be a word")
        if key.value.lower() in keys:
            keys.repeated = key.value.lower()
        keys[key.value.lower()] = _value(value)
    merged = keys.pop("<<", [])
    for parent in merged if isinstance(merged, list) else [merged]:
        if not isinstance(parent, Keys):
            raise InputError(f"line {node.start_mark.line + 1}: << takes mappings")
        keys.update({key: value for key, value in parent.items() if key not in keys})
    return keys
