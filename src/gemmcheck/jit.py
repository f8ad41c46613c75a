"""Numba's compiler with this project's settings, typed so that mypy sees through it."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, cached on disk, releasing the GIL.

    Numba's cache watches only the function's own file, so compiled code never calls into another file.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compiled_sums(function: Function) -> Function:
    """As `compiled`, but sums may be reordered so that they vectorise."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
    return cast(Function, jit(function))
