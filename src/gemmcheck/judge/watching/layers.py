"""One call of a module, and the verdict on its output. docs/guide/model.md has the rules."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch.utils._pytree import tree_map_only

from gemmcheck.judge.graph_case import excused
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import keeping
from gemmcheck.judge.watching.examiner import Examiner, unchecked
from gemmcheck.judge.watching.flow import Flow
from gemmcheck.judge.watching.operators import Call, is_dense, is_empty, is_wrapper, tensors_in
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.product_rules import PRODUCTS
from gemmcheck.pytorch.schemas import holds

_aten = torch.ops.aten  # since F.linear may be what was replaced
_STOCK_FORWARD = torch.nn.Linear.forward
_USUAL = ("weight", "bias", "parametrizations", "_parameters", "_buffers", "_modules")
_ADVICE = "say what it computes with `references=`"


class Visit:
    """The call of a module that only lends its name to the products in it."""

    def __init__(self, module: Any, name: str, examiner: Examiner) -> None:
        self.module, self.name, self._examiner = module, name, examiner

    def begin(self, args: Any, kwargs: Any) -> None:
        """Before the module runs."""

    def follow(self, operator: Any, inputs: list[Tensor], result: Any) -> None:
        """After each operator, here or in a module inside this one."""

    def take(self, call: Call) -> None:
        """After each product that this module itself dispatches."""
        self._examiner.examine(self.name, call)

    def end(self, args: Any, kwargs: Any, output: Any) -> None:
        """After the module has run. The output is None if it raised."""


class ReferenceVisit(Visit):
    """The call of a module whose reference the user gave."""

    def __init__(self, module: Any, name: str, examiner: Examiner, reference: Callable[..., Any]) -> None:
        super().__init__(module, name, examiner)
        self._reference = reference

    def begin(self, args: Any, kwargs: Any) -> None:
        self._args, self._kwargs = copied((args, kwargs))

    def take(self, call: Call) -> None:
        self._examiner.list_problems(call)

    def end(self, args: Any, kwargs: Any, output: Any) -> None:
        if output is not None and not self._examiner.ignores(self.name, "forward"):
            result = self._examiner.judge(
                output,
                lambda: self._reference(self.module, *self._args, **self._kwargs),
                tensors_in(self._args, self._kwargs)[:1],
            )
            self._examiner.record(self.name, "forward", result)


class LinearVisit(Visit):
    def begin(self, args: Any, kwargs: Any) -> None:
        self.computed: dict[str, Tensor] = {}  # by parametrisations, which must not be run again
        self._held: list[Call] = []  # the weight's products, which are judged only if the output is not
        self._has_unwrapped = False  # whether a tensor subclass, such as a quantised weight, made a product
        self._given, *others = tensors_in(args, kwargs) or [None]
        self._input = copied(self._given)  # a kernel may overwrite it
        own = [*self.module.named_parameters(), *self.module.named_buffers(), *vars(self.module).items()]
        self._flow = Flow(tensors_in(others, [x for name, x in own if name.split(".")[0] not in _USUAL]))

    def follow(self, operator: Any, inputs: list[Tensor], result: Any) -> None:
        self._flow.start_at(self._term("weight"))
        self._flow.follow(operator, inputs, result)

    def take(self, call: Call) -> None:
        self._flow.start_at(self._term("weight"))
        if self._flow.has_weight(tensors_in(call.arguments)):
            self._examiner.list_problems(call)
            self._held.append(Call(call.operator, copied(call.arguments), copied(call.result)))
        else:
            self._has_unwrapped |= any(map(is_wrapper, tensors_in(self._term("weight"))))
            super().take(call)

    def end(self, args: Any, kwargs: Any, output: Any) -> None:
        examiner, flow = self._examiner, self._flow
        if is_empty(output) or examiner.ignores(self.name, "linear"):
            return
        given, *_ = tensors_in(args, kwargs) or [None]  # a later hook may have replaced it
        x = self._input if given is self._given else given
        gemm = _gemm(x, self._term("weight"), self._term("bias"), output)
        if gemm and not (flow.has_product(output) and flow.has_extras(output)):
            examiner.record(self.name, "linear", self._excused(self._compared(*gemm)))
        elif output is None or self._held or self._has_unwrapped:
            for call in self._held:
                examiner.examine(self.name, call, is_listed=True)
            if output is not None:
                examiner.note("not plain linear layers, so only their products were checked", self.name)
        else:
            why = "its product was not dispatched, and its tensors are not those of a plain linear layer"
            examiner.record(self.name, "linear", unchecked(f"{why}; {_ADVICE}"))

    def _term(self, name: str) -> Tensor | None:
        module = self.module
        if parametrize.is_parametrized(module, name):
            return self.computed.get(name, parametrize._cache.get((id(module), name)))
        return {**vars(module), **module._buffers, **module._parameters}.get(name)

    def _compared(self, x: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor) -> Result:
        """Where dtypes differ, as under autocast, the layer may have worked in any one of them."""
        is_fused = any("add" in call.name for call in self._held)
        results: list[Result] = []
        for dtype in dict.fromkeys(side.dtype for side in tensors_in(output, x, weight, bias)):
            # Widening is left to the reference, so that the stored types still choose the matrix unit.
            sides = [
                side if side is None or holds(dtype, side.dtype) else side.to(dtype)
                for side in (x.reshape(-1, x.shape[-1]), weight.T, bias)
            ]
            if not results and not any(call.name in PRODUCTS for call in self._held):
                self._examiner.list_problems(_as_dispatched(sides, output))
            reference = partial(_linear, sides, dtype, is_fused, output.shape)
            results.append(self._examiner.judge(output, reference, sides[:2]))
            if results[-1]:
                return results[-1]
        return min(results, key=lambda result: result.metrics.get("mismatches", math.inf))

    def _excused(self, result: Result) -> Result:
        """A difference is no accusation if the layer may mean it."""
        settings = [name for name, value in vars(self.module).items() if isinstance(value, float)]
        is_stock = getattr(self.module.forward, "__func__", None) is _STOCK_FORWARD
        if torch.nn.modules.module._global_forward_hooks:
            sign = "has a global forward hook"
        else:
            sign = self._flow.sign or (f"has the setting {settings[0]}" if settings and not is_stock else "")
        if result.worst and not (sign or is_stock):
            self._examiner.note(f"if its own forward is meant to differ, {_ADVICE}", self.name)
        if not (sign and result.worst):
            return result
        sentence = (
            f"the output is not x @ weight.T + bias, but the layer {sign}, so it may mean that; {_ADVICE}"
        )
        return keeping(excused(result, sentence), replace(result.case, excuse=sentence))


def copied(values: Any) -> Any:
    """With a copy in place of each tensor that can be read."""
    return tree_map_only(torch.Tensor, lambda x: x.clone() if is_dense(x) else x, values)


def _gemm(x: Any, weight: Any, bias: Any, output: Any) -> tuple[Tensor, Tensor, Tensor | None, Tensor] | None:
    """The same, with a nested tensor's rows joined; None unless they can be those of a linear layer."""
    if not all(isinstance(side, torch.Tensor) for side in (x, weight, output)):
        return None
    x, output = (torch.cat(side.unbind()) if side.is_nested else side for side in (x, output))
    sides = tensors_in(x, weight, bias, output)
    if not all(is_dense(side) and side.is_floating_point() and side.element_size() > 1 for side in sides):
        return None
    fits = weight.dim() == 2 and x.shape[-1:] == weight.shape[1:] and weight.numel()
    fits = fits and output.shape == (*x.shape[:-1], len(weight))
    return (x, weight, bias, output) if fits and (bias is None or bias.shape == weight.shape[:1]) else None


def _linear(sides: list[Any], dtype: Any, is_fused: bool, shape: Any) -> Tensor:
    """A bias that is not known to be fused may be added after rounding, as F.linear's often is."""
    x, y, *bias = (side.to(dtype) for side in tensors_in(sides))
    if bias:
        return (_aten.addmm(*bias, x, y) if is_fused else _aten.mm(x, y) + bias[0]).view(shape)
    return _aten.mm(x, y).view(shape)


def _as_dispatched(sides: list[Any], output: Tensor) -> Call:
    """The call that PyTorch would have made in place of a kernel that it never saw."""
    x, y, bias = sides
    d = output.reshape(len(x), -1).contiguous()
    if bias is None:
        return Call(_aten.mm.default, {"self": x, "mat2": y}, d)
    return Call(_aten.addmm.default, {"self": bias, "mat1": x, "mat2": y}, d)
