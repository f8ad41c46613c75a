"""Where the files that records name are now, after a results tree has been moved, copied or exported."""

import os
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.errors import InputError

CRATE_METADATA = "ro-crate-metadata.json"


@dataclass(frozen=True)
class Places:
    folder: Path  # the run's, as it is now
    recorded: Path  # the same, as its records name it
    root: Path  # what other relative paths start from

    @classmethod
    def of(cls, folder: Path, recorded: Path, root: Path | None = None) -> "Places":
        """The places of the run that is now in `folder`. Links are not resolved: results/ may be one."""
        folder = Path(os.path.normpath(folder.absolute()))
        return cls(folder, recorded, root.absolute() if root else folder.parent.parent.parent)

    @property
    def in_crate(self) -> bool:
        return (self.root / CRATE_METADATA).is_file()

    def is_inside(self, name: str) -> bool:
        """Whether the file is part of the results tree, and so moves with it."""
        path = Path(name)
        return path.is_relative_to(self.recorded.parts[0]) and ".." not in path.parts

    def locate(self, name: str, sha256: str = "") -> Path:
        """Where the file is now. A crate needs `sha256` to find one from outside results/."""
        path = Path(name)
        if not self.is_inside(name):
            return self.root / (self.crate_name(name, sha256) if self.in_crate else path)
        if path.is_relative_to(self.recorded):
            return self.folder / path.relative_to(self.recorded)
        return self.folder.parent.parent.joinpath(*path.parts[1:])

    def crate_name(self, name: str, sha256: str) -> Path:
        """The file's path within a crate."""
        return Path(name) if self.is_inside(name) else Path("supplied", sha256[:16], Path(name).name)


def run_at(folder: Path) -> Path:
    """The folder itself or, if it is a crate, that of the run in it."""
    if not (folder / CRATE_METADATA).is_file():
        return folder
    runs = [records.parent for records in folder.glob("results/*/*/records")]
    if len(runs) != 1:
        raise InputError(f"{folder}: a crate of gemmcheck's holds one run, and this holds {len(runs)}")
    return runs[0]
