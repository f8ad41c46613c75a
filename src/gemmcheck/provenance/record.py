"""The record that every stage writes: what it read, what it was told, what ran, and what it wrote."""

import json
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.provenance.atomic import atomic_path
from gemmcheck.provenance.digests import file_digest

FORMAT_VERSION = 1
_LIBRARIES = (
    "gemmcheck",
    "jsonschema",
    "ml_dtypes",
    "numba",
    "numpy",
    "onnxruntime",
    "pyarrow",
    "snakemake",
    "torch",
)


def loaded_versions() -> dict[str, str]:
    """Python's, and those of the libraries that this process has used."""
    loaded = {
        name: getattr(sys.modules[name], "__version__", None) or version(name)
        for name in _LIBRARIES
        if name in sys.modules
    }
    return {"python": platform.python_version(), **{name: str(text) for name, text in loaded.items()}}


@dataclass(frozen=True)
class Record:
    """Files are listed by path, relative to the folder that holds results/, with their SHA-256."""

    stage: str
    operands: Mapping[str, Any]  # the job's settings, with the digest of its code
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    results: Any = None
    versions: Mapping[str, str] = field(default_factory=loaded_versions)
    format_version: int = FORMAT_VERSION

    def write(self, path: Path) -> None:
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(vars(self), indent=1), encoding="utf-8")


def read_record(path: Path) -> Record:
    try:
        return Record(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not a readable provenance record: {error}") from None


def digests(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): file_digest(path) for path in paths}
