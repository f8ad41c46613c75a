"""How far an uncertain operand moves a product's sums. docs/explanation/derivation.md derives it.

g is found on nine sampled elements: the terms of equal values are added before they are squared, and g is the
most that this raises the root. Values count as equal on a grid of between r/8 and r/4. The worst case is
skipped where over 4(λg)² terms count in every sum, since it is then the larger.
"""

import math
from dataclasses import dataclass

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, compiled_sums
from gemmcheck.limits.replay import Points
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.loops import as_rows
from gemmcheck.resident.formulas import on_arrays, pick
from gemmcheck.resident.places import array_of, beside, is_on_device

_TIED = 4  # values that differ by less than their radius over this are taken to err alike
_MANY_TERMS = 4.0  # times λ², from which so many terms count in each sum that its worst case is no help
_TINY = 2.0**-1022
_UNSEEN = 2.0**-63  # a term of so few units has a square that float32 may flush


@dataclass(frozen=True)
class _Rows:
    """Sizes, [batch, rows, k], each row over its largest so that float32 holds their squares."""

    squares: Array
    unit: Floats  # that largest, [batch, rows]
    terms: Floats  # how many of a row's sizes count: (Σx)²/Σx²
    relative: Floats  # the norm of a row's radii over that of its centres

    @classmethod
    def of(cls, side: Bounds, with_centre: bool) -> "_Rows":
        """Those of the radii, or of the largest magnitudes within the bounds."""
        shape, centre = side.centre.shape, side.centre
        if is_on_device(centre):
            return cls._on_device(centre.astype(np.float64, copy=False), side.radius, with_centre)
        centre = as_rows(centre if centre.dtype == np.float64 else centre.astype(np.float32, "C"), shape)
        radius = as_rows(side.radius, (1, shape[2]) if side.is_exact else shape)
        squares, figures = np.empty(shape, np.float32), np.empty((3, *shape[:2]))
        _measure(centre, radius, with_centre, squares.reshape(-1, shape[2]), figures.reshape(3, -1))
        return cls(squares, *figures)

    @classmethod
    def _on_device(cls, centre: Floats, radius: Floats | float, with_centre: bool) -> "_Rows":
        sizes = np.abs(radius) + np.abs(centre) if with_centre else np.abs(beside(centre, radius))
        unit = np.broadcast_to(sizes, centre.shape).max(axis=2) + _TINY
        scale = (1 / unit)[..., None]
        sizes, centre = sizes * scale, centre * scale
        squares = np.broadcast_to(sizes * sizes, centre.shape)
        totals = (
            np.broadcast_to(sizes, centre.shape).sum(axis=2),
            squares.sum(axis=2),
            np.vecdot(centre, centre),
        )
        return cls(
            squares.astype(np.float32), unit, *on_arrays(_row_figures)(*totals, float(centre.shape[2]))
        )


def carried(a: Bounds, b: Bounds, of_a: bool, sums: Floats, factor: float, points: Points) -> Floats:
    """How far the radii of A, or else of B, move the sums of [batch, m, k] times [batch, n, k]."""
    x, y = _Rows.of(a, not of_a), _Rows.of(b, of_a)
    squares, (batch, row, column) = x.squares @ y.squares.mT, points
    # An error that all of a row's elements share, as a common factor's or a repeated value's does.
    relative = (x.relative, 0 * y.terms) if of_a else (0 * x.terms, y.relative)
    shared = (relative[0][batch, row] + relative[1][batch, column]) * np.abs(sums[points])
    noise = np.sqrt(squares[points]) * x.unit[batch, row] * y.unit[batch, column]
    sides = (a, (batch, row)), (b, (batch, column))
    (own, at), (other, across) = sides if of_a else sides[::-1]
    radii = np.broadcast_to(own.radius, own.centre.shape)[at]
    tied = _tied_noise(own.centre[at].astype(np.float64), radii, other.centre[across].astype(np.float64))
    with np.errstate(all="ignore"):
        factor *= np.fmax.reduce((tied - shared / factor) / noise, initial=1.0)
    terms = x.terms.min() * y.terms.min() / a.centre.shape[2]
    worst = squares[:0] if terms > _MANY_TERMS * factor**2 else np.sqrt(x.squares) @ np.sqrt(y.squares).mT
    factors = float(factor), _UNSEEN * a.centre.shape[2]
    if is_on_device(sums):
        lines = x.unit[:, :, None], y.unit[:, None], relative[0][:, :, None] + relative[1][:, None]
        return array_of(on_arrays(_moved)(squares, worst if len(worst) else math.inf, sums, *lines, *factors))
    moved = np.empty(sums.shape)
    _combine(squares, worst, np.ascontiguousarray(sums), x.unit, y.unit, *relative, *factors, moved)
    return moved


def carried_by_a(
    a: Bounds, b: Bounds, sums: Floats, factor: float, points: Points, of_totals: float | None
) -> Floats:
    """As `carried`. Errors that add up to almost nothing along a row hardly act on the mean of B's rows."""
    moved = carried(a, b, True, sums, factor, points)
    if of_totals is None:
        return moved
    values = b.centre.astype(np.float64)
    mean = values.mean(axis=2, keepdims=True)
    if 2 * np.square(mean).mean() < np.square(values).mean():  # there is little to gain
        return moved
    rest = sums - a.centre.sum(axis=2, keepdims=True) * mean.mT
    centred = carried(a, Bounds(values - mean, b.radius), True, rest, factor, points)
    return array_of(np.fmin(moved, centred + of_totals * np.abs(mean.mT)))


@compiled
def _measure(centres: Floats, radii: Floats, with_centre: bool, squares: Array, figures: Floats) -> None:
    """`radii` has one row if that stands for all."""
    sizes = np.empty(centres.shape[1])
    for row in range(len(centres)):
        centre, radius, top = centres[row], radii[min(row, len(radii) - 1)], np.int64(0)
        for i in range(len(sizes)):
            sizes[i] = abs(radius[i]) + (abs(centre[i]) if with_centre else 0.0)
            top = max(top, np.float64(sizes[i]).view(np.int64))  # bits order as sizes do, and vectorise
        unit = np.float64(np.int64(top).view(np.float64)) + _TINY
        total, of_sizes, of_centres = _squared(sizes, centre, 1 / unit, squares[row])
        figures[0, row] = unit
        figures[1, row], figures[2, row] = _row_figures(total, of_sizes, of_centres, float(len(sizes)))


@compiled
def _row_figures(total: float, of_sizes: float, of_centres: float, k: float) -> tuple[float, float]:
    """The `terms` and `relative` of a row."""
    return pick(of_sizes != 0, total * total / of_sizes, k), pick(
        of_sizes != 0, math.sqrt(of_sizes / of_centres), 0.0
    )


@compiled_sums
def _squared(sizes: Floats, centre: Floats, scale: float, squares: Array) -> tuple[float, float, float]:
    """Fills in the squares of the scaled sizes. Gives Σsize, Σsize² and Σcentre², all scaled."""
    total = of_sizes = of_centres = 0.0
    for i in range(len(sizes)):
        size, value = _times(sizes[i], scale), _times(centre[i], scale)
        squares[i] = size * size
        total += size
        of_sizes += size * size
        of_centres += value * value
    return total, of_sizes, of_centres


@compiled
def _times(value: float, scale: float) -> float:
    """A product that is not regrouped with others, which could overflow."""
    return value * scale


@compiled
def _moved(
    square: float,
    worst: float,
    total: float,
    a_unit: float,
    b_unit: float,
    relative: float,
    factor: float,
    unseen: float,
) -> float:
    """`worst` is infinite if it was not worked out. Whatever is NaN has no bound."""
    unit = a_unit * b_unit
    error = factor * math.sqrt(square) * unit + relative * abs(total)
    most = pick(worst == math.inf, math.inf, worst * unit)
    largest = (a_unit - _TINY) * (b_unit - _TINY)  # 0 for a row of zeros
    error = pick(error < most, error, most) + unseen * largest
    return pick(error == error, error, math.inf)


@compiled
def _combine(
    squares: Array,
    worst: Array,
    sums: Floats,
    a_unit: Floats,
    b_unit: Floats,
    a_relative: Floats,
    b_relative: Floats,
    factor: float,
    unseen: float,
    moved: Floats,
) -> None:
    """`worst` is empty if it was not worked out."""
    for batch in range(sums.shape[0]):
        for row in range(sums.shape[1]):
            for i in range(sums.shape[2]):
                at, relative = (batch, row, i), a_relative[batch, row] + b_relative[batch, i]
                most, x, y = worst[at] if len(worst) else math.inf, a_unit[batch, row], b_unit[batch, i]
                moved[at] = _moved(squares[at], most, sums[at], x, y, relative, factor, unseen)


def _tied_noise(values: Floats, radii: Floats, partners: Floats) -> Floats:
    """√Σ(r·b)² of each row, where the terms of equal values are added up before they are squared."""
    cell = np.ldexp(1.0, np.frexp(radii / _TIED)[1] - 1)
    noise = []
    for keys, terms in zip(np.rint(values / cell) * cell, radii * partners, strict=True):
        noise.append(np.linalg.norm(np.bincount(np.unique(keys, return_inverse=True)[1], terms)))
    return np.array(noise)
