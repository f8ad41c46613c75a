"""How wrong each element is, so that a second, grosser fault can't hide behind a mild one."""

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.decoding import decode
from gemmcheck.limits.limits import chunks


def severities(failure: Failure, mask: Array) -> Array:
    """float32 [2, batch, m, n], zero outside the mask: errors against the accumulator's limit, and in ulps.

    A cheaper accumulator is mild by the first measure, and a cheaper conversion by the second.
    """
    format, interval = failure.format, failure.interval
    unit = failure.comparison.mean_abs_diff
    unit = unit if 0 < unit < np.inf else 1.0
    both = np.zeros((2, *mask.shape), np.float32)
    for index in chunks(failure.operation.shape):
        if not (wrong := mask[index]).any():
            continue
        centre, ratios = interval.centre[index], failure.comparison.ratios[index]
        error = np.abs(decode(failure.d[index]) - centre)
        # An exact sum has no limit to measure by, so its errors rank by size, above all others.
        against_limit = np.where(np.isinf(ratios), error * (2.0**24 / unit), ratios)
        in_ulps = error / (interval.radius[index] + format.epsilon * np.abs(centre) + format.smallest)
        for target, measure in zip(both, (against_limit, in_ulps), strict=True):
            target[index] = np.fmin(measure, np.finfo(np.float32).max) * wrong
    return both
