"""The columns of comparisons.parquet, which are also the columns of the store."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

# Adding a column keeps the version, since older files read as null there. Changing a meaning raises it.
VERSION = 1
VERSION_KEY = b"gemmcheck_format_version"

RUN = ("run_id", "hw", "suite")
BASELINE_KEY = ("hw", "problem", "kernel", "origin")
METRICS = ("max_abs_diff", "mean_abs_diff", "cosine_sim", "error_over_limit", "rms_error_over_limit")


def _fields(kind: pa.DataType, *names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names]


COMPARISONS = pa.schema(
    [
        *_fields(pa.string(), *RUN),
        *_fields(pa.timestamp("us", tz="UTC"), "run_started"),
        *_fields(pa.string(), "problem", "type", "layout", "recipe"),
        *_fields(pa.int64(), "m", "n", "k", "batch"),
        *_fields(pa.string(), "kernel", "origin", "verdict", "causes", "cause_kinds"),
        *_fields(pa.int64(), "elements", "mismatches"),
        *_fields(pa.float64(), *METRICS, "detectable_abs", "detectable_rel"),
        *_fields(pa.string(), "unit_model"),
        *_fields(pa.bool_(), "model_assumed", "reference_exact"),
        *_fields(pa.string(), "tensilelite_verdict"),
        *_fields(pa.float64(), "tensilelite_tolerance"),
        *_fields(pa.bool_(), "tensilelite_vacuous"),
        *_fields(pa.string(), "compute", "reduction"),
        *_fields(pa.int64(), "repeats", "distinct_results"),
        *_fields(pa.bool_(), "bounds_checked"),
        *_fields(pa.string(), "run_as"),
        *_fields(pa.float64(), "median_seconds", "tflops", "peak_tflops", "share_of_peak"),
        *_fields(pa.bool_(), "above_peak"),
        *_fields(pa.string(), "file", "library", "driver", "device_name"),
        *_fields(pa.string(), "inputs_sha256", "reference_sha256", "output_sha256"),
        *_fields(pa.string(), "device_sha256", "code_sha256", "record_sha256"),
        *_fields(pa.string(), "plan_sha256", "audit_sha256"),
        # Filled in when the run is classified against its baselines.
        *_fields(pa.string(), "last_good_run", "accepted_reason"),
        *_fields(pa.float64(), "mean_abs_diff_bound", "rms_error_over_limit_bound"),
    ],
    metadata={VERSION_KEY: str(VERSION)},
)


def comparisons_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """A table with a row per output. Absent keys become null."""
    if unknown := {name for row in rows for name in row}.difference(COMPARISONS.names):
        raise KeyError(f"not columns of comparisons.parquet: {', '.join(sorted(unknown))}")
    return pa.Table.from_pylist(list(rows), schema=COMPARISONS)
