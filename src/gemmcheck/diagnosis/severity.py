"""How wrong each element is, so that a second, grosser fault can't hide behind a mild one."""

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.decoding import decode
from gemmcheck.jit import compiled
from gemmcheck.limits.limits import chunks

_LARGEST = float(np.finfo(np.float32).max)


def severities(failure: Failure, mask: Array) -> Array:
    """float32 [2, batch, m, n], zero outside the mask: errors against the accumulator's limit, and in ulps.

    A cheaper accumulator is mild by the first measure, and a cheaper conversion by the second.
    """
    interval, grain = failure.interval, (float(failure.format.epsilon), float(failure.format.smallest))
    unit = failure.comparison.mean_abs_diff
    unit = unit if 0 < unit < np.inf else 1.0
    both = np.zeros((2, *mask.shape), np.float32)
    for index in chunks(failure.operation.shape):
        if not (wrong := mask[index]).any():
            continue
        d, ratios = decode(failure.d[index]).ravel(), failure.comparison.ratios[index].ravel()
        centre, radius = interval.centre[index].ravel(), interval.radius[index].ravel()
        measures = _measures(d, centre, radius, ratios, wrong.ravel(), unit, *grain)
        both[:, *index] = measures.reshape(2, *wrong.shape)
    return both


@compiled
def _measures(
    d: Floats,
    centre: Floats,
    radius: Floats,
    ratios: Array,
    wrong: Array,
    unit: float,
    epsilon: float,
    least: float,
) -> Array:
    both = np.empty((2, len(d)), np.float32)
    for i in range(len(d)):
        error = abs(d[i] - centre[i])
        # An exact sum has no limit to measure by, so its errors rank by size, above all others.
        against_limit = error * (2.0**24 / unit) if ratios[i] == np.inf else ratios[i]
        in_ulps = error / (radius[i] + epsilon * abs(centre[i]) + least)
        both[0, i] = (against_limit if against_limit < _LARGEST else _LARGEST) * wrong[i]
        both[1, i] = (in_ulps if in_ulps < _LARGEST else _LARGEST) * wrong[i]
    return both
