"""A GEMM with its data, in one form: real, with a single batch axis."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gemmcheck.formats.catalog import Array, Format
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.graph import Constant, Node, Product
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.places import place_of


@dataclass(frozen=True)
class Operation:
    """A complex product is held as a real one with twice the k and twice the columns."""

    product: Product
    outputs: Mapping[str, Node]
    output_shape: tuple[int, ...]  # as the user sees an output
    is_complex: bool = False
    ignored_c: Constant | None = None  # a C that beta = 0 leaves out, for the diagnosis
    c_strides: tuple[int, ...] | None = None  # in elements, of the user's C if it has the output's shape
    # If the user's output is rearranged: for each of its elements, the flat place in an `output_shape`.
    layout: Array | None = None
    # If one operand is quantised: the operation with it times its scales, by each way to round to a format.
    dequantised: Callable[[Format], Iterable[tuple[str, "Operation"]]] | None = None
    # If it has scales that don't vary along k: the operation with these of `a` and `b` times theirs, in f32.
    prescaled: Callable[[Sequence[str]], "Operation"] | None = None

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

    def from_user(self, d: Array) -> Array:
        """A rearranged output in `output_shape`."""
        if self.layout is None:
            return d
        ordered = np.empty(d.size, d.dtype, like=place_of(d))
        ordered[self.layout] = d
        return ordered.reshape(self.output_shape)

    def indices_of(self, points: tuple[Array, ...]) -> list[tuple[int, ...]]:
        """The user's indices of some elements of [batch, m, n]."""
        flat = np.ravel_multi_index(points, self.shape) // (2 if self.is_complex else 1)
        if self.layout is None:
            return list(map(tuple, np.transpose(np.unravel_index(flat, self.output_shape)).tolist()))
        places = (np.flatnonzero(self.layout == place)[0] for place in flat)
        return [tuple(map(int, np.unravel_index(place, self.layout.shape))) for place in places]

    def flatten(self, d: Array) -> Array:
        """An output as the user sees it, as [batch, m, n]."""
        return (real_parts(d) if self.is_complex else d).reshape(self.shape)


def real_parts(array: Array) -> Array:
    """A complex array with each element's two parts side by side on the last axis."""
    return np.ascontiguousarray(array).view(array.real.dtype)


def as_matrices(output: Array) -> Array:
    """Any output as real [batch, rows, columns]."""
    parts = np.atleast_2d(real_parts(output) if np.iscomplexobj(output) else output)
    return parts.reshape(math.prod(parts.shape[:-2]), *parts.shape[-2:])
