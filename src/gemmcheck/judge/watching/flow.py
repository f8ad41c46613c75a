"""Following a linear layer's weight through one call, to see what the layer does with it."""

import re
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gemmcheck.judge.watching.operators import is_dense, is_product, tensors_in
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.schemas import name_of

# The elementwise operators of which a GEMM, right or wrong, can be made.
_PLAIN = re.compile(r"add|addc(mul|div)|r?sub|mul|div|neg|abs|where|masked_fill|clone|nan_to_num|lerp")
_DELIBERATE = re.compile(r"softmax|glu|(layer|group|batch|rms)_norm|hard|quantize|dropout|bernoulli|c10d")


class Flow:
    """Tensors are told apart by their storage, so views need no following."""

    def __init__(self, others: list[Tensor]) -> None:
        """`others` are the tensors, besides its input, weight and bias, that the layer has or is given."""
        self.sign = ""  # the first sign that it means to compute more than a linear layer does
        self._from_extras = dict.fromkeys(_storages(others), "uses other tensors")
        self._from_weight: set[Any] = set()
        self._from_product: set[Any] = set()  # of the weight

    def start_at(self, weight: Tensor | None) -> None:
        for storage in _storages(tensors_in(weight)):
            self._from_weight.add(storage)
            self._from_extras.pop(storage, None)

    def has_weight(self, inputs: list[Tensor]) -> bool:
        """Whether any of them is the weight, or is made from it without a product."""
        return bool(_storages(inputs) & self._from_weight)

    def has_product(self, output: Any) -> bool:
        """Whether PyTorch was seen to make the output from a product of the weight."""
        return bool(_storages(tensors_in(output)) & self._from_product)

    def has_extras(self, output: Any) -> bool:
        """Whether another tensor, an activation or its like went into the output."""
        return bool(_storages(tensors_in(output)) & self._from_extras.keys())

    def follow(self, operator: Any, inputs: list[Tensor], result: Any) -> None:
        name, outputs = name_of(operator), tensors_in(result)
        read, written = _storages(inputs), _storages(outputs)
        signs = [self._from_extras[storage] for storage in read & self._from_extras.keys()]
        signs += [f"applies {name}" for x in outputs if _is_deliberate(operator, name, x)]
        if signs:
            self.sign = self.sign or signs[0]
            self._from_extras |= dict.fromkeys(written, signs[0])
        if operator.namespace != "aten" and not _DELIBERATE.search(name):
            return  # a custom operator may do anything
        if read & self._from_product or (read & self._from_weight and is_product(name)):
            self._from_product |= written
        elif read & self._from_weight:
            self._from_weight |= written


def _is_deliberate(operator: Any, name: str, output: Tensor) -> bool:
    """Whether it is an activation, a quantisation or their like."""
    if _DELIBERATE.search(name):
        return True
    if name == "_to_copy":
        return bool(output.element_size() == 1 and output.dtype != torch.bool)
    is_elementwise = torch.Tag.pointwise in getattr(operator, "tags", ())
    return is_elementwise and output.is_floating_point() and not _PLAIN.fullmatch(name)


def _storages(tensors: list[Tensor]) -> set[Any]:
    return {StorageWeakRef(x.untyped_storage()) for x in tensors if is_dense(x)}
