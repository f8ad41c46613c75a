"""An array on a GPU, which NumPy's functions take as they take its own."""

from collections.abc import Callable
from contextlib import suppress
from functools import partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from gemmcheck.resident import indexing, storage, ufuncs
from gemmcheck.resident.places import NotOnDevice, OnDevice
from gemmcheck.resident.products import certified_product
from gemmcheck.resident.storage import DOUBLE, SINGLE, DType, Tensor


class Resident(NDArrayOperatorsMixin, OnDevice):
    """Results stay on the device, but for samples, which are NumPy's own arrays and numbers.

    A sample is one element, those that a mask or several lists pick, a `take` with no axis, or a reduction of
    everything. What PyTorch cannot do as NumPy does is done on a read-only copy on the host.
    """

    __slots__ = ("dtype", "tensor")

    def __init__(self, tensor: Tensor, dtype: DType) -> None:
        self.tensor, self.dtype = tensor, dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Any:
        """It shares the tensor's memory."""
        dtype = storage.dtype_of(tensor.dtype)
        return cls(tensor.detach().view(storage.stored_as(dtype)), dtype)

    def holding(self, tensor: Tensor) -> "Resident":
        """Another of the same type."""
        return Resident(tensor, self.dtype)

    def tensor_of(self, x: Any, dtype: DType) -> Tensor:
        """Any array or number, in that type and on this device."""
        return ufuncs.tensor_of(x, dtype, self.tensor.device)

    # What it is.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return int(self.tensor.ndim)

    @property
    def size(self) -> int:
        return int(self.tensor.numel())

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.itemsize for step in self.tensor.stride())

    @property
    def flags(self) -> Any:
        return SimpleNamespace(c_contiguous=self.tensor.is_contiguous())

    def __len__(self) -> int:
        return len(self.tensor)

    def __repr__(self) -> str:
        return f"Resident({self.dtype}, {list(self.shape)}, {self.tensor.device})"

    # Views and copies.

    @property
    def real(self) -> "Resident":
        return self

    @property
    def mT(self) -> "Resident":
        return self.holding(self.tensor.mT)

    @property
    def T(self) -> "Resident":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Resident":
        return self.holding(self.tensor.permute(_numbers(axes) if axes else [*range(self.ndim)][::-1]))

    def swapaxes(self, one: int, other: int) -> "Resident":
        return self.holding(self.tensor.transpose(one, other))

    def reshape(self, *shape: Any) -> "Resident":
        return self.holding(self.tensor.reshape(_numbers(shape)))

    def ravel(self) -> "Resident":
        return self.reshape(-1)

    def strided(self, shape: tuple[int, ...], strides: list[int]) -> "Resident":
        return self.holding(self.tensor.as_strided(shape, [x // self.itemsize for x in strides]))

    def view(self, dtype: DTypeLike) -> "Resident":
        return Resident(self.tensor.view(storage.stored_as(np.dtype(dtype))), np.dtype(dtype))

    def copy(self, order: str = "C") -> "Resident":
        layout = torch.contiguous_format if order == "C" else torch.preserve_format
        return self.holding(self.tensor.clone(memory_format=layout))

    def astype(self, dtype: DTypeLike, order: str = "K", copy: bool = True) -> Any:
        try:
            tensor = storage.converted(self.tensor, self.dtype, target := np.dtype(dtype))
        except NotOnDevice:
            return np.asarray(self).astype(dtype, order)  # type: ignore[call-overload]
        result = Resident(tensor, target)
        is_shared = copy and tensor is self.tensor
        return result.copy(order) if is_shared or (order == "C" and not tensor.is_contiguous()) else result

    def repeat(self, times: int, axis: int) -> "Resident":
        return self.holding(self.tensor.repeat_interleave(int(times), axis))

    def erfc(self) -> "Resident":
        return self.holding(self.tensor.erfc())

    # Elements.

    def gathered(self, index: Any) -> "Resident":
        """`self[index]`, even if that is a sample."""
        parts = indexing.parts_of(index)
        return self.holding(self.tensor[indexing.translated(parts, self.shape, self.tensor.device)])

    def __getitem__(self, index: Any) -> Any:
        try:
            lists, result = indexing.lists_in(parts := indexing.parts_of(index)), self.gathered((*parts,))
        except NotOnDevice:
            return np.asarray(self)[index]
        is_element = not result.ndim and not any(x is ... for x in parts)
        return (
            result.sample() if is_element or len(lists) > 1 or any(map(indexing.is_mask, lists)) else result
        )

    def __setitem__(self, index: Any, values: Any) -> None:
        parts, tensor = indexing.parts_of(index), self.tensor_of(values, self.dtype)
        if (
            len(parts) == 1
            and indexing.is_mask(parts[0])
            and parts[0].shape == self.shape
            and not tensor.ndim
        ):
            self.tensor.copy_(torch.where(parts[0].tensor, tensor, self.tensor))
        else:
            self.tensor[indexing.translated(parts, self.shape, self.tensor.device)] = tensor

    def take(self, indices: Any, axis: int | None = None) -> Any:
        if axis is None:
            return (
                self[np.unravel_index(indices, self.shape)]
                if self.ndim > 1
                else self.gathered(indices).sample()
            )
        return self[(*[slice(None)] * (axis % self.ndim), indices)]

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    # The way to the host.

    def sample(self) -> Any:
        """A copy on the host; a number if it has no axes."""
        return storage.downloaded(self.tensor, self.dtype)[()]

    def twin(self, memories: dict[int, NDArray[Any]]) -> NDArray[Any]:
        """The same view of a read-only copy of all of its memory. `memories` has those that were copied."""
        memory, size = self.tensor.untyped_storage(), self.itemsize
        if not self.size:
            return np.empty(self.shape, self.dtype)
        if memory.data_ptr() not in memories:
            whole = self.tensor.as_strided((memory.nbytes() // size,), (1,), 0)
            memories[memory.data_ptr()] = copy = storage.downloaded(whole, np.dtype(f"u{size}"))
            copy.flags.writeable = False
        offset = self.tensor.storage_offset() * size
        return np.ndarray(self.shape, self.dtype, memories[memory.data_ptr()], offset, self.strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        own = self.tensor[tuple(slice(None) if step else slice(1) for step in self.tensor.stride())]
        array = np.broadcast_to(storage.downloaded(own, self.dtype), self.shape)  # which is read-only
        return np.array(array, dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name == "_numba_type_":
            raise NotOnDevice("a compiled loop runs on the host")
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __bool__(self) -> bool:
        return bool(self.sample())

    def __float__(self) -> float:
        return float(self.sample())

    def __int__(self) -> int:
        return int(self.sample())

    # NumPy's functions.

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        from gemmcheck.resident.functions import FUNCTIONS  # which makes these

        if function in FUNCTIONS and "out" not in named:
            with suppress(NotOnDevice):
                return FUNCTIONS[function](self, *arguments, **named)
        return _on_host(function, arguments, named)

    def _as_function(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return function(self, *arguments, **named)

    all = partialmethod(_as_function, np.all)
    any = partialmethod(_as_function, np.any)
    argmax = partialmethod(_as_function, np.argmax)
    argmin = partialmethod(_as_function, np.argmin)
    clip = partialmethod(_as_function, np.clip)
    cumsum = partialmethod(_as_function, np.cumsum)
    max = partialmethod(_as_function, np.max)
    mean = partialmethod(_as_function, np.mean)
    min = partialmethod(_as_function, np.min)
    sum = partialmethod(_as_function, np.sum)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        (out, *_), where = named.get("out", (None,)), named.get("where", True)
        if method == "at":
            return _add_at(ufunc, *inputs)
        is_plain = method == "__call__" and named.keys() <= {"out", "where"}
        if is_plain and (isinstance(out, Resident) or not named):
            with suppress(NotOnDevice):
                result = self._applied(ufunc, inputs, out if where is True else None)
                if out is None:
                    return result
                if result.tensor is not out.tensor:
                    out[...] = result if where is True else np.where(where, result, out)
                return out
        if isinstance(out, Resident):
            named = named | {"out": (np.array(out),)}
            out[...] = _on_host(getattr(ufunc, method), inputs, named)
            return out
        return _on_host(getattr(ufunc, method), inputs, named)

    def _applied(self, ufunc: np.ufunc, inputs: Any, out: Any) -> Any:
        if ufunc in ufuncs.ELEMENTWISE:
            return Resident(*ufuncs.applied(ufunc, inputs, self.tensor.device, out))
        dtype = np.result_type(*map(ufuncs.kind_of, inputs))
        if dtype in (SINGLE, DOUBLE):
            if ufunc is np.frexp and out is None:
                return tuple(map(Resident.of, self.tensor.frexp()))
            if ufunc is np.vecdot:
                return (inputs[0] * inputs[1]).sum(axis=-1)
            if ufunc is np.matmul and min(x.ndim for x in inputs) > 1:
                product = certified_product(*(self.tensor_of(x, DOUBLE) for x in inputs))
                return Resident(product, DOUBLE).astype(dtype, copy=False)
        raise NotOnDevice(ufunc.__name__)


def _numbers(given: tuple[Any, ...]) -> list[int]:
    """Lengths or axes, which may come as one sequence."""
    return [*map(int, given[0] if len(given) == 1 and np.ndim(given[0]) else given)]


def _add_at(ufunc: np.ufunc, total: Any, places: Any, terms: Any = None) -> None:
    if not isinstance(total, Resident):
        return ufunc.at(total, *_copied([places, terms]))
    if ufunc is not np.add:
        raise NotOnDevice(f"{ufunc.__name__}.at")
    index = indexing.translated(indexing.parts_of(places), total.shape, total.tensor.device)
    total.tensor.index_put_(index, total.tensor_of(terms, total.dtype), accumulate=True)
    return None


def _on_host(function: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> Any:
    """The copies are read-only, so that what would have been written to the device is not lost unseen."""
    return function(*_copied(arguments), **{name: _copied(x) for name, x in named.items()})


def _copied(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_copied, x))
    return np.asarray(x) if isinstance(x, Resident) else x
