"""NumPy's indices as PyTorch's. Those from the host are checked, since a bad one would end a GPU's work."""

from typing import Any

import numpy as np

from gemmcheck.resident.places import NotOnDevice, is_on_device
from gemmcheck.resident.storage import uploaded

_BASIC = slice, int, np.integer, type(None), type(...)


def parts_of(index: Any) -> list[Any]:
    """An index with one part for each axis, and with the host's masks as the places where they hold."""
    parts: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, bool | np.bool_) or (isinstance(part, slice) and (part.step or 1) < 0):
            raise NotOnDevice(f"PyTorch has no such index as {part}")
        if isinstance(part, _BASIC) or is_on_device(part):
            parts.append(int(part) if isinstance(part, np.integer) else part)
        elif (array := np.asarray(part)).dtype == bool:
            parts += array.nonzero()
        else:
            parts.append(array if array.ndim else int(array))
    return parts


def lists_in(parts: list[Any]) -> list[Any]:
    """The parts that are arrays."""
    return [part for part in parts if not isinstance(part, _BASIC)]


def is_mask(part: Any) -> bool:
    return is_on_device(part) and part.dtype == bool


def translated(parts: list[Any], shape: tuple[int, ...], device: Any) -> tuple[Any, ...]:
    """PyTorch's index. Beside an array NumPy takes a number for another array, and so it is made one."""
    if not lists_in(parts):
        return (*parts,)
    widths = [0 if x is None or x is ... else x.ndim if is_mask(x) else 1 for x in parts]
    axis, listed = 0, {}
    for place, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if isinstance(part, int | np.ndarray):
            listed[place] = own = np.atleast_1d(part)
            if own.size and (
                own.dtype.kind not in "iu" or not -shape[axis] <= own.min() <= own.max() < shape[axis]
            ):
                raise IndexError(f"an index is out of bounds for axis {axis} with size {shape[axis]}")
        axis += len(shape) - sum(widths) if part is ... else width
    index = [part.tensor if is_on_device(part) else part for part in parts]
    if listed:  # in one copy
        joined = uploaded(np.concatenate([x.ravel() for x in listed.values()]).astype(np.int64), device)
        for (place, own), part in zip(
            listed.items(), joined.split([x.size for x in listed.values()]), strict=True
        ):
            index[place] = part.view(own.shape)
    return (*index,)
