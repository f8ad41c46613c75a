"""One live run to a results folder.

    .run.lock    held by the main process alone
    .jobs.lock   shared by its running jobs; it names the run that may write

Jobs outlive a killed main process. The next run waits for those that are running, and those that start
later find another name in the file, and stop.
"""

import json
import os
import platform
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

from gemmcheck.errors import InputError
from gemmcheck.files.locks import locked
from gemmcheck.runs.layout import RESULTS

TURNS = RESULTS / ".upkeep.lock"  # held to take a folder, or to ask whether one is in use
_RUN, _JOBS = ".run.lock", ".jobs.lock"
_VARIABLE = "GEMMCHECK_OWNER"  # how jobs learn their run's name and folders


@contextmanager
def owning(folders: Collection[Path]) -> Iterator[None]:
    """Keeps other runs and their jobs out of the folders, and lets this process's jobs in."""
    name = f"process {os.getpid()} on {platform.node()} {uuid4().hex}"
    with ExitStack() as locks:
        with locked(TURNS):
            for folder in folders:
                try:
                    locks.enter_context(locked(folder / _RUN, wait=False))
                except BlockingIOError:
                    owner = _owner(folder).rpartition(" ")[0] or "another run"
                    raise InputError(f"{folder} is in use by {owner}; wait for it to end") from None
        for folder in folders:
            (folder / _JOBS).write_text(name, encoding="utf-8")
            _wait_for_orphan_jobs(folder)
        os.environ[_VARIABLE] = json.dumps({str(folder): name for folder in folders})
        locks.callback(os.environ.pop, _VARIABLE, None)
        yield


def _wait_for_orphan_jobs(folder: Path) -> None:
    if _is_held(folder / _JOBS):
        print(f"gemmcheck: waiting for a killed run's jobs in {folder} to end", file=sys.stderr)
        with locked(folder / _JOBS):
            pass


@contextmanager
def joined() -> Iterator[None]:
    """Makes the next run wait for this job. If that run has begun, exits without writing so much as a log."""
    with ExitStack() as locks:
        for folder, name in json.loads(os.environ.get(_VARIABLE, "{}")).items():
            if _owner(Path(folder)) == name:
                locks.enter_context(locked(Path(folder, _JOBS), shared=True))
            if _owner(Path(folder)) != name:
                sys.exit(f"gemmcheck: this job's run has ended, and no longer holds {folder}")
        yield


def in_use(folder: Path) -> bool:
    """Whether a run, or a job that a killed run left, is alive in the folder."""
    return _is_held(folder / _RUN) or _is_held(folder / _JOBS)


def _is_held(lock: Path) -> bool:
    try:
        with locked(lock, wait=False):
            return False
    except BlockingIOError:
        return True


def _owner(folder: Path) -> str:
    return (folder / _JOBS).read_text(encoding="utf-8") if (folder / _JOBS).exists() else ""
