"""Inputs and references, kept for every device, suite and kernel that needs the same ones."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.files.digests import content_of, digest_of, file_digest
from gemmcheck.files.locks import locked


@dataclass(frozen=True)
class Cached:
    path: Path
    sha256: str
    reused: bool


def cached(path: Path, made_from: Mapping[str, str], build: Callable[[Path], None]) -> Cached:
    """The file, built again unless it is whole and was made from the same things. Other jobs wait for it."""
    with locked(seal_of(path)) as seal:
        seal.seek(0)
        sealed = seal.read()
        if (sha256 := content_of(path)) and sealed == _seal(made_from, sha256):
            return Cached(path, sha256, reused=True)
        if sha256 and digest_of(made_from).encode() in sealed:
            print(f"gemmcheck: {path} is not as it was written, so it will be made again", file=sys.stderr)
        build(path)
        seal.truncate(0)
        seal.write(_seal(made_from, sha256 := file_digest(path)))
        return Cached(path, sha256, reused=False)


def seal_of(path: Path) -> Path:
    """The file that vouches for a cached one, and is locked while that is built."""
    return path.with_suffix(".seal")


def _seal(made_from: Mapping[str, str], sha256: str) -> bytes:
    return json.dumps({"made_from": digest_of(made_from), "sha256": sha256}).encode()
