"""Where an array is, and where work is being done. None of this needs PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gemmcheck.jit import in_turn

_WORK: ContextVar[tuple[Any, int]] = ContextVar("work", default=(None, 0))


class NotOnDevice(Exception):
    """Only the host can do this."""


class OnDevice:
    """The base of `Resident`, by which it is known without PyTorch."""

    __slots__ = ()


ARRAYS: Any = np.ndarray, OnDevice


def is_on_device(x: object) -> bool:
    return isinstance(x, OnDevice)


def array_of(x: Any) -> NDArray[Any]:
    """As `np.asarray`, but an array on a device stays there."""
    return x if is_on_device(x) else np.asarray(x)


def place_of(x: object) -> Any:
    """What NumPy takes as `like`, to make an array where this one is."""
    return x if isinstance(x, OnDevice) else None


def beside(other: object, x: Any) -> NDArray[Any]:
    """`x` on the device of the other array, if that is on one."""
    return np.asarray(x, like=other) if isinstance(other, OnDevice) else array_of(x)  # type: ignore[call-overload]


def gathered(x: Any, index: tuple[Any, ...]) -> NDArray[Any]:
    """`x[index]`, where that is no mere sample, and so must stay where `x` is."""
    return array_of(x.gathered(index) if is_on_device(x) else x[index])


def strided(flat: Any, shape: tuple[int, ...], steps: tuple[int, ...]) -> NDArray[Any]:
    """A view of a vector, with strides in its elements."""
    strides = [step * flat.strides[0] for step in steps]
    return array_of((flat.strided if is_on_device(flat) else lambda *x: as_strided(flat, *x))(shape, strides))


@contextmanager
def working_beside(x: OnDevice, piece: int) -> Iterator[None]:
    """Within it, work is done on this array's device, so many elements at a time.

    One thread gives it all, since each thread has a stream and modes of its own.
    """
    token = _WORK.set((x, piece))
    try:
        with in_turn():
            yield
    finally:
        _WORK.reset(token)


def workplace() -> Any:
    """What NumPy takes as `like`, to make an array where work is being done."""
    return _WORK.get()[0]


def at_once(on_host: int) -> int:
    """The elements to work on at a time: these to stay in the host's cache, and more to fill a device."""
    return max(on_host, _WORK.get()[1])
