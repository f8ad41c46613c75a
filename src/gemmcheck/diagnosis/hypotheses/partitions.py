"""The ways in which kernels cut k into runs, and the sum of such runs in a narrow format."""

from functools import lru_cache

import numpy as np

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.ulps import Grid, rounded
from gemmcheck.jit import compiled

_MOST_RUNS = 64
_ALIGNMENTS = (1, 8, 16, 32, 64, 128, 256)


@lru_cache(maxsize=64)
def contiguous_partitions(k: int) -> Array:
    """[partitions, _MOST_RUNS]: where each run ends, padded with k. The fewest runs come first."""
    splits, run = np.arange(2, _MOST_RUNS + 1)[:, None], np.arange(1, _MOST_RUNS + 1)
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


@compiled
def add_runs(
    prefix: Floats, scale: Floats, ends: Array, grid: Grid, how: tuple[bool, ...], sums: Floats
) -> None:
    """Fills `sums`, [partitions, elements] of zeros, from the running sums [elements, k + 1] of the terms.

    `how` says whether roundings truncate, and whether each run's sum and each running total are rounded.
    """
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
