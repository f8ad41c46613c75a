"""A function on given inputs, with kernels that compute it and faults that don't."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gemmcheck.formats.catalog import FORMATS, Format

TYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}


@dataclass(frozen=True)
class Fault:
    name: str
    kinds: str  # the causes that count as right
    spoil: Callable[["Case", Tensor], Tensor]  # is given a correct output


@dataclass(frozen=True)
class Case:
    function: Callable[..., Tensor]  # takes the type to compute in, then the arguments
    arguments: dict[str, Any]
    dtype: torch.dtype
    fused: dict[str, Callable[[], Tensor]]  # kernels that round only their products' operands and the output
    stepwise: dict[str, Callable[[], Tensor]]  # kernels that also store other values in `dtype`
    faults: list[Fault]
    input_bits: int = 16

    def computed(self, t: torch.dtype, **changes: Any) -> Tensor:
        return self.function(t, **self.arguments | changes).to(self.dtype)

    @cached_property
    def exact(self) -> Tensor:
        return self.function(torch.float64, **self.arguments)

    @property
    def output(self) -> Format:
        return FORMATS[TYPE_NAMES[self.dtype]]


def changed(name: str, kinds: str, **changes: Any) -> Fault:
    """The fault of a kernel that computes the function in float32, but with other arguments."""
    return Fault(name, kinds, lambda case, _: case.computed(torch.float32, **changes))
