"""An append-only folder of JSON entries, each named by its hash."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from gemmcheck.baselines.files import json_bytes, read_file, visible_files, write_file
from gemmcheck.errors import InputError


def append_entry(folder: Path, entry: dict[str, Any]) -> None:
    """Adds an entry, named by its position and hash. Two writers may share a position; both are kept."""
    content = json_bytes(entry)
    write_file(folder / f"{len(visible_files(folder)):06}-{sha256(content).hexdigest()}.json", content)


def read_entries(folder: Path) -> list[dict[str, Any]]:
    """Every entry, oldest first."""
    entries = []
    for path in visible_files(folder):
        content = read_file(path)
        if not path.name.endswith(f"-{sha256(content).hexdigest()}.json"):
            raise InputError(f"{path}: damaged: it does not match the hash in its name; restore or delete it")
        entries.append(json.loads(content))
    return entries
