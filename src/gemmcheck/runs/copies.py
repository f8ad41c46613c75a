"""A run's own copies of its device file and suite file, which users go on editing."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.atomic import atomic_path
from gemmcheck.files.digests import file_digest
from gemmcheck.runs.jobs import PlanJob


@dataclass(frozen=True)
class Copy:
    original: str
    sha256: str
    path: Path

    def make(self) -> Path:
        """Write the copy, and return its path."""
        with atomic_path(self.path) as partial:
            shutil.copyfile(self.original, partial)
            if file_digest(partial) != self.sha256:
                raise InputError(f"{self.original} changed during the run; run again")
        return self.path


def copies_of(plan: PlanJob) -> dict[str, Copy]:
    """The copies of the `device` and the `suite`. Each keeps its name, which gives a device its key."""
    ((suite, suite_sha256),) = plan.suite_file.items()
    originals = {"device": (plan.device.file, plan.device.sha256), "suite": (suite, suite_sha256)}
    return {
        kind: Copy(file, sha256, Path(plan.folder, "sources", kind, Path(file).name))
        for kind, (file, sha256) in originals.items()
    }
