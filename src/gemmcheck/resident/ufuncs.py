"""NumPy's functions of elements, and its reductions, as PyTorch's."""

from functools import cache
from typing import Any

import numpy as np
import torch

from gemmcheck.resident.places import NotOnDevice, is_on_device
from gemmcheck.resident.storage import COMPUTED, DType, Tensor, converted, uploaded, widened

_SAME = """
    absolute add bitwise_and bitwise_or bitwise_xor ceil copysign cos divide exp exp2 floor fmax fmin fmod
    greater greater_equal hypot isfinite isinf isnan less less_equal log logical_and logical_not
    logical_or maximum minimum multiply negative not_equal signbit sin sqrt square subtract tanh trunc
"""
_RENAMED = {"equal": "eq", "invert": "bitwise_not", "power": "pow", "rint": "round"}


def _log2(x: Tensor) -> Tensor:
    """It is whole for a power of two, which CUDA's is not: that of 8 is just under 3."""
    found = torch.log2(x)
    return torch.where(torch.exp2(whole := found.round()) == x, whole, found)


ELEMENTWISE: dict[Any, Any] = {np.log2: _log2} | {
    getattr(np, ours): getattr(torch, theirs)
    for ours, theirs in ({name: name for name in _SAME.split()} | _RENAMED).items()
}
_COMMUTING = {np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.equal, np.not_equal}
# These take a number last. Not a division, for which a GPU would multiply by that number's reciprocal.
_WITH_NUMBERS = _COMMUTING | {np.subtract, np.power, np.greater, np.greater_equal, np.less, np.less_equal}


def kind_of(x: Any) -> Any:
    """An operand's dtype, or its class if it is a Python number, which takes on its partner's type."""
    return type(x) if type(x) in (int, float) else x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype


def tensor_of(x: Any, dtype: DType, device: Any) -> Tensor:
    """Any operand, in this type and on this device."""
    if is_on_device(x):
        return converted(x.tensor, x.dtype, dtype)
    if isinstance(x, np.ndarray) and x.size > 1:
        return converted(uploaded(x, device), x.dtype, dtype)
    return uploaded(np.asarray(x, dtype), device)


def applied(ufunc: np.ufunc, inputs: tuple[Any, ...], device: Any, out: Any = None) -> tuple[Tensor, DType]:
    """The result and its type. It may be made in `out`."""
    types, made, result = _types(ufunc, tuple(map(kind_of, inputs)))
    if ufunc in _COMMUTING and not is_on_device(inputs[0]):
        inputs, types = inputs[::-1], types[::-1]
    tensors = [tensor_of(inputs[0], types[0], device)]
    for x, dtype in zip(inputs[1:], types[1:], strict=True):
        is_number = not is_on_device(x) and np.size(x) == 1 and np.ndim(x) <= tensors[0].ndim
        if is_number and ufunc in _WITH_NUMBERS:
            tensors.append(np.asarray(x, dtype).item())
        else:
            tensors.append(tensor_of(x, dtype, device))
    if out is inputs[0] and out.dtype == made == result and ufunc in _COMMUTING | {np.subtract, np.divide}:
        shapes = (getattr(x, "shape", ()) for x in tensors)
        if np.broadcast_shapes(*shapes) == out.shape and not _overlaps(*tensors):
            return ELEMENTWISE[ufunc](*tensors, out=out.tensor), result
    return converted(ELEMENTWISE[ufunc](*tensors), made, result), result


def _overlaps(x: Tensor, y: Any) -> bool:
    return bool(torch.is_tensor(y) and x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr())


@cache
def _types(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[tuple[DType, ...], DType, DType]:
    """Those that the inputs are brought to, that PyTorch then gives, and that NumPy would."""
    *inputs, result = ufunc.resolve_dtypes((*kinds, None))
    if ufunc in (np.equal, np.not_equal) and inputs[0].kind == "u" and all(x is inputs[0] for x in kinds):
        return (*inputs,), result, result  # their codes will do
    if any(x not in COMPUTED and x.kind != "u" for x in inputs) and (
        result.kind != "b" or any(isinstance(x, type) for x in kinds)
    ):
        raise NotOnDevice(f"NumPy would round to {inputs[0]}")
    if result.kind != "f" and ufunc in (
        np.power,
        np.fmod,
        np.absolute,
        np.square,
        np.floor,
        np.ceil,
        np.trunc,
    ):
        raise NotOnDevice("PyTorch's differs for integers")
    return tuple(map(widened, inputs)), widened(result), result
