"""A GEMM with its data, in one form: real, with a single batch axis."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.graph import Constant, Node, Product
from gemmcheck.operation.operand import Operand


@dataclass(frozen=True)
class Operation:
    """A complex product is held as a real one with twice the k and twice the columns."""

    product: Product
    outputs: Mapping[str, Node]
    output_shape: tuple[int, ...]  # as the user sees an output
    is_complex: bool = False
    ignored_c: Constant | None = None  # a C that beta = 0 leaves out, for the diagnosis

    @property
    def a(self) -> Operand:
        return self.product.a

    @property
    def b(self) -> Operand:
        return self.product.b

    @property
    def shape(self) -> tuple[int, int, int]:
        """[batch, m, n] of the real output."""
        return self.a.values.shape[0], self.a.values.shape[1], self.b.values.shape[1]

    @property
    def k(self) -> int:
        return int(self.a.values.shape[2])

    def epilogue(self, output: str = "d") -> Epilogue:
        return Epilogue(self.outputs[output])

    def flatten(self, d: Array) -> Array:
        """An output as the user sees it, as [batch, m, n]."""
        return (real_parts(d) if self.is_complex else d).reshape(self.shape)

    def unflatten(self, values: Floats) -> Array:
        """The inverse of `flatten`, for float64 values."""
        return (values.view(np.complex128) if self.is_complex else values).reshape(self.output_shape)


def real_parts(array: Array) -> Array:
    """A complex array with each element's two parts side by side on the last axis."""
    return np.ascontiguousarray(array).view(array.real.dtype)
