"""Narrow partial sums that were added in an order that cannot be replayed, as by atomic additions.

Their errors are small and have no mean. And where the last partial sum cancels most of the total, the result
lies on the coarser grid of those two, so its last bit is 0. Other noise leaves it 1 half of the time.
"""

import math

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.hypotheses.reduction import BLUR
from gemmcheck.diagnosis.regions import region_of
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Floats
from gemmcheck.formats.rounding import spacing
from gemmcheck.limits.allowance import USUAL_SPLITS
from gemmcheck.limits.replay import spread_out
from gemmcheck.limits.residuals import crossings, dot

SHOWN, REFUTED = 10.0, -5.0  # bits of evidence
_ELEMENTS, _FEWEST = 256, 16
_SHORTEST_K = 256  # that a kernel splits many ways
_SPOILT = 1 / 6  # the least share of elements that so many roundings move
_ALIKE = 1.0  # roundoffs by which sums may differ, if their parts are to round alike
_BIAS = 0.5  # the most of the errors' square that a factor may explain


def grid_evidence(failure: Failure) -> float:
    """By how many bits such additions in the output's format explain it better than noise of their size."""
    if not _is_such_noise(Sample(failure, spread_out(failure.d.shape, _ELEMENTS))):
        return -math.inf
    if 2 * region_of(failure.comparison.ratios > 0).size <= failure.d.size:
        return -math.inf
    places = np.ravel_multi_index(crossings(failure.d.shape), failure.d.shape).reshape(-1)
    sample = Sample.at(failure, places)
    sample = Sample.at(failure, places[np.unique(sample.centre, return_index=True)[1]])
    found, correct = (_evenness(sample, values) for values in (sample.d, sample.correct))
    return found if correct < SHOWN else min(found, 0.0)


def may_round_alike(failure: Failure) -> bool:
    """Whether the sums are so alike that such additions would err one way, and could err as much."""
    if failure.d.size < _FEWEST or failure.operation.k < _SHORTEST_K:
        return False
    sample, roundoff = Sample(failure, spread_out(failure.d.shape, _ELEMENTS)), failure.format.unit_roundoff
    size = float(np.abs(sample.sums.mean()))
    if not sample.sums.std() < _ALIKE * roundoff * size:
        return False
    worst = Sample.at(failure, np.array([failure.comparison.ratios.argmax()]))
    return bool((np.abs(worst.residual[0]) <= USUAL_SPLITS * roundoff * size).all())


def _is_such_noise(sample: Sample) -> bool:
    known = np.isfinite(sample.residual[0])
    error, sums, running = (x[known] for x in (sample.residual[0], sample.sums, sample.sizes.running()))
    if (np.abs(error) > BLUR * sample.failure.format.unit_roundoff * running).any():
        return False
    is_biased = dot(error, sums) ** 2 >= _BIAS * dot(error, error) * dot(sums, sums)
    return not is_biased and np.mean(sample.d != sample.correct) >= _SPOILT


def _evenness(sample: Sample, values: Floats) -> float:
    """The log₂ likelihood ratio of their last bits, if the last partial sum is as small as any usual one."""
    format = sample.failure.format
    part = np.abs(sample.scaled(sample.sizes.spread)) / math.sqrt(USUAL_SPLITS)
    gap = spacing(values, format)
    as_fine = gap / format.unit_roundoff + np.abs(
        values
    )  # a larger part, and the total, lie on coarser grids
    odd = np.minimum(1, math.sqrt(2 / math.pi) * as_fine / part) / 2
    bits = np.log2(2 * np.where(values / gap % 2 == 1, odd, 1 - odd))
    return float(np.nansum(bits[values != 0]))
