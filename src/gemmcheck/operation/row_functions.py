"""The values and radii of the functions that take a whole row. See docs/explanation/derivation.md."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.function import Bounds
from gemmcheck.resident.places import array_of


def row_sum(x: Floats) -> Floats:
    return array_of(x.sum(axis=-1, keepdims=True))


def row_max(x: Floats) -> Floats:
    return array_of(x.max(axis=-1, keepdims=True, initial=-np.inf))


def sum_radius(_: Floats, x: Bounds) -> Floats | float:
    return 0.0 if x.is_exact else row_sum(np.broadcast_to(x.radius, x.centre.shape))


def max_radius(largest: Floats, x: Bounds) -> Floats:
    """The maximum can rise to any element's upper end, and fall no further than to the best lower end."""
    return np.maximum(row_max(x.centre + x.radius) - largest, largest - row_max(x.centre - x.radius))


def sum_size(_: Floats, magnitudes: Floats) -> Floats:
    """Each of n additions errs by a roundoff of the running sum at most, and those errors add as noise."""
    return math.sqrt(magnitudes.shape[-1]) * row_sum(magnitudes)


def softmax(x: Floats, masked_row: float = math.nan) -> Floats:
    """`masked_row` fills a row that is −∞ throughout."""
    top = row_max(x)
    shares = x - top
    np.exp(shares, out=shares)
    shares /= row_sum(shares)
    return np.where(top == -np.inf, masked_row, shares) if (top == -np.inf).any() else shares


def softmax_radius(shares: Floats, x: Bounds, *_: float) -> Floats | float:
    from gemmcheck.operation.softmax import share_radii  # which needs Numba

    return 0.0 if x.is_exact else share_radii(shares, x.centre, x.radius)


def softmax_size(shares: Floats, magnitudes: Floats) -> Floats:
    """An exponential errs in proportion to its argument, which has the row's maximum taken off."""
    arguments = np.where(shares > 0, magnitudes, 0.0)
    arguments += 2 * np.vecdot(shares, arguments)[..., None] + math.sqrt(shares.shape[-1])
    return np.multiply(arguments, shares, out=arguments)
