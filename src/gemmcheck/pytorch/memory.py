"""Which node each tensor holds. Views share a storage, so they and in-place writes need no rules."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gemmcheck.formats.arrays import copy_of
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.graph import Constant, Move, Node, Shape
from gemmcheck.operation.moves import constant, reshaped, sliced
from gemmcheck.operation.source import Source
from gemmcheck.resident.places import array_of, strided
from gemmcheck.screen.placement import clone_beside, is_on_gpu, resident

Tensor = Any


@dataclass(frozen=True)
class _Layout:
    """Where a tensor's elements are in its storage."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int
    dtype: Any

    @classmethod
    def of(cls, tensor: Tensor) -> "_Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @property
    def is_plain(self) -> bool:
        """Whether it is in C order from the storage's start."""
        steps = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return not self.offset and all(
            length == 1 or stride == step
            for length, stride, step in zip(self.shape, self.strides, steps, strict=True)
        )

    def view(self, flat: Array) -> Array:
        return strided(flat[self.offset :], self.shape, self.strides)

    def flattened(self, array: Array) -> Array:
        """A whole storage's elements in the order of memory, from the array that this layout gives."""
        return array.transpose(np.argsort(self.strides)[::-1]).reshape(-1)


@dataclass
class _Storage:
    """What one storage holds: computed values, or else data that is exact."""

    content: Node | None = None
    layout: _Layout | None = None  # of the tensor that `content` describes, which covers the storage
    stored_as: Any = None  # of data: a narrower dtype that it came from, and that holds it exactly
    read: dict[_Layout, Node] = field(default_factory=dict)  # since the last write


class Memory:
    def __init__(self) -> None:
        self._storages: dict[Any, _Storage] = defaultdict(_Storage)

    def is_computed(self, tensor: Tensor) -> bool:
        """Whether it holds anything but exact data."""
        return self._storage(tensor).content is not None

    def computed_dtype(self, tensor: Tensor) -> Any:
        """The dtype in which its storage was computed; None for data."""
        layout = self._storage(tensor).layout
        return layout and layout.dtype

    def stored_as(self, tensor: Tensor) -> Any:
        """The narrowest dtype that is known to hold this data."""
        return self._storage(tensor).stored_as or tensor.dtype

    def read(self, tensor: Tensor) -> Node:
        """The node for a tensor's elements. Data is copied, since its owner may change it."""
        storage, layout = self._storage(tensor), _Layout.of(tensor)
        if layout not in storage.read:
            if storage.content is None or storage.layout is None:
                storage.read[layout] = self._data(tensor)
            else:
                storage.read[layout] = _viewed(storage.content, storage.layout, layout)
        return storage.read[layout]

    def write(self, tensor: Tensor, node: Node, source: Source | None = None) -> None:
        """Notes that a tensor, which may be part of a storage, now holds the node's values."""
        storage, layout = self._storage(tensor), _Layout.of(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        if tensor.numel() == size:
            self._storages[_key(tensor)] = _Storage(node, layout)
            return
        everything = tensor.as_strided((size,), (1,), 0)
        old, whole = storage.content or self._data(everything), storage.layout or _Layout.of(everything)

        def overwritten(before: Array, part: Array, fills: bool) -> Array:
            after = whole.flattened(before).copy()
            layout.view(after)[...] = part
            return whole.view(after)

        self._storages[_key(tensor)] = _Storage(
            Move(overwritten, (old, node), old.shape, source=source), whole
        )

    def write_data(self, tensor: Tensor, stored_as: Any = None) -> None:
        """Notes that a tensor was just filled with exact data."""
        storage = self._storage(tensor)
        if tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes():
            self._storages[_key(tensor)] = _Storage(stored_as=stored_as)
        elif storage.content is None:
            self._storages[_key(tensor)] = _Storage()
        else:
            self.write(tensor, constant(kept_copy(tensor)))

    def _storage(self, tensor: Tensor) -> _Storage:
        return self._storages[_key(tensor)]

    def _data(self, tensor: Tensor) -> Constant:
        stored_as = self.stored_as(tensor)
        is_whole = not (stored_as.is_floating_point or stored_as.is_complex or stored_as == torch.bool)
        if is_whole and tensor.numel():
            low, high = (
                x.item() for x in (tensor if tensor.is_floating_point() else tensor.long()).aminmax()
            )
            stored_as = torch.int8 if low >= -128 and high < 128 else tensor.dtype
        values = kept_copy(tensor.to(stored_as))
        is_zeros = not (values.size and values[(0,) * values.ndim]) and not values.any()
        return Constant("zeros", "zeros", values) if is_zeros else constant(values)


def kept_copy(tensor: Tensor) -> Array:
    """As `copy_of`. That of a GPU's tensor stays there, unless it is one number or there is little room."""
    clone = clone_beside(tensor) if tensor.numel() > 1 and is_on_gpu(tensor) else None
    return copy_of(tensor) if clone is None else array_of(resident(clone))


def _key(tensor: Tensor) -> Any:
    """It keeps a freed storage's identity from being reused, but not its memory."""
    return StorageWeakRef(tensor.untyped_storage())


def _viewed(content: Node, whole: _Layout, part: _Layout) -> Node:
    if part == whole:
        return content
    size = math.prod(whole.shape)
    if whole.is_plain and part.is_plain and math.prod(part.shape) == size:
        return reshaped(content, part.shape)
    same_rows = whole.is_plain and (part.shape[:-1], part.strides[:-1]) == (
        whole.shape[:-1],
        whole.strides[:-1],
    )
    if same_rows and part.shape and whole.shape and part.strides[-1] and part.offset < whole.shape[-1]:
        columns = range(part.offset, part.offset + part.shape[-1] * part.strides[-1], part.strides[-1])
        if columns and columns[-1] < whole.shape[-1]:
            return sliced(content, -1, slice(columns.start, columns.stop, columns.step))
    return Move(lambda array, fills: part.view(whole.flattened(array)), (content,), part.shape)
