"""Numba's compiler with this project's settings, typed so that mypy sees through it.

Numba is imported on first use, since stages that only need threads would wait for it.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., object])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_IN_POOL = ContextVar("in_pool", default=False)


def compiled(function: _Function) -> _Function:
    """Compile with strict IEEE arithmetic, cached on disk, releasing the GIL."""
    return _compiled(function)


def compiled_sums(function: _Function) -> _Function:
    """As `compiled`, but sums may be reordered so that they vectorise."""
    return _compiled(function, fastmath={"reassoc"})


def compiled_products(function: _Function) -> _Function:
    """As `compiled_sums`, and a product may be fused with the sum that it enters."""
    return _compiled(function, fastmath={"reassoc", "contract"})


def _compiled(function: _Function, **options: Any) -> _Function:
    import numba

    from gemmcheck.jit_cache import CheckedCache

    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError, OSError):  # no folder can be written, so each process compiles for itself
        dispatcher._cache = CheckedCache(function)  # type: ignore[no-untyped-call]
    return cast(_Function, dispatcher)


def processor_has(feature: str) -> bool:
    """Whether compiled code may use an instruction set, named as LLVM names it."""
    from numba.core import codegen, config

    chosen = getattr(config, "CPU_FEATURES", None)
    features = codegen.get_host_cpu_features() if chosen is None else chosen  # type: ignore[no-untyped-call]
    return f"+{feature}" in features.split(",")


def thread_count() -> int:
    """The cores that this process may run on, or OMP_NUM_THREADS if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(wanted) or cores) if wanted.isdecimal() else cores


def in_threads(function: Callable[[_Item], _Result], tasks: Sequence[_Item]) -> list[_Result]:
    """The results in the tasks' order, under the caller's `np.errstate`. A task's own tasks run in turn.

    The caller works too. That spares waking it for each result, and it never waits for a thread that has not
    begun, which may be waiting for a lock that it holds, as cached properties do.
    """
    if len(tasks) < 2 or _IN_POOL.get() or (count := thread_count()) == 1:
        return [function(task) for task in tasks]
    context = copy_context()
    context.run(_IN_POOL.set, True)
    pool, waiting = _pool(os.getpid(), count), deque(enumerate(tasks))
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        with suppress(IndexError):  # none is left
            while not errors:
                number, task = waiting.popleft()
                try:
                    results[number] = context.copy().run(function, task)
                except BaseException as error:
                    errors[number] = error

    helpers = []
    try:
        with suppress(RuntimeError):  # Python is ending, and a pool takes no more work
            for _ in range(min(count, len(tasks)) - 1):
                helpers.append(pool.submit(work))
        work()
    finally:  # after Ctrl-C too, since tasks write to memory that this thread will use again
        waiting.clear()
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:  # Ctrl-C comes first, since a caller may handle any other
        raise errors[min(errors, key=lambda number: (isinstance(errors[number], Exception), number))]
    return [results[number] for number in range(len(tasks))]


@contextmanager
def in_turn() -> Iterator[None]:
    """Within it, `in_threads` keeps to the thread that calls it."""
    token = _IN_POOL.set(True)
    try:
        yield
    finally:
        _IN_POOL.reset(token)


@cache
def _pool(process: int, count: int) -> ThreadPoolExecutor:
    """One per process, since a fork inherits no threads."""
    return ThreadPoolExecutor(count - 1)
