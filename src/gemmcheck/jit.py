"""Numba's compiler with this project's settings, typed so that mypy sees through it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., object])
Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def compiled(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, cached on disk, releasing the GIL.

    Numba's cache watches only the function's own file, so compiled code never calls into another file.
    """
    import numba

    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compiled_sums(function: Function) -> Function:
    """As `compiled`, but sums may be reordered so that they vectorise."""
    import numba

    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
    return cast(Function, jit(function))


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


def in_threads(function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> list[Outcome]:
    """The outcomes in the tasks' order, under the caller's `np.errstate`. A task must not call this again."""
    if len(tasks) < 2 or (count := thread_count()) == 1:
        return [function(task) for task in tasks]
    context = copy_context()
    return list(_pool(os.getpid(), count).map(lambda task: context.copy().run(function, task), tasks))


@cache
def _pool(process: int, count: int) -> ThreadPoolExecutor:
    """One per process, since a fork inherits no threads."""
    return ThreadPoolExecutor(count)
