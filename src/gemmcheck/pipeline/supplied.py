"""The user's own outputs, laid out as DIR/<hw>/<kernel>/<problem>.safetensors."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.digests import file_digest
from gemmcheck.outputs.failure import LOG_SUFFIX, KernelError, read_failure
from gemmcheck.runs.layout import SUFFIX

_NO_KERNEL = "KERNEL"
_STRAYS_WITH_HINTS = 20


@dataclass(frozen=True)
class Supplied:
    root: Path
    folder: Path  # this device's
    kernels: tuple[str, ...]

    @classmethod
    def under(cls, root: Path, names: Collection[str]) -> "Supplied":
        """`names` are what the device's folder may be called, the usual one first."""
        folders = [root / name for name in names]
        folder, *others = [folder for folder in folders if folder.is_dir()] or folders[:1]
        for other in others:
            if not other.samefile(folder):
                raise InputError(f"{folder} and {other} hold outputs of one device; merge them")
        kernels = tuple(path.name for path in _visible(folder) if path.is_dir())
        return cls(root, folder, kernels or (_NO_KERNEL,))  # with none, every output is still missing

    def entries(self, problems: Collection[str]) -> list[dict[str, str | None]]:
        """The file that each kernel owes for each problem, and its content."""
        files = [
            self.folder / kernel / f"{problem}{SUFFIX}" for problem in problems for kernel in self.kernels
        ]
        return list(map(_entry, files))

    def strays(self, problems: Collection[str]) -> Iterator[tuple[Path, str | None, str]]:
        """Each file that would otherwise be ignored, with its kernel and what is wrong."""
        misplaced = [path for path in _visible(self.root) if path.suffix == SUFFIX]
        for path in misplaced + [path for path in _visible(self.folder) if not path.is_dir()]:
            yield path, None, f"belongs in a kernel's folder, such as {self.folder / _NO_KERNEL}"
        names = {f"{problem}{SUFFIX}" for problem in problems}
        files = [path for kernel in self.kernels for path in _visible(self.folder / kernel)]
        for count, path in enumerate(
            path for path in files if path.name not in names and path.suffix != LOG_SUFFIX
        ):
            near = get_close_matches(path.name, names, n=1, cutoff=0.9) if count < _STRAYS_WITH_HINTS else []
            hint = f"; the nearest is {near[0]}" if near else ""
            yield path, path.parent.name, f"matches no problem of this suite on this device{hint}"


def failure_entry(failure: KernelError, log: Path) -> dict[str, str]:
    see = f"; its log is {log}" if failure.kind in ("crashed", "timeout") else ""
    return {"error": f"{failure}{see}", "error_kind": failure.kind, "log": str(log)}


def _entry(file: Path) -> dict[str, str | None]:
    """A capture leaves a log in place of an output that its kernel did not give."""
    entry = {"kernel": file.parent.name, "problem": file.stem, "file": str(file), "sha256": content_of(file)}
    log = file.with_suffix(LOG_SUFFIX)
    failure = read_failure(log) if not file.exists() and log.is_file() else None
    return entry | failure_entry(failure, log) if failure else entry


def content_of(path: Path) -> str | None:
    """The file's digest, or None if it cannot be read. Its date says nothing: copies keep old ones."""
    try:
        return file_digest(path) if path.is_file() else None
    except OSError:
        return None


def _visible(folder: Path) -> list[Path]:
    try:
        return (
            sorted(path for path in folder.iterdir() if not path.name.startswith("."))
            if folder.is_dir()
            else []
        )
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
