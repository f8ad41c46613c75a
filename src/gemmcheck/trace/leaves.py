"""What derivations end in: files, code and cited sources."""

from typing import Any

from gemmcheck.runs.record import Record
from gemmcheck.trace.tree import Node


def file_leaf(name: str, path: str, sha256: str, *operands: Node, **facts: Any) -> Node:
    stated = {key: fact for key, fact in facts.items() if fact is not None}
    return Node(name, path, operands=operands, source={"kind": "file", "sha256": sha256, **stated})


def code_leaf(record: Record) -> Node:
    source = {"kind": "code", "sha256": record.operands["code"], "versions": record.versions}
    return Node("code", f"the {record.stage} stage", source=source)


def citation_leaf(key: str, entry: dict[str, Any]) -> Node:
    return Node("source", key, source={"kind": "citation", **entry})
