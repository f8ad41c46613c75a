"""The values and radii of the functions that take a whole row. docs/tracing.md derives them."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.function import Bounds

_SMALL_RADIUS = 2.0**-5  # up to which the first order of a softmax's change, with a margin, bounds it


def row_sum(x: Floats) -> Floats:
    return np.asarray(x.sum(axis=-1, keepdims=True))


def row_max(x: Floats) -> Floats:
    return np.asarray(x.max(axis=-1, keepdims=True, initial=-np.inf))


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
    shares = np.exp(x - top)
    shares /= row_sum(shares)
    return np.where(top == -np.inf, masked_row, shares) if (top == -np.inf).any() else shares


def softmax_radius(shares: Floats, x: Bounds, *_: float) -> Floats | float:
    """A share is largest where its own score is at its upper end, and all others are at their lower ends."""
    if x.is_exact:
        return 0.0
    radius = np.broadcast_to(x.radius, shares.shape)
    if (widest := radius.max(initial=0.0)) <= _SMALL_RADIUS:
        own = shares * radius
        return np.asarray((own * (1 - 2 * shares) + shares * row_sum(own)) * math.exp(4 * widest))
    top = np.nan_to_num(row_max(x.centre + radius), nan=np.nan, posinf=np.inf, neginf=0.0)
    low, high = np.exp(x.centre - radius - top), np.exp(x.centre + radius - top)
    most = np.where(high > 0, high / (high + (row_sum(low) - low)), 0.0)
    least = np.where(low > 0, low / (low + (row_sum(high) - high)), 0.0)
    return np.where(np.isfinite(top), np.maximum(most - shares, shares - least), np.inf)


def softmax_size(shares: Floats, magnitudes: Floats) -> Floats:
    """An exponential errs in proportion to its argument, which has the row's maximum taken off."""
    arguments = np.where(shares > 0, magnitudes, 0.0)
    typical = row_sum(shares * arguments)
    return np.asarray(shares * (arguments + (2 * typical + math.sqrt(shares.shape[-1]))))
