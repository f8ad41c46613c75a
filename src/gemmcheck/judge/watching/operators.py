"""Which of PyTorch's operators multiply matrices, and what each call of one should give."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gemmcheck.errors import InputError
from gemmcheck.pytorch.fused_attention import AROUND_ATTENTION, FUSED_ATTENTION
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.product_rules import PRODUCTS
from gemmcheck.pytorch.schemas import functional_form, name_of

# Any library can add an operator, so one with no rule is known by a word in its name.
_MULTIPLYING = re.compile(
    r"(?<![a-z])(q?linear|trilinear|q?conv(olution)?|(add|badd|hsp|sp|s)?b?mm|int\dmm|[a-z]*gem[mv]|matmul"
    r"|attention|attn|moe|rnn|lstm|gru|cdist|euclidean)(?![a-z])"
)
_PREPARING = re.compile(
    r"prepack|unpack(?!ed)|reorder|flatten|(?<![a-z\d])pack_|_search|upsample|_thnn_fused|all_?reduce"
)
# Their products are dispatched from inside them.
COMPOUND = AROUND_ATTENTION.union(
    ("_native_multi_head_attention", "_transformer_encoder_layer_fwd", "_trilinear", "_euclidean_dist")
)


def is_product(name: str) -> bool:
    """Whether an operator multiplies matrices, be it one that can be judged or not."""
    return name in PRODUCTS or bool(_MULTIPLYING.search(name.lower()) and not _PREPARING.search(name))


def tensors_in(*values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def is_empty(output: Any) -> bool:
    tensors = tensors_in(output)
    return bool(tensors) and not any(x.is_nested or x.numel() for x in tensors)


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements are simply in its storage."""
    return (
        tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized or is_wrapper(tensor))
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that turns operators into others, as quantised and sharded ones do."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


@dataclass(frozen=True)
class Call:
    """One dispatched product."""

    operator: Any
    arguments: dict[str, Any]  # by name, as they were before it ran
    result: Any

    @property
    def name(self) -> str:
        return name_of(self.operator)

    @property
    def is_attention(self) -> bool:
        return self.name in FUSED_ATTENTION

    @property
    def output(self) -> Any:
        return self._judged(self.result)

    def _judged(self, result: Any) -> Any:
        """Without what attention keeps for its backward pass."""
        return result[0] if self.is_attention and not self.name.endswith("backward") else result

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that it multiplies, and then any others but an addend."""
        return tensors_in(self.arguments)[int("add" in self.name) :]

    def reference(self) -> Callable[[], Tensor]:
        """A function to trace. Raises InputError if there is none."""
        if self.name not in PRODUCTS and not self.is_attention:
            raise InputError(f"gemmcheck has no rule for {self.name}")
        if not all(map(is_dense, tensors_in(self.arguments))):
            raise InputError("only dense tensors that hold their own values can be read")
        is_whole = not all(x.is_floating_point() or x.is_complex() for x in tensors_in(self.output))
        if is_whole and self.name != "_int_mm":
            raise InputError(f"PyTorch's {self.name} of integers may wrap around")
        form = functional_form(self.operator, self.name)
        keywords = {
            x.name: self.arguments[x.name]
            for x in form._schema.arguments
            if x.kwarg_only and x.name in self.arguments
        }
        others = [x for name, x in self.arguments.items() if name not in keywords]
        return lambda: self._judged(form(*others, **keywords))
