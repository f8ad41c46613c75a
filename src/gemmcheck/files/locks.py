"""Locks on files, which end with their process however it dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[BinaryIO]:
    """The file, created if need be and locked. Without `wait`, raises BlockingIOError if another holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:  # NFS needs reading for a shared lock, and writing for an exclusive one
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield file
