"""The reference product, and the sizes of its sums that the limits are made from.

With d the most roundings that a term goes through, an inexact sum errs by at most d · 2^−53 · Σ|a·b|. float64
operands, and block-scaled ones that may lie beyond 2^±240, are first scaled by powers of two. Their leading s
= (53 − bits of k) / 2 bits then multiply exactly, which costs four products, and the bound is d · 2^−53 · k ·
2^−s · (the row's largest) · (the column's largest). A row or column with an infinity or NaN makes all of its
sums so, as in IEEE arithmetic. Zero is always +0, and NaN has one bit pattern.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gemmcheck.exact.blocks import k_steps, tiles
from gemmcheck.exact.doubles import Rescaled, balanced
from gemmcheck.exact.engines.float64 import Float64
from gemmcheck.exact.product import CertifiedSums, Progress, certified_sums
from gemmcheck.exact.rows import nominal_squares
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.operation.graph import Index
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.places import NotOnDevice, array_of, beside, is_on_device, place_of, workplace

_ROUNDOFF = 2.0**-53
_SAFE_OCTAVES = 240
# Rows' 4-norms overstate the spread by about the fourth root of the product of their kurtoses.
LARGEST_OVERSTATEMENT = 3.0


@dataclass(frozen=True)
class Outer:
    """A figure for each element of [batch, m, n], held as two factors that broadcast to it."""

    left: Floats
    right: Floats

    @classmethod
    def of_rows(cls, a: Floats, b: Floats) -> "Outer":
        return cls(a[:, :, None], b[:, None, :])

    @cached_property
    def _broadcast(self) -> tuple[Floats, ...]:
        return np.broadcast_arrays(self.left, self.right)

    def __getitem__(self, index: Index) -> Floats:
        left, right = self._broadcast
        if workplace() is not None and all(isinstance(axis, slice) for axis in index):
            return array_of(beside(workplace(), left[index]) * right[index])
        with np.errstate(all="ignore"):
            return array_of(left[index] * right[index])


@dataclass(frozen=True)
class Reference:
    """Σ a·b for each element of [batch, m, n], before the epilogue."""

    sums: Floats
    peak: Floats  # the largest running sum seen along k
    spread: Outer  # at least √Σ(a·b)²
    grid: Outer  # every product is a multiple of it; 0 where that is not known
    largest: Outer  # at least the largest product
    error: Outer  # bounds the error of `sums`, beyond its final rounding to float64
    exact: bool  # whether `sums` has no error at all
    engine: str = Float64.name  # what made `sums`; several are joined by +

    def tensors(self) -> dict[str, Array]:
        """Every field as named arrays, which `from_tensors` reads."""
        tensors: dict[str, Array] = {"sums": self.sums, "peak": self.peak}
        tensors["exact"] = np.asarray(self.exact, np.int8)
        tensors["engine"] = np.frombuffer(self.engine.encode(), np.int8)
        for name, outer in vars(self).items():
            if isinstance(outer, Outer):
                tensors |= {f"{name}.left": outer.left, f"{name}.right": outer.right}
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Array]) -> "Reference":
        names = [name.removesuffix(".left") for name in tensors if name.endswith(".left")]
        outers: dict[str, Any] = {
            name: Outer(tensors[f"{name}.left"], tensors[f"{name}.right"]) for name in names
        }
        engine = tensors["engine"].tobytes().decode()
        return cls(tensors["sums"], tensors["peak"], exact=bool(tensors["exact"]), engine=engine, **outers)


def _unwatched(share: float) -> None:
    pass


def reference_of(a: Operand, b: Operand, progress: Progress | None = None) -> Reference:
    """The certified sums, exact wherever they fit 53 bits. `progress` is told the share that is done."""
    progress = progress or _unwatched
    with np.errstate(all="ignore"):
        reference = (_double_reference if _has_doubles(a, b) else _reference)(a, b, progress)
    progress(1.0)
    return reference


def sums_of(a: Operand, b: Operand) -> Floats:
    """A reference's sums, without what only the limits need."""
    if _has_doubles(a, b):
        return reference_of(a, b).sums
    with np.errstate(all="ignore"):
        return certified_sums(a, b, False, _unwatched).sums


def _has_doubles(a: Operand, b: Operand) -> bool:
    """Whether a value may be so large or so small that float64 cannot hold its fourth power."""
    for side in a, b:
        if side.format.name == "f64":
            return True
        spare = _SAFE_OCTAVES - _octaves(side.format)
        may_exceed = side.scaling and _octaves(FORMATS[side.scaling[0]]) > spare
        if may_exceed and np.any(np.abs(np.frexp(array_of(side.scale_values()))[1]) > spare):
            return True
    return False


def _octaves(format: Format) -> float:
    """The most powers of two by which a value differs from 1."""
    return max(math.log2(format.largest), -math.log2(format.smallest))


def _reference(a: Operand, b: Operand, progress: Progress) -> Reference:
    product, k = certified_sums(a, b, True, progress), a.values.shape[2]
    a_rows, b_rows = product.a_rows, product.b_rows
    assert product.peak is not None
    spread = Outer.of_rows(a_rows.norm4, b_rows.norm4)
    if a_rows.kurtosis(k) * b_rows.kurtosis(k) > LARGEST_OVERSTATEMENT**4:
        spread = Outer(_exact_spread(a, b), np.ones((1, 1, 1)))
    zero = Outer.of_rows(np.zeros(a_rows.finite.shape), np.zeros(b_rows.finite.shape))
    if product.exact:
        grid, error = Outer.of_rows(a_rows.grid, b_rows.grid), zero
    else:  # Σ|a·b| is at most √k times the spread
        grid, error = zero, Outer(spread.left, spread.right * (_relative_error(product) * math.sqrt(k)))
    return Reference(
        sums=product.sums,
        peak=product.peak,
        spread=spread,
        grid=grid,
        largest=Outer.of_rows(a_rows.largest, b_rows.largest),
        error=error,
        exact=product.exact,
        engine="+".join(sorted(product.engines)) or Float64.name,
    )


def _relative_error(product: CertifiedSums) -> float:
    """The bound on a sum's rounding error, relative to Σ|a·b|."""
    return product.depth * _ROUNDOFF / (1 - product.depth * _ROUNDOFF)


def _exact_spread(a: Operand, b: Operand) -> Floats:
    squares = np.zeros((*a.values.shape[:2], b.values.shape[1]), like=place_of(a.values))
    for batches, rows, columns in tiles(a, b):
        for steps in k_steps(a, b):
            x = nominal_squares(a.part(batches, rows, steps))
            y = nominal_squares(b.part(batches, columns, steps))
            squares[batches, rows, columns] += x @ y.swapaxes(1, 2)
    return np.sqrt(squares, out=squares)


def _double_reference(a: Operand, b: Operand, progress: Progress) -> Reference:
    if is_on_device(a.values):
        raise NotOnDevice("values of this range are rescaled on the host")
    x, y = balanced(a, b)
    plain = _reference(x, y, lambda share: progress(share / 4))
    sums, error = (plain.sums, 0.0) if plain.exact else _refined(plain.sums, x, y, progress)
    exponents = x.exponents + y.exponents.swapaxes(1, 2)
    restored_sums = np.ldexp(sums, exponents)

    def restored(outer: Outer) -> Outer:
        return Outer(np.ldexp(outer.left, x.exponents), np.ldexp(outer.right, y.exponents.swapaxes(1, 2)))

    return replace(
        plain,
        sums=restored_sums,
        peak=np.ldexp(plain.peak, exponents),
        spread=restored(plain.spread),
        grid=restored(plain.grid),
        largest=restored(plain.largest),
        error=restored(Outer(np.array(error), np.array(1.0))),
        # The last step may underflow or overflow.
        exact=plain.exact and np.array_equal(np.ldexp(restored_sums, -exponents), sums, equal_nan=True),
    )


def _refined(sums: Floats, x: Rescaled, y: Rescaled, progress: Progress) -> tuple[Floats, float]:
    """Better than float64, with its error bound: the leading bits multiply exactly, and the rest is small."""
    k = x.values.shape[2]
    bits = (53 - k.bit_length()) // 2
    x_leading, y_leading = (replace(side, share="leading", bits=bits) for side in (x, y))
    x_rest, y_rest = (replace(side, share="rest", bits=bits) for side in (x, y))
    total = np.zeros(sums.shape)
    for done, pair in enumerate([(x_leading, y_rest), (x_rest, y), (x_leading, y_leading)], 1):
        product = certified_sums(*pair, False, lambda share, done=done: progress((done + share) / 4))  # type: ignore[misc]
        total += product.sums
    # The rest is 2k terms, each at most 2^-(bits + 1).
    return np.where(np.isfinite(sums), total, sums), _relative_error(product) * k * 2.0**-bits
