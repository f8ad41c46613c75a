"""Keeping OpenBLAS's threads out of the way of ours.

They spin for a while after each product, on the cores that the passes between products need.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from gemmcheck.jit import in_threads, thread_count
from gemmcheck.tiling import round_up, spans

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_SMALL = range(2**24, 2**28)  # multiply-adds: enough to outweigh a task's Python, and too few to share
_LEAST_SHARE = 2**23  # multiply-adds that are worth a thread
_PANEL = 8  # rows or columns
_LIMITING = threading.Lock()
_IS_SERIAL = ContextVar("is_serial", default=False)


def each_product(
    function: Callable[[_Item], _Result], tasks: Sequence[_Item], works: Sequence[int]
) -> list[_Result]:
    """The results of tasks with so many multiply-adds each. Threads take whole tasks if all are small."""
    if len(tasks) >= 2 * thread_count() and sum(works) // len(works) in _SMALL and max(works) in _SMALL:
        with serial_blas(sum(works)) as is_limited:
            if is_limited:
                return in_threads(function, tasks)
    return [*map(function, tasks)]


@contextmanager
def serial_blas(work: int) -> Iterator[bool]:
    """Yields whether OpenBLAS keeps to the thread that calls it, for `work` of so many multiply-adds.

    Its thread count is the whole process's, so one caller at a time lowers it and puts it back.
    """
    if work < 2 * _LEAST_SHARE or thread_count() == 1 or not _openblas() or not _LIMITING.acquire(False):
        yield _IS_SERIAL.get()
        return
    token = _IS_SERIAL.set(True)
    try:
        with _openblas().limit(limits=1):
            yield True
    finally:
        _LIMITING.release()
        _IS_SERIAL.reset(token)


@cache
def _openblas() -> Any:
    """The builds that have threads of their own, as that in NumPy's wheels has."""
    with warnings.catch_warnings(action="ignore"):  # about other libraries' OpenMP
        return ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")


def is_serial() -> bool:
    """Whether it is called within `serial_blas`, so that our threads may each multiply."""
    return _IS_SERIAL.get()


def matmul(x: NDArray[Any], y: NDArray[Any], out: NDArray[Any]) -> None:
    """Writes x @ y, all three with a batch axis. Within `serial_blas`, our threads share the work."""
    batch, m, n = out.shape
    count = min(thread_count(), out.size * x.shape[2] // _LEAST_SHARE) if _IS_SERIAL.get() else 1
    if count < 2:
        np.matmul(x, y, out=out)
        return
    batches = spans(batch, -(-batch // count))
    count //= len(batches)
    down = min((x for x in range(1, count + 1) if not count % x), key=lambda x: m / x + n * x / count)
    rows, columns = (spans(x, round_up(-(-x // cuts), _PANEL)) for x, cuts in ((m, down), (n, count // down)))
    in_threads(
        lambda tile: np.matmul(x[tile[:2]], y[tile[0], :, tile[2]], out=out[tile]),
        [*product(batches, rows, columns)],
    )
