"""Reads and writes in a store folder, with failures that name the file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.files.atomic import atomic_path


@contextmanager
def _naming(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot {action} it: {error.strerror}") from error


def write_file(path: Path, content: bytes) -> None:
    """Puts `content` on disk under `path`, whole or not at all."""
    with _naming(path, "write"), atomic_path(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: Path) -> bytes:
    with _naming(path, "read"):
        return path.read_bytes()


def visible_files(folder: Path) -> list[Path]:
    """The folder's entries in name order, less hidden ones; none if there is no folder yet."""
    with _naming(folder, "list"):
        paths = folder.iterdir() if folder.exists() else ()
        return sorted(path for path in paths if not path.name.startswith("."))


def json_bytes(document: Any) -> bytes:
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, document: Any) -> None:
    """Writes to a path that the user named, in place, since it may be a pipe such as /dev/stdout."""
    content = json_bytes(document)
    with _naming(path, "write"):
        path.write_bytes(content)
