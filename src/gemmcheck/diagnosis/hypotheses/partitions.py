"""The ways in which kernels cut k into runs, and the sum of such runs in a narrow format."""

from functools import lru_cache

import numpy as np

from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.ulps import Grid, grid_of, rounded
from gemmcheck.jit import compiled

MOST_SPLITS = 64
_ALIGNMENTS = (1, 8, 16, 32, 64, 128, 256)


@lru_cache(maxsize=64)
def contiguous_partitions(k: int) -> Array:
    """[partitions, MOST_SPLITS]: where each run ends, padded with k. The fewest runs come first."""
    splits, run = np.arange(2, MOST_SPLITS + 1)[:, None], np.arange(1, MOST_SPLITS + 1)
    cuts = []
    for tile in _ALIGNMENTS:
        tiles = -(-k // tile)
        each, spare = divmod(tiles, splits)
        ways = (
            run * -(-tiles // splits),  # equal runs, and a short last one
            run * each + np.minimum(run, spare),  # the first runs take a spare tile each
            run * tiles // splits,  # the spare tiles are spread out
            run * each,  # the last run takes them all
        )
        cuts += [np.where(run < splits, np.minimum(ends * tile, k), k) for ends in ways]
    table = np.concatenate(cuts)
    table = table[(table[:, 0] > 0) & (table[:, 0] < k)]
    table = table[np.unique(table @ np.sqrt(run + 0.5), return_index=True)[1]]  # a fingerprint of each row
    return np.asarray(table[np.argsort((table < k).sum(axis=1), kind="stable")])


def rounded_sums(
    prefix: Floats, scale: Floats, ends: Array, format: Format, truncates: bool, stages: tuple[bool, bool]
) -> Floats:
    """[partitions, elements], from the running sums [elements, k + 1] of terms that are yet to be scaled.

    `stages` say whether each run's sum is rounded, and whether each running total of the runs is.
    """
    sums = np.zeros((len(ends), len(prefix)))
    _add_runs(prefix, np.array(scale), ends, grid_of(format), (truncates, *stages), sums)
    return sums


@compiled
def _add_runs(
    prefix: Floats, scale: Floats, ends: Array, grid: Grid, how: tuple[bool, ...], sums: Floats
) -> None:
    truncates, parts, totals = how
    for partition in range(len(ends)):
        start = 0
        for end in ends[partition]:
            if end == start:
                break
            for element in range(len(prefix)):
                part = (prefix[element, end] - prefix[element, start]) * scale[element]
                total = sums[partition, element] + (rounded(part, grid, truncates) if parts else part)
                sums[partition, element] = rounded(total, grid, truncates) if totals else total
            start = end
