"""The reference product, and the sizes of its sums that the limits are made from."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmcheck.exact.blocks import Scratch, k_steps, tiles
from gemmcheck.exact.doubles import balanced, leading_bits
from gemmcheck.exact.rows import RowSizes, load, nominal_squares
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled
from gemmcheck.problems.epilogue import Index
from gemmcheck.problems.operand import Operand

_ROUNDOFF = 2.0**-53
# Rows' 4-norms overstate the spread by about the fourth root of the product of their kurtoses.
_LARGEST_OVERSTATEMENT = 3.0


@dataclass(frozen=True)
class Outer:
    """A figure for each element of [batch, m, n], held as two factors that broadcast to it."""

    left: Floats
    right: Floats

    @classmethod
    def of_rows(cls, a: Floats, b: Floats) -> "Outer":
        return cls(a[:, :, None], b[:, None, :])

    def __getitem__(self, index: Index) -> Floats:
        left, right = np.broadcast_arrays(self.left, self.right)
        with np.errstate(all="ignore"):
            return np.asarray(left[index] * right[index])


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
    engine: str = "float64"  # what made `sums`

    def tensors(self) -> dict[str, Array]:
        tensors = {"sums": self.sums, "peak": self.peak, "exact": np.asarray(self.exact, np.int8)}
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


def reference_of(a: Operand, b: Operand, progress: Callable[[float], None] | None = None) -> Reference:
    """Exact wherever the sums fit 53 bits, and so the same bits in any order."""
    with np.errstate(all="ignore"):
        made = _double_reference(a, b) if "f64" in (a.format.name, b.format.name) else _reference(a, b)
    if progress:
        progress(1.0)
    return made


def _reference(a: Operand, b: Operand) -> Reference:
    (batch, m, k), n = a.values.shape, b.values.shape[1]
    sums, peak = np.zeros((batch, m, n)), np.zeros((batch, m, n))
    a_rows, b_rows = RowSizes.empty(batch, m), RowSizes.empty(batch, n)
    left, right, partial = Scratch(), Scratch(), Scratch()
    for batches, rows, columns in tiles(a, b):
        tile = (batches, rows, columns)
        for steps in k_steps(a, b):
            x = load(
                a.part(batches, rows, steps), left, None if columns.start else a_rows.table[:, batches, rows]
            )
            y = load(
                b.part(batches, columns, steps),
                right,
                None if rows.start else b_rows.table[:, batches, columns],
            )
            _add(np.matmul(x, y.swapaxes(1, 2), out=partial.shaped(sums[tile].shape)), sums[tile], peak[tile])
    spread = Outer.of_rows(a_rows.norm4, b_rows.norm4)
    if a_rows.kurtosis(k) * b_rows.kurtosis(k) > _LARGEST_OVERSTATEMENT**4:
        spread = Outer(_exact_spread(a, b), np.ones((1, 1, 1)))
    exact = a_rows.span() * b_rows.span() < 2.0**53
    # Σ|a·b| is at most √k times the spread, and k additions each lose at most the roundoff of that.
    error = Outer(spread.left, spread.right * (k * _ROUNDOFF * math.sqrt(k)))
    return Reference(
        sums=sums,
        peak=peak,
        spread=spread,
        grid=Outer.of_rows(a_rows.grid, b_rows.grid),
        largest=Outer.of_rows(a_rows.largest, b_rows.largest),
        error=Outer.of_rows(np.zeros((batch, m)), np.zeros((batch, n))) if exact else error,
        exact=exact,
    )


@compiled
def _add(partial: Floats, sums: Floats, peak: Floats) -> None:
    for batch in range(sums.shape[0]):
        for row in range(sums.shape[1]):
            addends, totals, peaks = partial[batch, row], sums[batch, row], peak[batch, row]
            for column in range(len(totals)):
                totals[column] += addends[column]
                peaks[column] = max(peaks[column], abs(totals[column]))


def _exact_spread(a: Operand, b: Operand) -> Floats:
    squares = np.zeros((*a.values.shape[:2], b.values.shape[1]))
    for batches, rows, columns in tiles(a, b):
        for steps in k_steps(a, b):
            x, y = (
                nominal_squares(a.part(batches, rows, steps)),
                nominal_squares(b.part(batches, columns, steps)),
            )
            squares[batches, rows, columns] += x @ y.swapaxes(1, 2)
    return np.sqrt(squares, out=squares)


def _double_reference(a: Operand, b: Operand) -> Reference:
    """A float64 kernel needs a better reference than float64: leading bits multiply exactly, and the rest is small."""
    x, y, x_exponents, y_exponents = balanced(a.dense(), b.dense())
    plain = _reference(Operand(x), Operand(y))
    k = x.shape[2]
    sums, error = plain.sums, 0.0
    if not plain.exact:
        bits = (53 - k.bit_length()) // 2
        x_top, y_top = leading_bits(x, bits), leading_bits(y, bits).swapaxes(1, 2)
        rest = x_top @ (y.swapaxes(1, 2) - y_top) + (x - x_top) @ y.swapaxes(1, 2)
        sums = np.where(np.isfinite(sums), x_top @ y_top + rest, sums)
        error = (k + 1) * _ROUNDOFF * k * 2.0**-bits  # the rest is 2k terms, each at most 2^-(bits + 1)
    exponents = x_exponents[:, :, None] + y_exponents[:, None, :]
    scale = Outer.of_rows(np.ldexp(1.0, x_exponents), np.ldexp(1.0, y_exponents))

    def restored(outer: Outer) -> Outer:
        return Outer(outer.left * scale.left, outer.right * scale.right)

    return replace(
        plain,
        sums=np.ldexp(sums, exponents),
        peak=np.ldexp(plain.peak, exponents),
        spread=restored(plain.spread),
        grid=restored(plain.grid),
        largest=restored(plain.largest),
        error=Outer(scale.left * error, scale.right),
    )
