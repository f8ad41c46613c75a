"""Matrices as a kernel finds them in memory: in the problem's layout, with a sentinel all around D."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array, Format
from gemmcheck.formats.sentinels import filled_with_sentinel, holds_sentinel
from gemmcheck.operation.terms import TERMS
from gemmcheck.outputs.evidence import Overrun
from gemmcheck.problems.problem import Problem

_TILE = 256  # a guard band has room for this many more rows and columns, and keeps D aligned
_LONGEST_BAND = 1 << 22
_LONGEST_BUFFER = 1 << 35


@dataclass(frozen=True)
class Placement:
    """Where the elements of a matrix are in a flat buffer. Everything counts elements."""

    format: Format
    shape: tuple[int, ...]  # as in the product, with a batch axis unless there is one matrix
    strides: tuple[int, ...]
    band: int  # the length of each guard band

    @property
    def extent(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((length - 1) * stride for length, stride in steps) if all(self.shape) else 0

    def view(self, buffer: Array) -> Array:
        """The matrix, in the buffer's own memory."""
        strides = [stride * buffer.itemsize for stride in self.strides]
        return as_strided(_opaque(buffer)[self.band :], self.shape, strides).view(buffer.dtype)

    def blank(self) -> Array:
        """The buffer with the sentinel throughout. Its length is even, so that FP4 fills whole bytes."""
        if (length := self.extent + self.extent % 2 + 2 * self.band) > _LONGEST_BUFFER:
            raise InputError(
                f"its leading dimensions and strides span {length:,} elements; the limit is 2^35"
            )
        return filled_with_sentinel(length, self.format)

    def overrun(self, buffer: Array) -> Overrun:
        """What has been written outside the matrix, in a buffer that was blank."""
        changed = ~holds_sentinel(buffer) & self._outside
        before = np.flatnonzero(changed[: self.band])
        after = np.flatnonzero(changed[self.band + self.extent :])
        return Overrun(
            before=len(before),
            after=len(after),
            between=int(np.count_nonzero(changed)) - len(before) - len(after),
            reach_before=self.band - int(before[0]) if len(before) else 0,
            reach_after=int(after[-1]) + 1 if len(after) else 0,
        )

    def overlaps(self) -> bool:
        return bool(np.count_nonzero(~self._outside) < np.prod(self.shape))

    @cached_property
    def _outside(self) -> Array:
        outside = np.ones(len(self.blank()), bool)
        self.view(outside)[...] = False
        return outside


def placement_of(problem: Problem, name: str) -> Placement:
    """Where `a`, `b`, `c` or `d` lies in its buffer. Only D has guard bands."""
    storage, shape = problem.storage_of(name), problem.shape_of(name)
    strides: tuple[int, ...] = (storage.ld, 1) if storage.transposed else (1, storage.ld)
    if problem.batch != 1:
        shape, strides = (problem.batch, *shape), (storage.stride, *strides)
    band = min(_TILE * (storage.ld + _TILE), _LONGEST_BAND) if name == "d" else 0
    placement = Placement(problem.format_of(name), shape, strides, band)
    if name == "d" and problem.stride_d is not None and placement.overlaps():
        raise InputError(f"stride_d is {problem.stride_d}, so the batches of D overlap")
    return placement


def laid_out(problem: Problem, tensors: Mapping[str, Array]) -> dict[str, Array]:
    """The flat buffers of A, B and C. Gaps hold the sentinel, so that reading one spoils the output."""
    matrices = {}
    for name in sorted(tensors.keys() & {"a", "b", "c"}):
        placement, values = placement_of(problem, name), tensors[name]
        if values.shape != placement.shape or values.dtype != placement.format.dtype:
            wanted = f"{placement.format.dtype} {list(placement.shape)}"
            raise InputError(f"{name} is {values.dtype} {list(values.shape)}, but the problem's is {wanted}")
        buffer = placement.blank()
        _opaque(placement.view(buffer))[...] = _opaque(values)
        if getattr(problem, f"stride_{name}") is not None and not same_bits(placement.view(buffer), values):
            raise InputError(
                f"stride_{name} makes batches of {name.upper()} overlap that hold different values"
            )
        matrices[name] = buffer
    return matrices


def terms_of(problem: Problem, tensors: Mapping[str, Array]) -> dict[str, Any]:
    """The inputs other than A, B and C. Block scales run the same way in memory as their matrix."""
    terms: dict[str, Any] = {}
    for name in sorted(tensors.keys() - {"a", "b", "c"}):
        term = tensors[name]
        if TERMS[name].shape == "scales":
            by_rows = problem.storage_of(name[0]).transposed
            terms[name] = term.copy() if by_rows else term.swapaxes(-1, -2).copy().swapaxes(-1, -2)
        elif term.ndim == 0:
            terms[name] = float(term)
        else:
            terms[name] = term.astype(np.float32) if name == "alpha" else term.copy()
    return terms | problem.settings


def same_bits(x: Array, y: Array) -> bool:
    return bool(np.array_equal(_opaque(x), _opaque(y)))


def _opaque(array: Array) -> Array:
    """The same memory in a type that NumPy knows, whose copies and comparisons keep every bit."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")
