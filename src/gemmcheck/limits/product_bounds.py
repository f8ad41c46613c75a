"""Bounds on a product whose operands are known only within bounds. See docs/explanation/derivation.md."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from gemmcheck.exact.reference import Reference, reference_of
from gemmcheck.formats.catalog import Format, stored_format
from gemmcheck.jit import in_threads
from gemmcheck.limits.allowance import Sizes, allowance
from gemmcheck.limits.carried import carried, carried_by_a
from gemmcheck.limits.flushing import flushed_sums
from gemmcheck.limits.limits import Limits
from gemmcheck.limits.replay import Points, spread_out
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.functions import LAMBDA
from gemmcheck.operation.graph import Product
from gemmcheck.operation.operand import Operand
from gemmcheck.operation.operation import Operation
from gemmcheck.operation.precision import QUANTISED_BITS
from gemmcheck.resident.places import at_once, beside, place_of
from gemmcheck.tiling import spans

NOISE = 3.0  # times √Σ(r·b)²: seven standard deviations of roundings whose bounds are r
_SAMPLE = 8  # elements that are looked at closely, of each kind
_AT_ONCE = 2**16  # elements


def product_limits(
    a: Bounds, b: Bounds, formats: tuple[Format, ...], arithmetic: Arithmetic, of_totals: float | None = None
) -> Limits:
    """The limits of [batch, m, k] times [batch, n, k]. An exact operand's centre may have any type.

    `of_totals` bounds the error of the sum of each of A's rows, if that is known apart from their radii.
    """
    node = Product(_operand(a, arithmetic), _operand(b, arithmetic))
    operation, reference = Operation(node, {"d": node}, node.shape), reference_of(node.a, node.b)
    limits = Limits(operation, reference, arithmetic, flushed=flushed_sums(operation, arithmetic))
    if not reference.sums.size:
        return limits
    points = _sample(reference)
    # A quantised element is right or a whole step off, which is noisier than a rounding.
    of_a, of_b = (LAMBDA if format.bits <= QUANTISED_BITS else NOISE for format in formats)
    errors = [carried_by_a(a, b, reference.sums, of_a, points, of_totals)] if np.any(a.radius) else []
    errors += [carried(a, b, False, reference.sums, of_b, points)] if np.any(b.radius) else []
    # The matrix unit keeps its closed form, since a replay of it needs the operands' very bits.
    ieee = replace(limits, arithmetic=replace(arithmetic, units=()))
    gains = ieee.widened(ieee.replayed(points, slots=len(points[0]))).gains
    return replace(limits, gains=gains, operand_error=sum(errors[1:], errors[0]) if errors else None)


def sums_bounds(limits: Limits) -> Bounds:
    """Those of `product_limits`, with no limit where a sum may overflow.

    Most products have no sum that is exact or near to overflowing, and for them it does not look for any.
    """
    reference, arithmetic, k = limits.reference, limits.arithmetic, limits.operation.k
    largest = math.sqrt(k) * reference.spread.left.max() * reference.spread.right.max()
    points = spread_out(limits.operation.shape, _SAMPLE)
    is_plain = (
        largest < arithmetic.accumulator.largest and not arithmetic.reduction and limits.flushed is None
    )
    if not is_plain or limits.is_exact(points, limits.sizes(points), limits.epilogue).any():
        interval = limits.everywhere
        return Bounds(interval.centre, np.where(interval.may_overflow, np.inf, interval.radius))
    (batch, m, n), radius = (
        reference.sums.shape,
        np.empty(reference.sums.shape, like=place_of(reference.sums)),
    )

    def fill(index: tuple[slice, slice]) -> None:
        sums, spread = reference.sums[index], reference.spread[index]
        sizes = Sizes(k, sums, reference.peak[index], spread, np.broadcast_to(beside(sums, 0.0), sums.shape))
        radius[index] = allowance(sizes, arithmetic, limits.gains) + limits.reference_error(index, sizes)
        np.add(radius[index], limits.underflow, out=radius[index], where=spread > 0)

    size = at_once(_AT_ONCE)
    in_threads(fill, [*product(spans(batch, max(1, size // (m * n))), spans(m, max(1, size // n)))])
    return Bounds(reference.sums, radius)


def _operand(side: Bounds, arithmetic: Arithmetic) -> Operand:
    """Computed values are taken in the accumulator's type, whose rounding of them is within their radii."""
    format, is_single = stored_format(side.centre.dtype), arithmetic.accumulator.name == "f32"
    if format and not (format.name == "f64" and is_single):
        return Operand(side.centre)
    return Operand(side.centre.astype(np.float32 if is_single else np.float64))


def _sample(reference: Reference) -> Points:
    """Elements all over the output, and the largest sum, in which errors of one sign pile up."""
    shape = reference.sums.shape
    batch, row, column = spread_out((shape[0], shape[1], shape[2]), _SAMPLE)
    flat = reference.sums.reshape(-1)
    place = max(flat.argmax(), flat.argmin(), key=lambda index: abs(flat[index]))
    largest = np.unravel_index(
        np.nan_to_num(np.abs(flat)).argmax() if np.isnan(flat[place]) else place, shape
    )
    return np.append(batch, largest[0]), np.append(row, largest[1]), np.append(column, largest[2])
