"""What happens to a run: it is classified and stored, and its drift may be accepted."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gemmcheck.baselines.acceptances import accepted_reasons, record_acceptance
from gemmcheck.baselines.aggregate import COLUMNS, aggregate
from gemmcheck.baselines.drift import classify, has_drifted
from gemmcheck.baselines.schema import COMPARISONS
from gemmcheck.baselines.store import Store
from gemmcheck.errors import InputError, unknown_name


def classify_run(
    comparisons: pa.Table, store: Store | None, attachments: Sequence[Path] = ()
) -> tuple[pa.Table, pa.Table]:
    """Classifies one run of one suite on one device against earlier runs, and appends it to the store.

    Returns the classified rows, and the device's baselines as they stand after this run.
    """
    if store is None or not comparisons.num_rows:
        return comparisons, aggregate(comparisons)
    run = _at_first_start(comparisons, store)
    earlier = earlier_rows(run, store)
    classified = classify(run, aggregate(earlier), accepted_reasons(store.path))
    store.append(classified, attachments)
    return classified, aggregate(pa.concat_tables([earlier, classified.select(COLUMNS)]))


def accept(store: Store, run_id: str, reason: str, **only: str) -> int:
    """Restarts at this run each baseline that it drifted from, and returns how many outputs that covers.

    `only` narrows it by column, as in `hw="gfx950"`. No verdict but a drift can be accepted.
    """
    if not reason.strip():
        raise InputError("give a reason for accepting the drift; it is kept with the baseline")
    if not (run_ids := store.history(["run_id"])["run_id"].unique().to_pylist()):
        raise InputError(f"{store.path}: holds no runs")
    if run_id not in run_ids:
        raise unknown_name("run", run_id, run_ids)
    rows = store.history(run_id=run_id)
    for name, value in only.items():
        if value not in (values := rows[name].drop_null().unique().to_pylist()):
            raise unknown_name(name, value, values)
    drifted = [row for row in rows.to_pylist() if has_drifted(row) and only.items() <= row.items()]
    if not drifted:
        raise InputError(
            f"nothing to accept: no {'such ' if only else ''}output of run {run_id!r} has drifted"
        )
    record_acceptance(store.path, drifted, reason)
    for hw, suite in sorted({(row["hw"], row["suite"]) for row in drifted}):
        classify_run(rows.filter((pc.field("hw") == hw) & (pc.field("suite") == suite)), store)
    return len(drifted)


def _at_first_start(run: pa.Table, store: Store) -> pa.Table:
    """A resumed run keeps its place in the history, or later runs would become its baseline."""
    field = COMPARISONS.field("run_started")
    started = pa.scalar(store.first_started(run) or pc.min(run[field.name]).as_py(), field.type)
    return run.set_column(run.column_names.index(field.name), field, pa.repeat(started, run.num_rows))


def earlier_rows(run: pa.Table, store: Store) -> pa.Table:
    """The stored rows of this run's device that came before it."""
    started, run_id = run["run_started"][0], run["run_id"][0]
    its_start, its_id = pc.field("run_started"), pc.field("run_id")
    before = (its_start < started) | ((its_start == started) & (its_id < run_id))
    return store.history(COLUMNS, hw=run["hw"][0].as_py()).filter(before & (its_id != run_id))
