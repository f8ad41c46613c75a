"""Running a PyTorch function, and building the graph of what it computes."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import keystr, tree_flatten_with_path

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.graph import Node
from gemmcheck.operation.source import Source
from gemmcheck.pytorch.choices import Choice
from gemmcheck.pytorch.dispatch import Dispatcher
from gemmcheck.pytorch.memory import Tensor, kept_copy
from gemmcheck.pytorch.products import Attention, attention

_SEEING_VALUES = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.tolist, torch.Tensor.__dlpack__)
_ATTENTION_ARGUMENTS = [*inspect.signature(Attention.of).parameters]
_SHOWING = (torch.Tensor.__repr__, torch.Tensor.__format__)


@dataclass(frozen=True)
class Traced:
    """One output of a reference."""

    node: Node
    values: Array  # as the reference itself computed them


@dataclass(frozen=True)
class Recording:
    outputs: dict[str, Traced]  # by path, such as "" or "[1]" or "['lse']"
    choices: list[Choice]
    device: Any  # PyTorch's, of the first output


def named_tensors(outputs: Any) -> dict[str, Any]:
    """The leaves of a tensor, tuple, list or dict, by their paths. Named tuples count as tuples."""
    plain = tuple(outputs) if isinstance(outputs, tuple | list) else outputs
    return {keystr(path): x for path, x in tree_flatten_with_path(plain)[0] if x is not None}


def _can_compile() -> bool:
    return "torch._dynamo" in sys.modules  # to import it would take a second


def eagerly() -> AbstractContextManager[Any]:
    """Within it, compiled functions run operator by operator."""
    return torch.compiler.set_stance("force_eager") if _can_compile() else nullcontext()


def trace(reference: Callable[[], Any], pushed: Mapping[int, Tensor] | None = None) -> Recording:
    """Runs the reference. `pushed` gives, by their number, other values for its choices to be made from."""
    if not callable(reference):
        raise InputError("the reference must be a function of no arguments, as in `lambda: x @ w.T`")
    tracer = Dispatcher(pushed or {})
    can_compile = _can_compile()
    try:
        with eagerly(), _Functions(tracer), tracer:
            outputs = named_tensors(reference())
    except RuntimeError as error:
        if not can_compile and type(error).__module__.startswith("torch._dynamo"):
            return trace(reference, pushed)
        if "new Tensor subclass" not in str(error):
            raise
        raise InputError(
            "PyTorch cannot make a tensor subclass, such as a causal bias, while it is traced;"
            " make it outside the reference"
        ) from error
    for tensor in outputs.values():
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"the reference must return PyTorch tensors, not {type(tensor).__name__}")
    traced = {name: Traced(tracer.read(x, Source("the output")), kept_copy(x)) for name, x in outputs.items()}
    return Recording(traced, tracer.choices, next((x.device for x in outputs.values()), None))


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    """Sees the calls that are whole only before PyTorch dispatches them."""

    def __init__(self, tracer: Dispatcher) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self._tracer, kwargs or {}
        is_transformed = torch._C._are_functorch_transforms_active()  # then only dispatched tensors are real
        if function is torch.nn.functional.scaled_dot_product_attention and not is_transformed:
            traced = _as_attended(dict(zip(_ATTENTION_ARGUMENTS, args, strict=False)) | kwargs)
            with _disable_current_modes():
                source = tracer.source("scaled_dot_product_attention")
                return tracer.by_rule(attention, source, (), traced, lambda: function(*args, **kwargs))
        if function in _SHOWING:
            with _disable_current_modes():
                return function(*args, **kwargs)
        if function in _SEEING_VALUES and tracer.memory.is_computed(args[0]):
            if args[0].is_floating_point():
                raise InputError(
                    f"{tracer.source(function.__name__)} takes computed values out of PyTorch, where they"
                    " cannot be followed; write the whole reference with tensors"
                )
            with _disable_current_modes():
                args = (tracer.chosen(args[0], tracer.source(function.__name__)), *args[1:])
        return function(*args, **kwargs)


def _as_attended(arguments: dict[str, Any]) -> dict[str, Any]:
    """Attention's arguments as its kernel gets them: after autocast, and with a causal bias as a mask."""
    device = arguments["query"].device
    if materialised := getattr(arguments.get("attn_mask"), "_materialize", None):
        arguments["attn_mask"] = materialised(device)
    if not torch.is_autocast_enabled(device.type):
        return arguments
    return {
        name: x.to(torch.get_autocast_dtype(device.type))
        if isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64
        else x
        for name, x in arguments.items()
    }
