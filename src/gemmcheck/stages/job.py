"""What the workflow's scripts share: Snakemake's job object, and how a stage fails."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from gemmcheck.errors import InputError
from gemmcheck.pipeline.locks import joined
from gemmcheck.problems.identity import problem_from
from gemmcheck.problems.problem import Problem


class Job(Protocol):
    input: Any
    output: Any
    params: Any
    log: Any


@contextmanager
def explained(job: Job) -> Iterator[None]:
    """A failure that the user can put right goes to the job's log, which ends the run's output."""
    try:
        with joined():
            yield
    except (InputError, OSError) as error:
        try:
            Path(job.log[0]).write_text(f"{error}\n", encoding="utf-8")
        except OSError:  # the disk is full
            print(f"gemmcheck: {error}", file=sys.stderr)
        sys.exit(1)


def problems_of(spec: Mapping[str, Any]) -> dict[str, Problem]:
    return {name: problem_from(stated) for name, stated in spec["problems"].items()}
