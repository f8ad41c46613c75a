"""Turns a history of comparisons into baselines.parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gemmcheck.baselines.rule import WATCHED, levels
from gemmcheck.baselines.schema import BASELINE_KEY, COMPARISONS, METRICS, rows_in, with_columns

_Indices = NDArray[np.intp]

_PROBLEM = ("type", "layout", "recipe", "m", "n", "k", "batch")
_LISTS = {"runs": "run_id", "libraries": "library", "drivers": "driver"}
# What may have changed since the last good run, with its name in a sentence.
CIRCUMSTANCES = {
    "library": "library",
    "driver": "driver",
    "device_name": "GPU",
    "unit_model": "matrix unit model",
    "device_sha256": "device file",
    "code_sha256": "gemmcheck's code",
    "inputs_sha256": "inputs",
    "reference_sha256": "reference",
}
_LAST = ("run_id", "output_sha256", "result_sha256", *CIRCUMSTANCES)
# The columns of the history that `aggregate` reads.
COLUMNS = (*BASELINE_KEY, *_PROBLEM, *METRICS, *_LAST, "run_started", "verdict", "accepted_reason")


def aggregate(history: pa.Table) -> pa.Table:
    """A baseline per device, problem, kernel and origin, from its expected rows since the last acceptance."""
    history = with_columns(history, COLUMNS)
    rows, group = _members(history)
    starts = _starts(group)
    counts = np.diff(starts, append=len(rows))
    first, last = rows[starts], rows[starts + counts - 1]

    columns = {name: history[name].take(last) for name in (*BASELINE_KEY, *_PROBLEM)}
    columns["count"] = pa.array(counts, pa.int64())
    values = {name: history[name].take(rows).to_numpy() for name in METRICS}
    for name in METRICS:
        columns[f"{name}_min"] = _nullable(np.fmin.reduceat(values[name], starts))
        columns[f"{name}_max"] = _nullable(np.fmax.reduceat(values[name], starts))
    for watched in WATCHED:
        columns[watched.level] = _nullable(levels(watched, values[watched.metric], starts))
    for plural, name in _LISTS.items():
        columns[plural] = _distinct(history[name].take(rows), group, starts)
    columns["accepted_reason"] = history["accepted_reason"].take(first)
    columns |= {f"last_{name}": history[name].take(last) for name in _LAST}
    return pa.table(columns, metadata=COMPARISONS.metadata)


def with_run(history: pa.Table, run: pa.Table) -> pa.Table:
    """The history and then the run's rows, less those that the history already has under the run's id."""
    history, run = with_columns(history, COLUMNS), with_columns(run, COLUMNS)
    if stored := {
        row.key for row in rows_in(history.filter(pc.field("run_id").isin(run["run_id"].unique())))
    }:
        run = run.filter([row.key not in stored for row in rows_in(run)])
    return pa.concat_tables([history, run])


def _members(history: pa.Table) -> tuple[_Indices, _Indices]:
    """The rows behind the baselines, ordered by baseline and then by time, and each one's baseline number."""
    rows = np.flatnonzero(_flags(pc.equal(history["verdict"], "expected")))
    *keys, started, run = (_ranks(history[name])[rows] for name in (*BASELINE_KEY, "run_started", "run_id"))
    order = np.lexsort([run, started, *reversed(keys)])
    rows = rows[order]
    opens = np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], axis=0)
    group = np.cumsum(opens) - 1

    position = np.arange(len(rows))
    restarts = opens | _flags(history["accepted_reason"].is_valid())[rows]
    current = position >= np.maximum.reduceat(np.where(restarts, position, 0), _starts(group))[group]
    return rows[current], group[current]


def _starts(group: _Indices) -> _Indices:
    return np.flatnonzero(np.diff(group, prepend=-1))


def _flags(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.asarray(column.fill_null(False).to_numpy(), dtype=bool)


def _ranks(column: pa.ChunkedArray) -> _Indices:
    """Small integers that sort as the column does."""
    distinct = column.unique().sort()
    return np.asarray(pc.index_in(column, distinct).to_numpy(), dtype=np.intp)


def _nullable(values: NDArray[np.float64]) -> pa.Array:
    return pa.array(values, pa.float64(), mask=~np.isfinite(values))


def _distinct(column: pa.ChunkedArray, group: _Indices, starts: _Indices) -> pa.Array:
    """Each group's distinct values, in order of appearance."""
    ranks = _ranks(column)
    firsts = np.sort(np.unique(group * (ranks.max(initial=0) + 1) + ranks, return_index=True)[1])
    firsts = firsts[_flags(column.is_valid())[firsts]]
    offsets = np.searchsorted(firsts, np.append(starts, len(group)))
    return pa.ListArray.from_arrays(offsets, column.take(firsts).combine_chunks())
