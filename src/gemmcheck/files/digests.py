"""SHA-256 digests of files, settings and source code."""

import hashlib
import json
from functools import cache
from pathlib import Path

from gemmcheck.bundle import PACKAGE


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_of(path: Path) -> str | None:
    """The file's digest, or None if it cannot be read."""
    try:
        return file_digest(path) if path.is_file() else None
    except OSError:
        return None


def digest_of(value: object) -> str:
    """The digest of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


@cache
def package_digest() -> str:
    """The digest of gemmcheck's own code, wherever it is installed."""
    patterns = ("**/*.py", "**/*.json", "report/templates/*")
    files = {path for pattern in patterns for path in PACKAGE.glob(pattern) if path.is_file()}
    return digest_of({path.relative_to(PACKAGE).as_posix(): file_digest(path) for path in files})
