"""How far a softmax's shares move with its scores. It needs Numba, so it is imported only when used."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import compiled, compiled_sums
from gemmcheck.operation.loops import as_rows
from gemmcheck.resident.formulas import on_arrays, pick
from gemmcheck.resident.places import beside, is_on_device

_FOURTH = math.e - 8 / 3  # of r⁴, with which the series of exp(r) bounds it from above, up to r = 1


def share_radii(shares: Floats, scores: Floats, radii: Floats | float) -> Floats:
    """A share is largest where its own score is at its upper end, and all others are at their lower ends."""
    if is_on_device(shares):
        return _on_device(shares, scores, np.broadcast_to(beside(shares, radii), shares.shape))
    moved = np.empty(shares.shape)
    shares, scores, radii = (as_rows(x, shares.shape) for x in (shares, scores, radii))
    _share_radii(shares, scores, radii, moved.reshape(shares.shape))
    return moved


def _on_device(shares: Floats, scores: Floats, radii: Floats) -> Floats:
    growth, is_narrow = on_arrays(_growth)(radii), radii.max(axis=-1, keepdims=True) <= 1
    low, high, is_bounded = shares / growth, shares * growth, None
    if not is_narrow.all():
        top = (scores + radii).max(axis=-1, keepdims=True)
        top = np.where(top == -math.inf, 0.0, top)
        low = np.where(is_narrow, low, np.exp(scores - radii - top))
        high = np.where(is_narrow, high, np.exp(scores + radii - top))
        is_bounded = is_narrow | np.isfinite(top)
    moved: Floats = on_arrays(_moved)(
        shares, low, high, *(x.sum(axis=-1, keepdims=True) for x in (low, high))
    )
    return moved if is_bounded is None else np.where(is_bounded, moved, math.inf)


@compiled
def _growth(r: float) -> float:
    return 1 + r * (1 + r * (0.5 + r * (1 / 6 + r * _FOURTH)))


@compiled
def _moved(share: float, low: float, high: float, lows: float, highs: float) -> float:
    most = pick(high > 0, high / (high + (lows - low)), 0.0)
    least = pick(low > 0, low / (low + (highs - high)), 0.0)
    return max(most - share, share - least)


@compiled
def _share_radii(shares: Floats, scores: Floats, radii: Floats, moved: Floats) -> None:
    low, high = np.empty(shares.shape[1]), np.empty(shares.shape[1])
    for row in range(len(shares)):
        own = shares[row]
        if not _narrow_ends(own, radii[row], low, high) and not _wide_ends(
            scores[row], radii[row], low, high
        ):
            moved[row] = math.inf
            continue
        lows, highs = _total(low), _total(high)
        for i in range(len(own)):
            moved[row, i] = _moved(own[i], low[i], high[i], lows, highs)


@compiled
def _narrow_ends(shares: Floats, radii: Floats, low: Floats, high: Floats) -> bool:
    """Fills in the ends of each exponential's interval, and says whether no radius was too large for that."""
    wide = 0
    for i in range(len(shares)):
        growth = _growth(radii[i])
        low[i], high[i] = shares[i] / growth, shares[i] * growth
        wide += not radii[i] <= 1
    return wide == 0


@compiled
def _wide_ends(scores: Floats, radii: Floats, low: Floats, high: Floats) -> bool:
    """The same for any radii. It says whether they are finite."""
    top = float(np.max(scores + radii))
    top = 0.0 if top == -math.inf else top
    for i in range(len(scores)):
        low[i], high[i] = math.exp(scores[i] - radii[i] - top), math.exp(scores[i] + radii[i] - top)
    return math.isfinite(top)


@compiled_sums
def _total(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
