"""Checking the products of a PyTorch model as it runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gemmcheck.devices.library import find_device
from gemmcheck.judge.watching.seen import Seen


@contextmanager
def watch(
    model: Any,
    hw: str | None = None,
    *,
    references: Mapping[type, Callable[..., Any]] | None = None,
    ignore: str | Iterable[str] = (),
    **arithmetic: Any,
) -> Iterator[Seen]:
    """Checks each linear layer of the model, and every other product, that runs inside the block.

    `references` says what modules of a class should compute, as a function of a module and its arguments.
    `ignore` holds patterns for the names of modules or operators that are not to be checked.
    """
    from gemmcheck.judge.watching.examiner import Examiner  # these need PyTorch
    from gemmcheck.judge.watching.watcher import Watcher

    examiner = Examiner(None if hw is None else find_device(hw), ignore, arithmetic)
    with Watcher(model, examiner, references or {}).attached():
        yield examiner.seen
