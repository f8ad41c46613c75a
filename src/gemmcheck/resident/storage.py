"""How a tensor holds an array of each of NumPy's types, and how it crosses to and from the host."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gemmcheck.resident.places import NotOnDevice

Tensor = Any
DType = np.dtype[Any]
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

# PyTorch computes in these just as NumPy does.
COMPUTED: frozenset[DType] = frozenset(
    map(np.dtype, ("bool", "int8", "uint8", "int16", "int32", "int64"))
) | {SINGLE, DOUBLE}
_HALVES = frozenset(map(np.dtype, ("float16", "bfloat16")))
_NATIVE = {dtype: getattr(torch, dtype.name) for dtype in COMPUTED | _HALVES}
_CODES = {dtype.itemsize: dtype for dtype in map(np.dtype, ("uint8", "int16", "int32", "int64"))}
_EIGHT_BITS = {
    np.dtype(getattr(ml_dtypes, name)): getattr(torch, name)
    for name in ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
}


@cache
def stored_as(dtype: DType) -> Any:
    """PyTorch's own type or else, since it can do little with the others, integers for their codes."""
    if dtype.kind not in "biufV" or dtype.itemsize not in _CODES:
        raise NotOnDevice(f"no tensor holds {dtype}")
    return _NATIVE[dtype if dtype in _NATIVE else _CODES[dtype.itemsize]]


@cache
def dtype_of(dtype: Any) -> DType:
    """NumPy's type for one of PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def widened(dtype: DType) -> DType:
    """A type among COMPUTED that holds every value of this one."""
    if dtype in COMPUTED:
        return dtype
    if dtype.kind == "u" and dtype.itemsize < 8:
        return _CODES[2 * dtype.itemsize]
    if dtype.itemsize > 2:
        raise NotOnDevice(f"PyTorch cannot compute in {dtype}")
    return SINGLE


def converted(tensor: Tensor, source: DType, target: DType) -> Tensor:
    """As NumPy converts. It is the tensor itself if the types are the same."""
    if source == target:
        return tensor
    if source in _EIGHT_BITS:
        tensor = tensor.view(_EIGHT_BITS[source])
        tensor = tensor if target in (SINGLE, DOUBLE) else tensor.float()
    elif source.kind == "u" and source not in _NATIVE:
        tensor = tensor.to(_NATIVE[widened(source)]) & (256**source.itemsize - 1)
    elif source not in _NATIVE:
        tensor = uploaded(_values_of_codes(source), tensor.device)[tensor.int()]
    if target in COMPUTED or (target.kind == "u" and not tensor.is_floating_point()):
        return tensor.to(stored_as(target))
    return _narrowed(tensor, target)


def _narrowed(tensor: Tensor, target: DType) -> Tensor:
    """PyTorch rounds to float32 first, and whether it saturates depends on its version."""
    singles = tensor.float()
    if tensor.element_size() > 2 and tensor.dtype != torch.float32 and (singles.double() - tensor).any():
        raise NotOnDevice("PyTorch would round twice")
    if target in _HALVES:
        return singles.to(_NATIVE[target])
    if target in _EIGHT_BITS and (singles.abs() <= torch.finfo(_EIGHT_BITS[target]).max).all():
        return singles.to(_EIGHT_BITS[target]).view(torch.uint8)
    raise NotOnDevice(f"PyTorch may convert these to {target} in another way")


@cache
def _values_of_codes(dtype: DType) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


def uploaded(array: NDArray[Any], device: Any) -> Tensor:
    """A copy. Elements that a view repeats cross only once."""
    stored = stored_as(array.dtype)
    codes = array.view(_CODES[array.itemsize])
    backward = [axis for axis, stride in enumerate(array.strides) if stride < 0]
    own = np.asarray(codes[tuple(slice(None) if stride else slice(1) for stride in array.strides)])
    if own.size == 1:  # a copy would wait for the device
        tensor = torch.full(own.shape, own.item(), dtype=_NATIVE[own.dtype], device=device)
        return tensor.view(stored).expand(array.shape)
    steps = [abs(stride) // own.itemsize for stride in own.strides]
    extent = 1 + sum((length - 1) * step for length, step in zip(own.shape, steps, strict=True))
    if 0 < extent < own.size:  # windows that overlap
        line = as_strided(np.flip(own, (*backward,)), (extent,), (own.itemsize,))
        tensor = torch.from_numpy(line.copy()).to(device).as_strided(own.shape, steps).flip(backward)
    else:
        tensor = torch.from_numpy(own.copy()).to(device)
    return tensor.view(stored).expand(array.shape)


def downloaded(tensor: Tensor, dtype: DType) -> NDArray[Any]:
    """A copy, in memory of its own."""
    codes = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    array: NDArray[Any] = codes.to("cpu", copy=True).numpy().view(dtype)
    return array
