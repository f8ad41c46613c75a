"""Inputs and references, kept for every device, suite and kernel that needs the same ones."""

import fcntl
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.files.digests import digest_of, file_digest


@dataclass(frozen=True)
class Cached:
    path: Path
    sha256: str
    reused: bool


def cached(path: Path, made_from: Mapping[str, str], build: Callable[[Path], None]) -> Cached:
    """The file, built again unless it is whole and was made from the same things. Other jobs wait for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with seal_of(path).open("a+b") as seal:
        fcntl.flock(seal, fcntl.LOCK_EX)
        seal.seek(0)
        if path.is_file() and seal.read() == _seal(made_from, sha256 := file_digest(path)):
            return Cached(path, sha256, reused=True)
        build(path)
        seal.truncate(0)
        seal.write(_seal(made_from, sha256 := file_digest(path)))
        return Cached(path, sha256, reused=False)


def seal_of(path: Path) -> Path:
    """The file that vouches for a cached one, and is locked while that is built."""
    return path.with_suffix(".seal")


def _seal(made_from: Mapping[str, str], sha256: str) -> bytes:
    return json.dumps({"made_from": digest_of(made_from), "sha256": sha256}).encode()
