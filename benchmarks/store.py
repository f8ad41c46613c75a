"""Times a store of a million rows: 100 nights on 4 devices, with 2,500 problems each.

python benchmarks/store.py
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import numpy as np
import pyarrow as pa

from gemmcheck.baselines.aggregate import COLUMNS, aggregate
from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.schema import COMPARISONS, rows_in, table_of
from gemmcheck.baselines.store import Store
from gemmcheck.profiles.database import BaselineDB
from gemmcheck.runs.rows import Row

NIGHTS, PROBLEMS = 100, 2500
DEVICES = ("gfx950", "gfx942", "sm_90", "sm_100")
GOAL_SECONDS = 5
TYPICAL = {
    "max_abs_diff": 8e-6,
    "mean_abs_diff": 1e-6,
    "error_over_limit": 0.08,
    "rms_error_over_limit": 0.01,
}


def digest(*words: object) -> str:
    return sha256(repr(words).encode()).hexdigest()


def suite() -> pa.Table:
    """The columns that are the same every night."""
    shared = {"suite": "nightly", "type": "SSS", "layout": "TN", "recipe": "uniform", "batch": 1}
    shared |= {"kernel": "hipblaslt", "origin": "measured", "verdict": "expected", "unit_model": "cdna3"}
    rows = []
    for index in range(PROBLEMS):
        m, n, k = 64 + index, 256, 4096
        problem = f"SSS_TN-{m}x{n}x{k}-uniform-{digest(index)[:8]}"
        hashes = {f"{name}_sha256": digest(name, index) for name in ("inputs", "reference")}
        rows.append(shared | hashes | {"problem": problem, "m": m, "n": n, "k": k, "elements": m * n})
    return table_of(Row(**row) for row in rows)


def night_of(fixed: pa.Table, hw: str, night: int, rng: np.random.Generator) -> pa.Table:
    """One run, in which every output and metric is new, as with nondeterministic split-k."""
    started = datetime(2027, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
    same = {"hw": hw, "device_name": hw, "run_id": str(started.date()), "run_started": started}
    same |= {"library": f"hipBLASLt 1.{night // 10}", "driver": f"6.{night // 30}"}
    same |= {"device_sha256": digest(hw), "code_sha256": digest(night // 20)}
    columns = {name: pa.repeat(value, PROBLEMS) for name, value in same.items()}
    columns |= {name: value * rng.uniform(0.8, 1.2, PROBLEMS) for name, value in TYPICAL.items()}
    columns["cosine_sim"] = 1 - 1e-12 * rng.random(PROBLEMS)
    for name in ("output_sha256", "record_sha256"):
        columns[name] = [rng.bytes(32).hex() for _ in range(PROBLEMS)]
    return pa.table({name: columns.get(name, fixed[name]) for name in COMPARISONS.names}, schema=COMPARISONS)


@contextmanager
def timed(what: str, seconds: dict[str, float]) -> Iterator[None]:
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    seconds[what] = time.process_time() - cpu
    print(f"{what:<28}{seconds[what]:6.2f} s of CPU {time.perf_counter() - wall:6.2f} s elapsed")


def main() -> int:
    rng, fixed = np.random.default_rng(0), suite()
    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        for night in range(NIGHTS):
            for hw in DEVICES:
                store.append(rows_in(night_of(fixed, hw, night, rng)))
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))
        print(
            f"{NIGHTS * len(DEVICES) * PROBLEMS:,} rows in {NIGHTS * len(DEVICES)} runs, {size / 1e6:.0f} MB"
        )

        with timed("read, verify and aggregate", seconds):
            baselines = aggregate(store.history(COLUMNS))
        assert baselines["count"].to_pylist() == [NIGHTS] * len(DEVICES) * PROBLEMS
        tonight = rows_in(night_of(fixed, DEVICES[0], NIGHTS, rng))
        with timed("classify and store a run", seconds):
            classify_run(tonight, store)
        with timed("load as profiles", seconds):
            BaselineDB(folder)
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
    return int(seconds["read, verify and aggregate"] > GOAL_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
