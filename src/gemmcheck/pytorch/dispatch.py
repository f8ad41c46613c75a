"""Sorting the operators that PyTorch dispatches: views, copies, moves, choices, rules and integer work."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.operation.moves import broadcast, unspecified
from gemmcheck.operation.precision import is_accumulator, summed
from gemmcheck.operation.source import Source
from gemmcheck.pytorch import movement
from gemmcheck.pytorch.attention_gradients import differentiable, softmax_gradient
from gemmcheck.pytorch.choices import RANKING
from gemmcheck.pytorch.fused_attention import AROUND_ATTENTION, FUSED_ATTENTION, FusedAttention
from gemmcheck.pytorch.memory import Memory, Tensor
from gemmcheck.pytorch.product_rules import PRODUCTS
from gemmcheck.pytorch.products import attention
from gemmcheck.pytorch.recorder import Recorder
from gemmcheck.pytorch.rules import LOGICAL, RULES, SELECTING, Steps
from gemmcheck.pytorch.schemas import (
    arguments_by_name,
    backends_of,
    format_of_dtype,
    functional_form,
    gives_floats,
    holds,
    name_of,
    tensors_among,
    with_tensors,
)

_COPYING = frozenset(("_to_copy", "clone", "copy", "lift_fresh_copy", "fill"))
_EMPTY = frozenset(("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"))
_FILLING = frozenset(("zero", "new_zeros", "new_ones", "new_full"))  # as are those that end in _like
_WIDENED = tuple(getattr(torch.ops.aten, name).default for name in ("mm", "bmm", "addmm", "baddbmm"))
_WRAPPING = (torch.int8, torch.uint8, torch.int16)


class Mode(TorchDispatchMode):  # type: ignore[misc]
    """Sees each operator. The calls that it makes itself are hidden from function modes."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator imports PyTorch's compiler, which takes a second."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(operator, torch._ops.HigherOrderOperator):
            if operator.name() != "flex_attention":
                raise InputError(f"the reference uses {operator.name()}, whose operators cannot be seen")
            from torch._higher_order_ops.flex_attention import sdpa_dense

            with self:  # as it runs when it is not compiled
                return sdpa_dense(*args, **kwargs or {})
        with torch._C.DisableTorchFunction():
            with self:  # under inference mode, linear and its like arrive whole
                parts = operator.decompose(*args, **kwargs or {})
            return self.dispatched(operator, args, kwargs or {}) if parts is NotImplemented else parts

    def dispatched(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The operator's result."""
        raise NotImplementedError


class Dispatcher(Recorder, Mode):
    def __init__(self, pushed: Mapping[int, Tensor]) -> None:
        Recorder.__init__(self, pushed)
        Mode.__init__(self)
        # Only a watch traces from inside autograd, and it judges the very call that it traces.
        self._is_watching = torch._C._current_graph_task_id() >= 0

    def by_rule(self, rule: Any, source: Source, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        tensors = tensors_among((args, kwargs))

        def informed(s: Steps, *nodes: Any, **keywords: Any) -> Any:
            return rule(replace(s, tensors=tensors), *nodes, **keywords)

        result = super().by_rule(informed, source, args, kwargs, run)
        if rule is attention and result.requires_grad:
            return differentiable(self, source, kwargs, result)
        return result

    def dispatched(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = name_of(operator)
        if (
            operator.is_view
            or name in ("_unsafe_view", "lift_fresh")
            or torch.Tag.inplace_view in operator.tags
        ):
            return operator(*args, **kwargs)
        tensors = tensors_among((args, kwargs))
        source, computed = self.source(name), any(map(self.memory.is_computed, tensors))
        if computed and any(x.is_complex() for x in tensors):
            raise InputError(
                f"{source} takes computed values as complex numbers, which cannot be traced;"
                " write it with their real and imaginary parts"
            )
        if name in _EMPTY:
            result = operator(*args, **kwargs)
            if result.is_floating_point():
                self.memory.write(result, unspecified(tuple(result.shape)))
            return result
        if name in _COPYING and isinstance(args[name in ("copy", "fill")], torch.Tensor):
            return self._copy(operator, args, kwargs, args[name in ("copy", "fill")], source)
        if not tensors or name in _FILLING or name.endswith("_like") or name == "fill":
            return self.as_written(operator(*args, **kwargs))
        if name in movement.MOVING:
            return self._move(operator, name, args, kwargs, source)
        if name in PRODUCTS:
            if name != "_int_mm" and all(x.dtype in _WRAPPING for x in tensors):
                raise InputError(
                    f"{source} wraps around in {tensors[0].dtype}; use torch._int_mm, or widen first"
                )
            return self.by_rule(
                PRODUCTS[name], source, args, kwargs, lambda: _multiplied(operator, args, kwargs)
            )
        if name in FUSED_ATTENTION:
            return self._attend(operator, name, args, kwargs, source)
        if name in AROUND_ATTENTION:
            with self:
                return operator.redispatch(backends_of(tensors), *args, **kwargs)
        if name == "_softmax_backward_data":
            return self.by_rule(softmax_gradient, source, args, kwargs, lambda: operator(*args, **kwargs))
        if name in RANKING and (name not in RULES or len(operator._schema.returns) > 1):
            return self._rank(operator, args, kwargs, source)
        if computed and all(x.dtype == torch.bool for x in tensors):
            logical = LOGICAL.get(name, name) if not _has_number(args) else name
            if logical in RULES and logical.startswith("logical"):
                return self.by_rule(RULES[logical], source, args, kwargs, lambda: operator(*args, **kwargs))
        floats = [x for x in tensors if x.is_floating_point()]
        if name in RULES and (computed or name not in SELECTING):
            return self._compute(operator, name, args, kwargs, source, tensors)
        if name in SELECTING or not floats or not gives_floats(operator, args, kwargs):
            args, kwargs = with_tensors(lambda x: self.chosen(x, source), (args, kwargs))
            return self.as_written(
                operator(*args, **kwargs), tensors if name in SELECTING - {"round"} else []
            )
        return self._decomposed(operator, name, args, kwargs, source)

    def _attend(self, operator: Any, name: str, args: Any, kwargs: Any, source: Source) -> Any:
        """Its other results, such as a random seed, are data."""
        call = FusedAttention(name, arguments_by_name(operator, args, kwargs), lambda x: self.read(x, source))
        results = self.as_written(operator(*args, **kwargs))
        shapes = [tuple(x.shape) if isinstance(x, torch.Tensor) else (0,) for x in results]
        nodes = call.results(Steps(source, tensors=tensors_among(args)), shapes, self._is_watching)
        for tensor, node in zip(results, nodes, strict=False):
            if tensor is not None and tuple(tensor.shape) == node.shape:
                self.store(tensor, node, source)
        return results

    def _copy(self, operator: Any, args: Any, kwargs: Any, original: Tensor, source: Source) -> Any:
        """A copy or a cast."""
        memory, dtype = self.memory, original.dtype
        if memory.computed_dtype(original) not in (None, dtype):
            self.chosen(original, source)
            return self.as_written(operator(*args, **kwargs))
        before = memory.read(original) if memory.is_computed(original) else None
        stored_as, result = memory.stored_as(original), operator(*args, **kwargs)
        format, steps = format_of_dtype(result.dtype), Steps(source)
        if before is None:
            may_keep_bits = format and format.bits in (16, 32) and format.kind == "float"
            if not may_keep_bits or holds(result.dtype, stored_as):
                memory.write_data(result, stored_as if holds(result.dtype, stored_as) else None)
                return result
            before = memory.read(original)
        if result.dtype in (*_WRAPPING, torch.int32) and _wraps(original, result.dtype):
            raise InputError(f"{source} wraps around in {result.dtype}; clamp the values first")
        if result.dtype == torch.bool and dtype != torch.bool:
            before = steps("equal", steps("equal", before, 0), 0)
        elif not result.is_floating_point() and dtype.is_floating_point:
            before = steps("trunc", before)
        if (
            format
            and result.dtype != dtype
            and (format.name == "i8" or (format.name, dtype) == ("f32", torch.float64))
        ):
            before = steps("round" if format.name == "i8" else "hold", before, parameters=(format,))
        if result.dtype == dtype or (dtype.is_floating_point and holds(result.dtype, dtype)):
            memory.write(result, broadcast(before, tuple(result.shape)), source)
        else:
            self.store(result, before, source)
        return result

    def _move(self, operator: Any, name: str, args: Any, kwargs: Any, source: Source) -> Any:
        arguments = arguments_by_name(operator, args, kwargs)
        data, summing = movement.data_of(arguments), movement.is_summing(name, arguments)
        if arguments.get("reduce") and not summing and data[0].is_floating_point():
            raise _no_rule(replace(source, operator=f"{name} with reduce={arguments['reduce']!r}"))
        arguments = with_tensors(
            lambda x: x if any(x is y for y in data) else self.chosen(x, source), arguments
        )
        if not (any(map(self.memory.is_computed, data)) or (summing and data[0].is_floating_point())):
            return self.as_written(operator(**arguments), [] if summing or "value" in arguments else data)
        inputs, result = [self.read(x, source) for x in data], operator(**arguments)
        arguments.pop("out", None)
        inputs[-1] = Steps(source).named("alpha").times(inputs[-1], arguments.pop("alpha", 1))
        sums_in = _sum_format(result.dtype) if summing else None
        node = movement.move(
            functional_form(operator, name), arguments, inputs, tuple(result.shape), sums_in, source
        )
        self.memory.write(result, node, source)
        return result

    def _rank(self, operator: Any, args: Any, kwargs: Any, source: Source) -> Any:
        """A top-k or its like. Its indices are data, and its values are moved from its input."""
        x, rest = args[0], args[1:]
        if not self.memory.is_computed(x):
            return self.as_written(operator(*args, **kwargs))
        arguments = arguments_by_name(operator, args, kwargs)
        axis = arguments.get("dim", None if source.operator.startswith("argm") else -1)
        flat = x.reshape(-1) if axis is None else x

        def indices(values: Tensor) -> Tensor:
            return tree_leaves(operator(values, *rest, **kwargs))[-1]

        picks = indices(self.chosen(flat, source, indices, axis or 0))
        if len(operator._schema.returns) == 1:
            return picks.reshape(indices(x).shape)
        with self:
            values = x.gather(axis, picks if picks.dim() == x.dim() else picks.unsqueeze(axis)).reshape(
                picks.shape
            )
        if source.operator in RULES:  # whichever element is the largest, the maximum is bounded
            bounded = RULES[source.operator](
                Steps(source), self.read(x, source), axis, arguments.get("keepdim", False)
            )
            self.memory.write(values, bounded)
        return values, picks

    def _compute(
        self, operator: Any, name: str, args: Any, kwargs: Any, source: Source, tensors: list[Tensor]
    ) -> Any:
        memory = self.memory
        computed = [x for x in tensors if memory.is_computed(x)]
        if not (
            any(x.is_floating_point() for x in computed) or gives_floats(operator, args, kwargs)
        ):  # integer work
            args, kwargs = with_tensors(lambda x: self.chosen(x, source), (args, kwargs))
            return self.as_written(operator(*args, **kwargs))
        if (
            not computed
            and name in ("add", "sub", "rsub", "mul")
            and _is_whole_work(operator, args, kwargs, memory)
        ):
            result = operator(*args, **kwargs)
            memory.write_data(result, torch.int32)
            return result
        if name == "add" and len(tensors) == 2 and kwargs.get("alpha", 1) == 1 and "out" not in kwargs:
            terms = [self.read(x, source) for x in tensors]
            if is_accumulator(terms[0]):
                result = operator(*args, **kwargs)
                memory.write(result, summed(terms, _sum_format(result.dtype), source), source)
                return result
        return self.by_rule(RULES[name], source, args, kwargs, lambda: operator(*args, **kwargs))

    def _decomposed(self, operator: Any, name: str, args: Any, kwargs: Any, source: Source) -> Any:
        """Through PyTorch's own definition in simpler operators, such as layer norm's or softplus's."""
        functional = functional_form(operator, name)
        if functional not in decomposition_table:
            raise _no_rule(source)
        target = kwargs.pop("out", args[0] if operator._schema.is_mutable else None)
        outer, self.decomposing = self.decomposing, self.decomposing or source
        try:
            with self:
                result = decomposition_table[functional](*args, **kwargs)
                return result if target is None else target.copy_(result)
        finally:
            self.decomposing = outer and self.decomposing


def _multiplied(operator: Any, args: Any, kwargs: Any) -> Any:
    """A product's result. Most CPUs take many times as long over 16-bit floats, so it is made in float32."""
    kinds = {(x.dtype, x.is_cpu) for x in tensors_among(args)}
    if operator not in _WIDENED or kinds not in ({(torch.bfloat16, True)}, {(torch.float16, True)}):
        return operator(*args, **kwargs)
    return operator(*(x.float() for x in args), **kwargs).to(args[0].dtype)


def _no_rule(source: Source) -> InputError:
    advice = "If it only prepares an input, compute that outside the reference"
    if "attention" in source.operator:
        advice = "Write attention out, with products and a softmax"
    return InputError(
        f"the reference uses the operator {source.operator}, at {source.whole}, and gemmcheck has no rule"
        f" for it. {advice}"
    )


def _has_number(args: Any) -> bool:
    return not all(isinstance(x, torch.Tensor) for x in args)


def _wraps(values: Tensor, dtype: Any) -> bool:
    """Whether a cast to this integer type meets values beyond its range."""
    info, wide = torch.iinfo(dtype), values.double()
    return bool(((wide <= info.min - 1) | (wide >= info.max + 1)).any())


def _is_whole_work(operator: Any, args: Any, kwargs: Any, memory: Memory) -> bool:
    """Whether integers in a floating-point type give integers that it holds, as `q.half() - 8` does."""
    operands = [x for x in tree_leaves((args, kwargs)) if not isinstance(x, int)]
    if not all(
        x.is_integer() if isinstance(x, float) else not memory.stored_as(x).is_floating_point
        for x in operands
    ):
        return False
    result = functional_form(operator, operator.overloadpacket.__name__.removesuffix("_"))(*args, **kwargs)
    return not result.numel() or bool(result.abs().max() < 2 / torch.finfo(result.dtype).eps)


def _sum_format(dtype: Any) -> Format:
    """A kernel is not held to a float64 reference's sums."""
    format = format_of_dtype(dtype)
    return format if format and format.bits == 16 else FORMATS["f32"]
