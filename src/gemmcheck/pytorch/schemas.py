"""What PyTorch's own descriptions of operators and dtypes tell."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._C import DispatchKey

from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Format, stored_format


def tensors_among(values: Any) -> list[Any]:
    """Those in an operator's arguments or results. PyTorch's trees would take most of a trace's time."""
    if isinstance(values, list | tuple | dict):
        return [
            x
            for each in (values.values() if isinstance(values, dict) else values)
            for x in tensors_among(each)
        ]
    return [values] if isinstance(values, torch.Tensor) else []


def with_tensors(change: Callable[[Any], Any], values: Any) -> Any:
    """An operator's arguments, with each tensor changed."""
    if isinstance(values, dict):
        return {name: with_tensors(change, x) for name, x in values.items()}
    if isinstance(values, list | tuple):
        return [with_tensors(change, x) for x in values]
    return change(values) if isinstance(values, torch.Tensor) else values


def backends_of(inputs: list[Any]) -> Any:
    """The keys with which an operator on these tensors is dispatched to its kernel."""
    keys = torch._C.DispatchKeySet(DispatchKey.Undefined)
    for tensor in inputs:
        keys |= torch._C._dispatch_keys(tensor)
    return keys & torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)


def name_of(operator: Any) -> str:
    """For example "addmm", for `addmm_` too, or "vllm.marlin_gemm"."""
    name: str = getattr(operator, "overloadpacket", operator).__name__
    return name.removesuffix("_") if operator.namespace == "aten" else f"{operator.namespace}.{name}"


def arguments_by_name(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments, all as keywords."""
    names = (argument.name for argument in operator._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


@cache
def functional_form(operator: Any, name: str) -> Any:
    """The form of an operator that neither works in place nor takes `out`."""
    if not operator._schema.is_mutable or operator.namespace != "aten":
        return operator
    if name == "_index_put_impl":
        return lambda unsafe=False, **arguments: torch.ops.aten.index_put(**arguments)
    wanted = [(x.name, str(x.type)) for x in operator._schema.arguments if not x.is_out]
    packet = getattr(torch.ops.aten, name, operator.overloadpacket)
    forms = (getattr(packet, overload) for overload in packet.overloads())
    return next(
        (f for f in forms if [(x.name, str(x.type)) for x in f._schema.arguments] == wanted), operator
    )


def gives_floats(operator: Any, args: Any, kwargs: Any) -> bool:
    """Whether any result is a floating-point tensor. It is tried on a copy of one element, or of all."""
    if not any("Tensor" in str(result.type) for result in operator._schema.returns):
        return operator._schema.is_mutable  # type: ignore[no-any-return]
    if operator._schema.is_mutable:
        return kwargs.get("out", args[0]).is_floating_point()  # type: ignore[no-any-return]
    if torch.Tag.pointwise in operator.tags:
        args = with_tensors(lambda x: x[(slice(1),) * x.dim()], args)
    return any(x.is_floating_point() for x in tensors_among(operator(*args, **kwargs)))


@cache
def format_of_dtype(dtype: Any) -> Format | None:
    return stored_format(as_array(torch.empty(0, dtype=dtype)).dtype)


def holds(wide: Any, narrow: Any) -> bool:
    """Whether a cast of data loses nothing. Integers are cast as written."""
    if wide == narrow or not (narrow.is_floating_point and wide.is_floating_point):
        return bool(wide == narrow or wide.is_floating_point)
    return bool(wide.itemsize > narrow.itemsize and (wide != torch.float16 or narrow != torch.float8_e8m0fnu))
