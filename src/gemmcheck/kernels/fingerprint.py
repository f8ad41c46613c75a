"""The files that a real kernel names, so that an unfinished run does not go on with a changed kernel.

They are found without running anything.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.digests import file_digest
from gemmcheck.files.paths import expanded
from gemmcheck.kernels.spec import KernelSpec

NO_TORCH = (
    "PyTorch is not installed; install its build for your GPU, or gemmcheck[torch]. "
    "A Python function can do without it, as +numpy"
)


def fingerprints(specs: Sequence[KernelSpec]) -> dict[KernelSpec, dict[str, str]]:
    """Each one's, with the files of a kernel's many configurations read once."""
    found = {program: fingerprint(spec) for program, spec in {x.program: x for x in specs}.items()}
    return {spec: found[spec.program] for spec in specs}


def fingerprint(spec: KernelSpec) -> dict[str, str]:
    """The digests of its files, and PyTorch's version. Raises InputError if any of those is absent."""
    try:
        parts = {str(path): file_digest(path) for path in _files(spec)}
    except OSError as error:
        raise InputError(f"kernel {spec.name}: {error.filename}: {error.strerror}") from None
    if spec.kind == "torch" or (spec.kind == "function" and "numpy" not in spec.options):
        if find_spec("torch") is None:
            raise InputError(f"kernel {spec.name}: {NO_TORCH}")
        with suppress(PackageNotFoundError):  # as in a tree of its sources
            parts["torch"] = version("torch")
    return parts


def _files(spec: KernelSpec) -> list[Path]:
    if spec.kind == "command":
        program, *arguments = spec.target
        found = shutil.which(expanded(program) if program.startswith("~") else program)
        if found is None:
            raise InputError(f"kernel {spec.name}: {program} is not found, or is not executable")
        named = (Path(word.rpartition("=")[2] if word.startswith("-") else word) for word in arguments)
        return [Path(found), *filter(os.path.isfile, named)]  # which bears with words too long for a name
    if spec.kind == "function":
        source = spec.target[0]
        return [expanded(source)] if source.endswith(".py") else _module_files(spec, source)
    return []


def _module_files(spec: KernelSpec, module: str) -> list[Path]:
    """The module's own file and its packages' `__init__.py`."""
    search: Sequence[str] = [str(Path.cwd()), *sys.path]
    files = []
    for depth, name in enumerate(module.split(".")):
        found = PathFinder.find_spec(name, search) or (None if depth else find_spec(name))
        if found is None:
            raise InputError(f"kernel {spec.name}: there is no module {module}")
        files += [Path(found.origin)] if found.origin and found.has_location else []
        search = list(found.submodule_search_locations or ())
    return files
