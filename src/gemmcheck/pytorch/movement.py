"""The operators that only move data. Unless they sum, they run as written on a node's centres and radii."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch

from gemmcheck.formats.catalog import Array, Format
from gemmcheck.operation.graph import Move, Node, Shape
from gemmcheck.operation.plain_moves import Scatter
from gemmcheck.operation.source import Source
from gemmcheck.pytorch.schemas import tensors_among, with_tensors
from gemmcheck.resident.array import Resident
from gemmcheck.resident.places import array_of, beside, is_on_device
from gemmcheck.screen.placement import is_on_gpu

_MOVING = """
    cat stack index _unsafe_index index_select gather take embedding masked_select repeat
    repeat_interleave flip roll tril triu constant_pad_nd diag_embed index_put _index_put_impl
    index_copy index_fill index_add scatter scatter_add scatter_reduce masked_scatter slice_scatter
    select_scatter diagonal_scatter
"""
MOVING = frozenset(_MOVING.split())
_DATA = frozenset(("self", "tensors", "weight", "values", "source", "src", "value"))  # the rest say where


def data_of(arguments: Mapping[str, Any]) -> list[Any]:
    """The tensors whose elements a moving operator moves."""
    return tensors_among([x for name, x in arguments.items() if name in _DATA])


def is_summing(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the operator adds elements to those that are there."""
    return (
        name.endswith("_add")
        or bool(arguments.get("accumulate"))
        or arguments.get("reduce") in ("add", "sum")
    )


def move(
    operator: Callable[..., Any],
    arguments: Mapping[str, Any],
    inputs: list[Node],
    shape: Shape,
    sums_in: Format | None,
    source: Source,
) -> Move:
    """The node for a call. `inputs` are those of `data_of(arguments)`."""

    slot = torch.empty(0, device="cpu")
    fixed = {
        name: with_tensors((lambda _: slot) if name in _DATA else _kept, x) for name, x in arguments.items()
    }
    if sums_in:
        return Move(_scatter(fixed, shape), (*inputs,), shape, sums_in=sums_in, source=source)

    @cache
    def fixed_on(device: Any) -> Any:
        return with_tensors(lambda x: x if x is slot else x.to(device), fixed)

    def apply(*arrays: Array, fills: bool) -> Array:
        like = next(filter(is_on_device, arrays), None)
        tensors = [_as_doubles(beside(like, array)) for array in arrays]
        placed = fixed_on(tensors[0].device)
        given = with_tensors(lambda x: tensors.pop(0) if x is slot else x, placed)
        if not fills and isinstance(given.get("value"), int | float):
            given["value"] = 0
        moved = operator(**given)
        return array_of(moved.numpy() if like is None else Resident.of(moved))

    return Move(apply, (*inputs,), shape, source=source)


def _scatter(arguments: Mapping[str, Any], shape: Shape) -> Scatter:
    """An operator adds to the places from which its counterpart reads."""
    indices = tensors_among([x for name, x in arguments.items() if name not in _DATA])
    device = next((x.device for x in indices if is_on_gpu(x)), "cpu")
    arguments = with_tensors(lambda x: x.to(device), arguments)
    places = torch.arange(math.prod(shape), device=device).reshape(shape)
    if "indices" in arguments:
        places = torch.ops.aten.index(places, arguments["indices"])
    else:
        read = torch.index_select if "source" in arguments else torch.gather
        places = read(places, arguments["dim"], arguments["index"])
    kept = Resident.of(places) if is_on_gpu(places) else places.numpy()
    return Scatter(kept, arguments.get("include_self", True), float(arguments.get("value", 0)))


def _as_doubles(array: Any) -> Any:
    if is_on_device(array):
        return array.astype(np.float64, order="C", copy=False).tensor
    return torch.from_numpy(np.require(array, np.float64, ["C", "W"]))


def _kept(tensor: Any) -> Any:
    return tensor.detach().to(tensor.device if is_on_gpu(tensor) else "cpu", copy=True)
