"""A run's own copies of its device file and suite file, which users go on editing."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.files.atomic import atomic_path
from gemmcheck.files.digests import file_digest


@dataclass(frozen=True)
class Copy:
    original: str
    sha256: str
    path: Path

    def make(self) -> Path:
        with atomic_path(self.path) as partial:
            shutil.copyfile(self.original, partial)
            if file_digest(partial) != self.sha256:
                raise InputError(f"{self.original} changed during the run; run again")
        return self.path


def copies_of(plan: Mapping[str, Any]) -> dict[str, Copy]:
    """By kind, from the plan's operands. A copy keeps its name, which gives a device its key."""
    ((suite, suite_sha256),) = plan["suite_file"].items()
    originals = {"device": (plan["device"]["file"], plan["device"]["sha256"]), "suite": (suite, suite_sha256)}
    return {
        kind: Copy(file, sha256, Path(plan["folder"], "sources", kind, Path(file).name))
        for kind, (file, sha256) in originals.items()
    }
