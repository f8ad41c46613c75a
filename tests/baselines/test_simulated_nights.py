"""No noise in 100 nights of reordered float32 sums, yet a threefold rise is flagged at once."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from gemmcheck.baselines.drift import classified
from gemmcheck.baselines.schema import table_of
from tests.baselines.nights import Gemm, row

NIGHTS = 100
SHAPES = [(1, 1, 128), (2, 3, 128), (4, 4, 128), (8, 8, 128), (16, 16, 128), (32, 32, 256), (64, 64, 128)]
DTYPES = [np.float32, bfloat16, np.float16]
# The split of k on each night. The order within and between the slices is always random.
SCHEDULES = {
    "fixed": lambda rng: [4] * NIGHTS,
    "doubling": lambda rng: [4, *rng.choice([1, 2, 4], NIGHTS - 1)],
    "falling": lambda rng: [1, *rng.choice([1, 2, 4, 8, 16], NIGHTS - 1)],
}


def verdicts(history, tonight):
    return {row.problem: row.verdict for row in classified(tonight, table_of(history), [])}


def rows_of(night, sums, rise=1.0):
    return [
        row(night, problem=f"{gemm.reference.size} {dtype.__name__}", **gemm.metrics(total, dtype, rise))
        for gemm, total in sums.items()
        for dtype in DTYPES
    ]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_hundred_nights(schedule):
    rng = np.random.default_rng(1)
    gemms = [Gemm(*shape) for shape in SHAPES]
    splits = SCHEDULES[schedule](rng)
    history = []
    for night, split in enumerate(splits):
        sums = {gemm: gemm.summed(rng, split) for gemm in gemms}
        tonight = rows_of(night, sums)
        assert set(verdicts(history, tonight).values()) == {"expected"}, f"noise on night {night}"
        if night and night % 3 == 1 and split <= splits[0]:
            tripled = verdicts(history, rows_of(night, sums, rise=3))
            assert tripled["1024 float32"] == tripled["4096 float32"] == "suspicious", (
                f"missed on night {night}"
            )
        history += tonight


@pytest.mark.parametrize(("dtype", "shape"), [(np.float16, (512, 512, 256)), (bfloat16, (2048, 1024, 128))])
def test_a_large_narrow_output_shows_its_accumulator(dtype, shape):
    rng, gemm = np.random.default_rng(2), Gemm(*shape)
    first, second = gemm.summed(rng, 2), gemm.summed(rng, 2)
    history = [row(0, **gemm.metrics(first, dtype))]
    tonight = [row(1, **gemm.metrics(second, dtype, rise)) for rise in (1, 2, 3)]
    assert tonight[2].mean_abs_diff == pytest.approx(history[0].mean_abs_diff, rel=0.01)
    found = classified(tonight, table_of(history), [])
    assert [row.verdict for row in found] == ["expected", "expected", "suspicious"]
