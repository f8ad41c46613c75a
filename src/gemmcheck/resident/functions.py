"""NumPy's functions of whole arrays, on a device. Each takes first an array that says which device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from gemmcheck.resident.array import Resident
from gemmcheck.resident.places import NotOnDevice, is_on_device
from gemmcheck.resident.storage import COMPUTED, DOUBLE, SINGLE, DType, stored_as, widened
from gemmcheck.resident.ufuncs import kind_of

_BOOL = np.dtype(bool)


def _placed(like: Resident, x: Any, dtype: Any = None) -> Resident:
    dtype = np.dtype(kind_of(x) if dtype is None else dtype)
    return Resident(like.tensor_of(x, dtype), dtype)


def _common(*operands: Any) -> DType:
    return np.result_type(*(x if type(x) in (int, float) else kind_of(x) for x in operands))


def _empty(like: Resident, shape: Any, dtype: Any = None, order: str = "C", device: None = None) -> Resident:
    dtype, lengths = np.dtype(dtype), np.atleast_1d(shape).tolist()
    return Resident(torch.empty(lengths, dtype=stored_as(dtype), device=like.tensor.device), dtype)


def _full(
    like: Resident, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: None = None
) -> Resident:
    result = _empty(like, shape, kind_of(fill_value) if dtype is None else dtype)
    result[...] = fill_value
    return result


def _filled(
    value: int, like: Resident, shape: Any, dtype: Any = None, order: str = "C", device: None = None
) -> Resident:
    return _full(like, shape, value, np.dtype(dtype))


def _arange(like: Resident, *ends: float) -> Any:
    return Resident.of(torch.arange(*ends, dtype=stored_as(_common(*ends)), device=like.tensor.device))


def _contiguous(like: Resident, x: Any, dtype: Any = None) -> Resident:
    result = _placed(like, x, dtype)
    return result.holding(torch.atleast_1d(result.tensor.contiguous()))


def _broadcast_to(like: Resident, x: Resident, shape: Any) -> Resident:
    return x.holding(x.tensor.expand(np.broadcast_to(np.broadcast_to(0, x.shape), shape).shape))


def _broadcast_arrays(like: Resident, *arrays: Any) -> tuple[Resident, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(_broadcast_to(like, _placed(like, x), shape) for x in arrays)


def _where(like: Resident, condition: Any, *choices: Any) -> Resident:
    if not choices:
        raise NotOnDevice("these are places")
    dtype = _common(*choices)
    tensors = (like.tensor_of(x, dtype) for x in choices)
    return Resident(torch.where(like.tensor_of(condition, _BOOL), *tensors), dtype)


def _concatenate(like: Resident, arrays: Any, axis: int = 0) -> Resident:
    dtype = _common(*arrays)
    return Resident(torch.cat([like.tensor_of(x, dtype) for x in arrays], axis), dtype)


def _copyto(like: Resident, target: Any, source: Any) -> None:
    target[...] = source


def _clip(like: Resident, x: Any, low: Any = None, high: Any = None, **named: Any) -> Any:
    low, high = named.get("min", low), named.get("max", high)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _of_floats(name: str, like: Resident, x: Resident, *arguments: Any, **named: Any) -> Resident:
    if x.dtype not in (SINGLE, DOUBLE):
        raise NotOnDevice(f"{name} of {x.dtype}")
    return x.holding(getattr(torch, name)(x.tensor, *arguments, **named))


def _cumsum(like: Resident, x: Resident, axis: int | None = None) -> Resident:
    return _of_floats("cumsum", like, x.ravel() if axis is None else x, axis or 0)


def _sort(like: Resident, x: Resident, **named: Any) -> Resident:
    if named or x.ndim != 1:
        raise NotOnDevice("only a vector is sorted")
    return _of_floats("msort", like, x)


def _diff(like: Resident, x: Any, **named: Any) -> Any:
    if named or x.dtype == _BOOL:
        raise NotOnDevice("only plain differences")
    return x[..., 1:] - x[..., :-1]


def _array_equal(like: Resident, x: Any, y: Any, equal_nan: bool = False) -> bool:
    if np.shape(x) != np.shape(y):
        return False
    return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y))


def _flatnonzero(like: Resident, x: Resident) -> Any:
    return Resident.of(like.tensor_of(x, _BOOL).reshape(-1).nonzero()[:, 0]).sample()


def _bincount(like: Resident, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if weights is not None or not is_on_device(x):
        raise NotOnDevice("weights")
    return Resident.of(x.tensor.bincount(minlength=minlength))


def _reduced(
    name: str,
    like: Resident,
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    **named: Any,
) -> Any:
    """`name` is PyTorch's."""
    initial, x = named.pop("initial", None), _placed(like, x)
    is_logical, is_sum = name in ("all", "any", "count_nonzero"), name in ("sum", "mean")
    is_known = is_logical or (x.dtype in (SINGLE, DOUBLE) if name == "mean" else x.dtype in COMPUTED)
    if named or not (is_known and x.size and x.ndim) or axis == () or (is_sum and x.dtype.kind == "u"):
        raise NotOnDevice(f"this {name}")
    x = x.astype(_BOOL, copy=False) if is_logical else x
    if where is not True or initial is not None:
        if name not in ("amax", "amin") or initial is None:
            raise NotOnDevice(f"a partial {name}")
        x = x if where is True else np.where(where, x, x.dtype.type(initial))
    reduce = getattr(torch, "sum" if name == "count_nonzero" else name)
    result = Resident.of(reduce(x.tensor, dim=[*range(x.ndim)] if axis is None else axis, keepdim=keepdims))
    result = result if result.ndim else result.sample()
    if initial is None:
        return result
    return (np.maximum if name == "amax" else np.minimum)(result, x.dtype.type(initial))


def _place_of(name: str, like: Resident, x: Resident, *axis: Any, **named: Any) -> Any:
    """Of the first extreme, or NaN, among all elements."""
    if axis or named or not x.size or x.dtype == _BOOL:
        raise NotOnDevice(f"this {name}")
    return Resident.of(getattr(like.tensor_of(x, widened(x.dtype)), name)()).sample()


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.asarray: _placed,
    np.ascontiguousarray: _contiguous,
    np.empty: _empty,
    np.full: _full,
    np.zeros: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.arange: _arange,
    np.shape: lambda _, x: x.shape,
    np.ndim: lambda _, x: x.ndim,
    np.size: lambda _, x: x.size,
    np.iscomplexobj: lambda _, x: False,
    np.atleast_2d: lambda _, x: x.holding(torch.atleast_2d(x.tensor)),
    np.broadcast_to: _broadcast_to,
    np.broadcast_arrays: _broadcast_arrays,
    np.concatenate: _concatenate,
    np.copyto: _copyto,
    np.where: _where,
    np.clip: _clip,
    np.nan_to_num: partial(_of_floats, "nan_to_num"),
    np.cumsum: _cumsum,
    np.sort: _sort,
    np.diff: _diff,
    np.array_equal: _array_equal,
    np.flatnonzero: _flatnonzero,
    np.bincount: _bincount,
    np.max: partial(_reduced, "amax"),
    np.min: partial(_reduced, "amin"),
    **{getattr(np, name): partial(_reduced, name) for name in ("all", "any", "count_nonzero", "mean", "sum")},
    **{getattr(np, name): partial(_place_of, name) for name in ("argmax", "argmin")},
}
