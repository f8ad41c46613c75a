"""Running a suite far from the machine that judges it, into a folder for `outputs=`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError
from gemmcheck.files.digests import code_digest, digest_of
from gemmcheck.kernels.fingerprint import fingerprint
from gemmcheck.kernels.running import Kernel
from gemmcheck.outputs.failure import LOG_SUFFIX, KernelError
from gemmcheck.outputs.output import SUFFIX, Output, read_output, tensors_digest
from gemmcheck.problems.identity import problem_id
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipes.inputs import generate

_CODE = ("kernels/*.py", "formats/*.py", "problems/recipes/*.py", "problems/storage.py")


@dataclass(frozen=True)
class Captured:
    path: Path
    outcome: Output | KernelError
    kept: bool = False  # from an earlier capture


def capture_suite(
    kernel: Kernel, problems: Sequence[Problem], device: Device, root: Path, again: bool = False
) -> Iterator[Captured]:
    """An output is kept if this very kernel made it, with these settings, on the same device and library."""
    folder = root / device.key / kernel.spec.name
    settings = [kernel.spec.text, kernel.repeats, code_digest(*_CODE)]
    try:
        made_from = digest_of([*settings, fingerprint(kernel.spec), asdict(kernel.start())])
    except KernelError as error:
        log = root / f"{kernel.spec.name}{LOG_SUFFIX}"
        if error.log:
            error.write(log)
        raise InputError(f"{kernel.spec.name}: {error}" + f"; its log is {log}" * bool(error.log)) from None
    folder.mkdir(parents=True, exist_ok=True)
    paths = {problem: folder / f"{problem_id(problem)}{SUFFIX}" for problem in problems}
    # All that is outdated goes first, so that an interruption leaves no mixture of two kernels' outputs.
    for problem, path in paths.items():
        if again or not _is_current(path, problem, made_from):
            path.unlink(missing_ok=True)
    for problem, path in paths.items():
        if path.exists():
            yield Captured(path, read_output(path, problem, None, device), kept=True)
        else:
            tensors = generate(problem)
            yield Captured(path, kernel.run_into(path, problem, tensors, tensors_digest(tensors), made_from))


def _is_current(path: Path, problem: Problem, made_from: str) -> bool:
    with suppress(InputError):
        evidence = read_output(path, problem, None).evidence
        return evidence is not None and evidence.made_from == made_from
    return False
