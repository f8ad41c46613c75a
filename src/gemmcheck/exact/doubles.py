"""Exact rescalings that bring float64 operands, of any range, to magnitudes below 1."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gemmcheck.exact.blocks import k_steps, pieces
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.operation.operand import Operand

# Smaller values are raised to this. It is far inside the error bound and, unlike zero, seen as inexact.
_LEAST_EXPONENT = -500
_NO_EXPONENT = -(2**14)


@dataclass(frozen=True, kw_only=True)
class Rescaled(Operand):
    """An operand times 2^(shift − exponent), worked out a part at a time by `dense`."""

    shifts: Array  # [batch, 1, k]
    exponents: Array  # [batch, rows, 1]
    share: Literal["all", "leading", "rest"] = "all"
    bits: int = 0  # after the binary point, in the leading share

    def part(self, batches: slice, rows: slice, steps: slice) -> Operand:
        whole = replace(self, shifts=self.shifts[batches, :, steps], exponents=self.exponents[batches, rows])
        return Operand.part(whole, batches, rows, steps)

    def dense(self, out: Floats | None = None) -> Floats:
        fractions, exponents = np.frexp(super().dense(out))
        values: Floats = np.ldexp(
            fractions, np.maximum(exponents + self.shifts - self.exponents, _LEAST_EXPONENT)
        )
        if (irrelevant := self.shifts < _NO_EXPONENT // 4).any():
            # These meet only zeros, infinities and NaNs, so nothing but their signs matters.
            values = np.where(irrelevant & np.isfinite(values), np.sign(values) / 2, values)
        if self.share == "all":
            return values
        leading: Floats = np.rint(values * 2.0**self.bits) * 2.0**-self.bits
        return leading if self.share == "leading" else values - leading


def balanced(a: Operand, b: Operand) -> tuple[Rescaled, Rescaled]:
    """A and B below 1, with each a·b as it was but for the exponents of its row and its column."""
    steps = k_steps(a, b)
    shifts = np.zeros((len(a.values), 1, a.values.shape[2]), np.int16)
    for step in steps:
        a_top, b_top = (_top_by_step(side, step) for side in (a, b))
        # Where one side is all zeros, the other is shifted too far down to set its rows' exponents.
        shifts[:, :, step] = (b_top - a_top) // 2
    return _below_one(a, shifts, steps), _below_one(b, -shifts, steps)


def _top_by_step(operand: Operand, step: slice) -> Array:
    batch, rows, _ = operand.values.shape
    top = np.full((batch, 1, step.stop - step.start), _NO_EXPONENT)
    for piece in pieces((batch, rows, top.shape[2])):
        np.maximum(top, _exponents(operand, piece, step).max(axis=1, keepdims=True), out=top)
    return top


def _below_one(operand: Operand, shifts: Array, steps: list[slice]) -> Rescaled:
    batch, rows, _ = operand.values.shape
    top = np.full((batch, rows, 1), _NO_EXPONENT // 4, np.int32)
    for step in steps:
        for piece in pieces((batch, rows, step.stop - step.start)):
            exponents = _exponents(operand, piece, step) + shifts[:, :, step]
            np.maximum(top[:, piece], exponents.max(axis=2, keepdims=True), out=top[:, piece])
    top[top == _NO_EXPONENT // 4] = 0
    return Rescaled(operand.values, operand.scales, operand.block, shifts=shifts, exponents=top)


def _exponents(operand: Operand, rows: slice, step: slice) -> Array:
    values = operand.part(slice(None), rows, step).dense()
    return np.where(np.isfinite(values) & (values != 0), np.frexp(values)[1], _NO_EXPONENT)
