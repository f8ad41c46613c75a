"""Running one kernel over many problems into a folder, for a capture or for the workflow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.kernels.running import Kernel
from gemmcheck.outputs.failure import LOG_SUFFIX, KernelError, read_failure
from gemmcheck.outputs.output import SUFFIX, Output, read_output
from gemmcheck.problems.identity import problem_id
from gemmcheck.problems.problem import Problem

InputSource = Callable[[Problem], tuple[Mapping[str, Array], str]]  # gives the tensors and their SHA-256


@dataclass(frozen=True)
class Saved:
    """What became of one problem."""

    path: Path  # of the output; a failure's log has LOG_SUFFIX instead
    outcome: Output | KernelError
    reused: bool = False
    started: bool = True  # whether the kernel could start, on the right device

    def __str__(self) -> str:
        """The origin or the failure. No speed is shown, since it has no verdict beside it yet."""
        if isinstance(outcome := self.outcome, KernelError):
            return str(outcome)
        run_as = outcome.evidence and outcome.evidence.run_as
        line = f"{outcome.origin}, run as {run_as}" if run_as else outcome.origin
        return f"{line} (kept)" if self.reused else line


def run_suite(
    kernel: Kernel, problems: Iterable[Problem], folder: Path, inputs: InputSource, run: str | None = None
) -> Iterator[Saved]:
    """Leave each problem's output in `folder`, or else a log in its place, and yield what happened.

    `run` names an unfinished run, whose whole outputs are reused. All others are replaced.
    """
    for problem in problems:
        path = folder / f"{problem_id(problem)}{SUFFIX}"
        if run and (output := _reusable(kernel, problem, path, run)):
            yield Saved(path, output, reused=True)
            continue
        path.unlink(missing_ok=True)
        if read_failure(log := path.with_suffix(LOG_SUFFIX)):
            log.unlink()
        site = None
        try:
            site = kernel.start()
            tensors, inputs_sha256 = inputs(problem)
            output = kernel.run(problem, tensors)
        except KernelError as failure:
            if not log.exists():  # else it is the user's own
                failure.write(log)
            yield Saved(path, failure, started=site is not None)
        else:
            evidence = output.evidence and replace(output.evidence, made_from=run)
            output = replace(output, inputs_sha256=inputs_sha256, evidence=evidence)
            output.write(path)
            yield Saved(path, output)


def _reusable(kernel: Kernel, problem: Problem, path: Path, run: str) -> Output | None:
    """The output at `path`, if this run made it with today's device and library, as far as they are known."""
    with suppress(InputError):
        output, site = read_output(path, problem, None, kernel.device), kernel.start()
        if output.evidence and output.evidence.made_from == run and (not site.library or site == output.site):
            return output
    return None
