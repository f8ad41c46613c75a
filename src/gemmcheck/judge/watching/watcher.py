"""The hooks and the dispatch mode through which a watch sees a model run."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey, _DisableAutocast, _DisableFuncTorch
from torch.nn.utils.parametrize import ParametrizationList
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from gemmcheck.errors import InputError
from gemmcheck.judge.watching.examiner import Examiner, unchecked
from gemmcheck.judge.watching.layers import LinearVisit, ReferenceVisit, Visit, copied
from gemmcheck.judge.watching.operators import COMPOUND, Call, is_product, is_wrapper, tensors_in
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.schemas import arguments_by_name, backends_of, name_of

_COMPILED = "_orig_mod"  # where torch.compile's wrapper keeps a module
# PyTorch turns these off inside a mode, but an operator that is made of others relies on them.
_OF_VIEWS = (DispatchKey.Conjugate, DispatchKey.Negative)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.visits: list[Visit] = []  # the modules that are running, the innermost last
        self.is_busy = False  # with a check, whose own calls of modules are not the model's


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Unlike the tracer's mode, it runs each operator with the very kernel that PyTorch would have used."""

    supports_higher_order_operators = True

    def __init__(self, model: Any, examiner: Examiner, references: Mapping[type, Callable[..., Any]]) -> None:
        super().__init__()
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"watch takes a torch.nn.Module, not {type(model).__name__}")
        if not all(isinstance(kind, type) and callable(x) for kind, x in references.items()):
            raise InputError("references must map a class of module to a function of a module and its inputs")
        self._model, self._examiner, self._references = model, examiner, references
        self._thread, self._is_attached, self._products = _Thread(), False, 0
        self._forward_names: dict[int, str] = {}  # by the number of a product's node in autograd's graph

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for path, module in self._model.named_modules():
                name = ".".join(part for part in path.split(".") if part != _COMPILED)
                if _COMPILED in module._modules or module._compiled_call_impl:
                    remark = "run without torch.compile, so the kernels that it generates were not checked"
                    self._examiner.note(remark, name)
                if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    self._hook(module, name, stack)
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(self)
            self._is_attached = True
            stack.callback(setattr, self, "_is_attached", False)  # a copy of the model keeps the hooks
            yield

    def _hook(self, module: Any, name: str, stack: ExitStack) -> None:
        """Inside the user's own hooks: after those that change the input, before those for the output."""

        def before(module: Any, args: Any, kwargs: Any) -> None:
            if self._is_attached and not self._thread.is_busy:
                with self._checking():
                    visit = self._visit(module, name)
                    visit.begin(args, kwargs)
                    self._thread.visits.append(visit)

        def after(module: Any, args: Any, *rest: Any) -> None:
            visits = self._thread.visits
            if visits and visits[-1].module is module and not self._thread.is_busy:
                visit = visits.pop()
                if isinstance(module, ParametrizationList) and visits and isinstance(visits[-1], LinearVisit):
                    visits[-1].computed[name.rpartition(".")[2]] = rest[-1]
                with self._checking():
                    visit.end(args, rest[:-1], rest[-1])

        stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        stack.enter_context(
            module.register_forward_hook(after, prepend=True, with_kwargs=True, always_call=True)
        )

    def _visit(self, module: Any, name: str) -> Visit:
        for kind in type(module).__mro__:
            if kind in self._references:
                return ReferenceVisit(module, name, self._examiner, self._references[kind])
        return (LinearVisit if isinstance(module, torch.nn.Linear) else Visit)(module, name, self._examiner)

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """Sets aside all that would see a check's own operators, or change them."""
        self._thread.is_busy = True
        try:
            with _disable_current_modes(), torch.no_grad(), _DisableAutocast(), _DisableFuncTorch():
                yield
        finally:
            self._thread.is_busy = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with ExitStack() as stack:
            for key in _OF_VIEWS:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            return self._dispatch(operator, args, kwargs or {})

    def _dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = name_of(operator)
        if isinstance(operator, torch._ops.HigherOrderOperator):
            self._examiner.record(
                self._place(), name, unchecked(f"the operators inside {name} cannot be seen")
            )
            return operator(*args, **kwargs)
        inputs = tensors_in(args, kwargs)
        if any(map(is_wrapper, inputs)):
            return NotImplemented  # the operators that the subclass makes of it come back here
        if _is_composite(operator, inputs):  # under inference mode, linear and its like arrive whole
            with self, torch._C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False):
                return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if is_product(name) or name in COMPOUND:
            result = self._multiply(operator, name, args, kwargs, inputs)
        else:
            result = operator(*args, **kwargs)
        for visit in reversed(self._thread.visits):
            if isinstance(visit.module, ParametrizationList):  # it makes the weight, and is not the layer
                break
            visit.follow(operator, inputs, result)
        return result

    def _multiply(self, operator: Any, name: str, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        written = {x.name for x in operator._schema.arguments if x.is_out}  # attention's `out` is an input
        arguments = {
            key: x for key, x in arguments_by_name(operator, args, kwargs).items() if key not in written
        }
        if operator._schema.is_mutable:
            arguments = copied(arguments)
        place, visits, before = self._place(), self._thread.visits, self._products
        if name in COMPOUND or any(x.is_nested for x in inputs):
            with self:
                result = operator.redispatch(backends_of(inputs), *args, **kwargs)
        else:
            result = operator(*args, **kwargs)
        if self._products == before:  # else those inside it stand for it
            self._products += 1
            self._forward_names.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
            with self._checking():
                visit = visits[-1] if visits else Visit(None, place, self._examiner)
                visit.take(Call(operator, arguments, result))
        return result

    def _place(self) -> str:
        """The name of the module that is running, or whose gradients are being computed."""
        if self._thread.visits:
            return self._thread.visits[-1].name
        if (node := torch._C._current_autograd_node()) is None:
            return ""
        return f"{self._forward_names.get(node._sequence_nr(), '')}.backward".lstrip(".")


def _is_composite(operator: Any, inputs: list[Tensor]) -> bool:
    """Whether PyTorch has no kernel for these inputs, but only a definition in other operators."""
    name, has_kernel = operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    if not (torch._C._dispatch_has_kernel(name) and has_kernel(name, DispatchKey.CompositeImplicitAutograd)):
        return False
    backend = backends_of(inputs).highestPriorityTypeId()
    return not (any(x.is_nested for x in inputs) or has_kernel(name, backend))
