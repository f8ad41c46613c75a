"""One live run to a results folder, by locks that the kernel drops when their process dies.

    .run.lock    held by the main process alone
    .jobs.lock   shared by its running jobs; it names the run that may write

Jobs outlive a killed main process. The next run waits for those that are running, and those that start
later find another name in the file, and stop.
"""

import fcntl
import json
import os
import platform
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from gemmcheck.errors import InputError

_RUN, _JOBS = ".run.lock", ".jobs.lock"
_VARIABLE = "GEMMCHECK_CLAIM"  # how jobs learn their run's name and folders


@contextmanager
def claimed(folders: Collection[Path]) -> Iterator[None]:
    """Keeps other runs out of the folders. `admitting_jobs` then opens them to this run's jobs."""
    with ExitStack() as locks:
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            if not _try_lock(locks.enter_context(_open(folder / _RUN))):
                holder = _holder(folder).rpartition(" ")[0] or "another run"
                raise InputError(f"{folder} is in use by {holder}; wait for it to end")
        yield


def outlast_orphans(folder: Path) -> None:
    """Returns once no job of an earlier run can write to the claimed folder."""
    with _open(folder / _JOBS) as jobs:
        jobs.truncate(0)
        if not _try_lock(jobs):
            print(f"gemmcheck: waiting for a killed run's jobs in {folder} to end", file=sys.stderr)
            fcntl.flock(jobs, fcntl.LOCK_EX)


@contextmanager
def admitting_jobs(folders: Collection[Path]) -> Iterator[None]:
    name = f"process {os.getpid()} on {platform.node()} {uuid4().hex}"
    for folder in folders:
        (folder / _JOBS).write_text(name, encoding="utf-8")
    os.environ[_VARIABLE] = json.dumps({str(folder): name for folder in folders})
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)


@contextmanager
def joined() -> Iterator[None]:
    """Makes the next run wait for this job. If that run has begun, exits without writing so much as a log."""
    with ExitStack() as locks:
        for folder, name in json.loads(os.environ.get(_VARIABLE, "{}")).items():
            if _holder(Path(folder)) == name:
                fcntl.flock(locks.enter_context(_open(Path(folder, _JOBS))), fcntl.LOCK_SH)
            if _holder(Path(folder)) != name:
                sys.exit(f"gemmcheck: this job's run has ended, and no longer holds {folder}")
        yield


def in_use(folder: Path) -> bool:
    """Whether a run, or a job that a killed run left, is alive in the folder."""
    with _open(folder / _RUN) as run, _open(folder / _JOBS) as jobs:
        return not (_try_lock(run) and _try_lock(jobs))


@contextmanager
def one_at_a_time(lock: Path) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    with _open(lock) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _open(lock: Path) -> BinaryIO:
    """For reading and writing, which NFS needs for shared and exclusive locks."""
    return lock.open("a+b")


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holder(folder: Path) -> str:
    return (folder / _JOBS).read_text(encoding="utf-8") if (folder / _JOBS).exists() else ""
