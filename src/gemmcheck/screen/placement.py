"""Tensors that are on a GPU, and stay there."""

import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.devices.library import FOLDERS_VARIABLE, find_device, find_device_file
from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import TORCH_NARROW, as_array, copy_of, padded_extent
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.packing import packed_axis
from gemmcheck.jit import in_threads
from gemmcheck.operation.terms import Tensor
from gemmcheck.tiling import spans

DEVICE_TYPES = {"cuda"}  # PyTorch's name for AMD's GPUs too
_COPIED_AT_ONCE = 2**22  # bytes
_SPARE = 4  # times a copy's size that a device must have free for it to be made there
_SCREENED = {"float32", "float16", "int8", "uint8", "int32"} | {
    name for name, format in TORCH_NARROW.items() if format.bits >= 8
}
_KEPT = {*_SCREENED, *TORCH_NARROW, "bool", "int16", "int64", "float64"}


def is_resident(x: object) -> bool:
    """Whether it is a dense tensor on a GPU, of a type that the screen reads."""
    return _type_on_gpu(x) in _SCREENED


def is_on_gpu(x: object) -> bool:
    """Whether it is a dense tensor on a GPU, of a type that the exact path can keep there."""
    return _type_on_gpu(x) in _KEPT


def _type_on_gpu(x: object) -> str | None:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    if torch is None or not isinstance(x, torch.Tensor) or x.device.type not in DEVICE_TYPES:
        return None
    is_wrapper = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # quantised, or sharded
    is_plain = x.layout == torch.strided and not (x.is_nested or is_wrapper or x.is_neg())
    return str(x.dtype).removeprefix("torch.") if is_plain else None


def resident(x: Any) -> Any:
    """A GPU's tensor as an array there, and so each in a list. Anything else is itself.

    They share their memory, unless the tensor is packed.
    """
    from gemmcheck.resident.array import Resident  # which needs PyTorch

    if type(x) in (list, tuple):
        return type(x)(map(resident, x))
    if not is_on_gpu(x):
        return x
    if (format := TORCH_NARROW.get(_type_on_gpu(x) or "")) is None or format.bits >= 8:
        return Resident.of(x)
    torch, axis = sys.modules["torch"], packed_axis(x.stride() or (1,))
    pairs = torch.atleast_1d(x.detach().view(torch.uint8)).movedim(axis, -1)
    return Resident(torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).movedim(-1, axis), format.dtype)


def blank_like(x: Tensor) -> Array:
    """Zeros with a resident tensor's shape and format, which take no memory."""
    dtype = as_array(sys.modules["torch"].empty(0, dtype=x.dtype, device="cpu")).dtype
    return np.broadcast_to(np.zeros((), dtype), x.shape)


def snapshot(x: Any) -> Any:
    """A copy of any keyword's value. That of a resident tensor stays on its device if there is room."""
    if is_on_gpu(x) and (clone := clone_beside(x)) is not None:
        return clone
    if isinstance(x, list | tuple):
        return type(x)(map(snapshot, x)) if type(x) in (list, tuple) else [*map(snapshot, x)]
    return x if x is None or isinstance(x, str | int | float | complex | np.generic) else _copy(x)


def _copy(x: object) -> Array:
    """As `copy_of`, and on all threads if it is large."""
    array = as_array(x)
    if array.nbytes < 2 * _COPIED_AT_ONCE or array.dtype.hasobject:
        return copy_of(array)
    order = np.argsort(array.strides)[::-1]
    if not array.transpose(order).flags.c_contiguous:
        return copy_of(array)
    copy = np.empty_like(array)
    source, target = (y.transpose(order).reshape(-1).view(np.uint8) for y in (array, copy))
    in_threads(lambda span: np.copyto(target[span], source[span]), spans(len(source), _COPIED_AT_ONCE))
    copy.flags.writeable = False
    return copy


def clone_beside(x: Tensor) -> Tensor | None:
    """As `copy_of`, on its own device; None if that has little room. What PyTorch holds for reuse is free."""
    torch, shape, steps = sys.modules["torch"], x.shape, x.stride()
    own = x.detach().view(torch.uint8) if x.itemsize == 1 else x.detach()  # a build may copy no packed type
    if extent := padded_extent(shape, steps):
        own = own.as_strided((extent,), (1,))
    elif not all(steps):
        own = own[tuple(slice(None) if step else slice(1) for step in steps)]
    cuda, needed = torch.cuda, _SPARE * own.nbytes
    free = cuda.mem_get_info(x.device)[0]
    if needed < free or needed < free + cuda.memory_reserved(x.device) - cuda.memory_allocated(x.device):
        with suppress(*out_of_memory()):
            clone = own.clone()
            return (clone.as_strided(shape, steps) if extent else clone.expand(shape)).view(x.dtype)
    return None


def out_of_memory() -> tuple[type[Exception], ...]:
    """What a full device raises."""
    torch = sys.modules.get("torch")
    return () if torch is None else (torch.cuda.OutOfMemoryError,)


def hw_of(x: object) -> str | None:
    """As `hw_at`, for the device that holds a tensor, or the first of a list."""
    x, torch = x[0] if isinstance(x, list | tuple) and x else x, sys.modules.get("torch")
    return hw_at(x.device) if torch and isinstance(x, torch.Tensor) else None


def hw_at(device: Any) -> str | None:
    """The architecture of one of PyTorch's devices, if it is a GPU that the library has."""
    if device is None or device.type not in DEVICE_TYPES:
        return None
    torch = sys.modules["torch"]
    gpu = torch.cuda.get_device_properties(device)
    architecture = str(gpu.gcnArchName) if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    return architecture if _is_in_library(architecture, os.environ.get(FOLDERS_VARIABLE)) else None


@cache
def _is_in_library(architecture: str, folders: str | None) -> bool:
    """`folders` are those that the environment adds to it."""
    try:
        find_device_file(architecture)
    except InputError:
        return False
    return True


def device_of(hw: str | None, tensor: object = None) -> Device | None:
    """The one that is named, or else the GPU that holds the tensor, if the library has it."""
    hw = hw_of(tensor) if hw is None else hw
    return None if hw is None else find_device(hw)
