"""Between NumPy arrays and PyTorch tensors, sharing memory where that is possible."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array, Format
from gemmcheck.formats.packing import pack_along, packed_axis, unpack_along
from gemmcheck.resident.places import array_of

_FP4 = FORMATS["e2m1"]
_INT4 = (FORMATS["i4"].dtype, FORMATS["u4"].dtype)
# The types that PyTorch has and plain NumPy lacks, by PyTorch's names. They cross over as integers.
TORCH_NARROW: dict[str, Format] = {
    "float4_e2m1fn_x2": _FP4,
    **{row.dtype.name: row for row in FORMATS.values() if row.dtype.isbuiltin != 1 and row.bits >= 8},
}


def as_array(x: object) -> Array:
    """A NumPy array in native byte order, whose dtype names the format of an array, tensor or number.

    An array that is being worked on at a device stays there.
    """
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    if torch is not None and isinstance(x, torch.Tensor):
        return _from_torch(x, torch)
    try:
        array = array_of(x)
    except ValueError as error:
        raise InputError(f"a {type(x).__name__} that is ragged is no array") from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def copy_of(x: object, any_padding: bool = False) -> Array:
    """`as_array`, in memory of its own and in the same order. Broadcast axes and modest padding stay so."""
    array = as_array(x)
    if array.flags.forc:
        copy = array.copy(order="K")
        copy.flags.writeable = False
        return copy
    is_plain = array.dtype.hasobject or any(step % array.itemsize for step in array.strides)
    steps = [x // array.itemsize for x in array.strides]
    if not is_plain and (extent := padded_extent(array.shape, steps, math.inf if any_padding else 2)):
        memory = as_strided(array.view(f"V{array.itemsize}"), (extent,), (array.itemsize,)).copy()
        memory.flags.writeable = False
        return np.ndarray(array.shape, array.dtype, memory, 0, array.strides)
    return np.broadcast_to(without_repeats(array).copy(order="K"), array.shape)


def padded_extent(shape: Sequence[int], steps: Sequence[int], most: float = 2) -> int | None:
    """How many elements a view spans, if up to half are padding, which a diagnosis may need; else None."""
    size = math.prod(shape)
    extent = 1 + sum((length - 1) * step for length, step in zip(shape, steps, strict=True))
    return extent if size < extent <= most * size and min(steps) >= 0 else None


def without_repeats(array: Array) -> Array:
    """A view with length 1 along every axis that is broadcast."""
    return array_of(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def as_torch(array: Array) -> Any:
    """The array as a PyTorch tensor on the CPU. 4-bit types are packed along the contiguous axis.

    4-bit integers become uint8, since PyTorch's own types for them have no agreed packing.
    """
    import torch

    array = as_array(array)
    names = {format.dtype: name for name, format in TORCH_NARROW.items()} | dict.fromkeys(_INT4, "uint8")
    name = names.get(array.dtype, array.dtype.name)
    if not hasattr(torch, name):
        raise InputError(f"PyTorch {torch.__version__} has no type for {array.dtype}")
    if array.dtype in (_FP4.dtype, *_INT4):
        array = np.atleast_1d(array)
        array = pack_along(array, packed_axis(array.strides))
    elif array.dtype in names:
        array = array.view(f"i{array.itemsize}")
    if not array.flags.writeable or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy(order="K")
    return torch.from_numpy(array).view(getattr(torch, name))


def _from_torch(tensor: Any, torch: Any) -> Array:
    format = TORCH_NARROW.get(str(tensor.dtype).removeprefix("torch."))
    try:
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
        if format is not None:
            dense = dense.view(torch.int16 if format.bits == 16 else torch.uint8)
        if not dense.is_cpu and (extent := padded_extent(dense.shape, dense.stride())):
            dense = dense.as_strided((extent,), (1,)).cpu().as_strided(dense.shape, dense.stride())
        array: Array = dense.cpu().numpy()
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"cannot read a {tensor.dtype} tensor on {tensor.device}: {error}") from error
    if format is _FP4:
        return unpack_along(np.atleast_1d(array), _FP4, packed_axis(dense.stride() or (1,)))
    return array if format is None else array.view(format.dtype)
