"""Classifying a run against a store, and keeping it there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gemmcheck.baselines.aggregate import COLUMNS, aggregate, with_run
from gemmcheck.baselines.decisions import retirements
from gemmcheck.baselines.drift import against
from gemmcheck.baselines.findings import (
    stale_outputs,
    stored_verdict,
    unstored_files,
    vanished_kernels,
    with_findings,
)
from gemmcheck.baselines.journal import append_entry, read_entries
from gemmcheck.baselines.schema import rows_in, table_of
from gemmcheck.baselines.store import Store
from gemmcheck.runs.jobs import Classification, Note
from gemmcheck.runs.rows import Key, Row
from gemmcheck.wording import counted

_READ = (*COLUMNS, "suite", "file", "file_modified", "record_sha256")


class ClassifiedRun(NamedTuple):
    comparisons: pa.Table
    baselines: pa.Table  # the device's, as they stand after this run
    history: pa.Table  # the stored rows that both came from, so that an audit needs no store
    results: Classification


def classify_run(
    rows: Sequence[Row], store: Store | None, attachments: Sequence[Path] = (), outputs: Path | None = None
) -> ClassifiedRun:
    """Classifies one run of one suite on one device, and stores what its id does not yet have.

    `outputs` is the folder of supplied outputs, if there is one.
    """
    if store is None or not rows:
        run = table_of(rows)
        return ClassifiedRun(run, aggregate(run), run.select(COLUMNS).slice(0, 0), Classification())
    with store.locked():
        history, own = store.history(_READ, hw=str(rows[0].hw)), store.rows_of(rows[0])
        # A run keeps its place in the history, or later runs would become its baseline.
        rows = [replace(row, run_started=(own or rows)[0].run_started) for row in rows]
        judged = {row.key: row for row in own if row.verdict != "unknown"}
        earlier = pa.concat_tables([_before(rows[0], history), _own_baseline(rows, judged)])
        rows = against(baselines := aggregate(earlier), rows)
        findings = [f for row in rows if row.key in judged and (f := stored_verdict(row, judged[row.key]))]
        findings += stale_outputs(rows, pa.concat_tables([history, _seen(store, str(rows[0].hw))]))
        if outputs:
            findings += vanished_kernels(rows, history, outputs, retirements(store, str(rows[0].hw)))
        notes = [Note("store", text) for text in _notes(store, history, rows, judged)]
        store.append(rows := with_findings(rows, findings), attachments)
        if files := unstored_files(rows, judged):
            append_entry(store.seen, {"outputs": [row.stated() for row in files]})
    is_used = pc.field("run_id").isin(pc.list_flatten(baselines["runs"]).unique())
    earlier, run = earlier.filter(is_used & (pc.field("verdict") == "expected")), table_of(rows)
    return ClassifiedRun(run, aggregate(with_run(earlier, run)), earlier, Classification(notes, findings))


def earlier_rows(run: pa.Table, store: Store) -> pa.Table:
    """The stored rows of this run's device that came before it."""
    (first,) = rows_in(run.slice(0, 1))
    return _before(first, store.history(COLUMNS, hw=str(first.hw)))


def _before(run: Row, history: pa.Table) -> pa.Table:
    started, run_id = pc.field("run_started"), pc.field("run_id")
    before = (started < run.run_started) | ((started == run.run_started) & (run_id < run.run_id))
    return history.select(COLUMNS).filter(before & (run_id != run.run_id))


def _own_baseline(rows: Sequence[Row], judged: Mapping[Key, Row]) -> pa.Table:
    """What the run's id already has for outputs that have since changed, which are then held to it."""
    pairs = ((row, judged[row.key]) for row in rows if row.key in judged)
    changed = (old for row, old in pairs if not row.has_bits(old.result_sha256, old.output_sha256))
    return table_of(changed).select(COLUMNS)


def _seen(store: Store, hw: str) -> pa.Table:
    files = (Row(**file) for entry in read_entries(store.seen) for file in entry["outputs"])
    return table_of(file for file in files if file.hw == hw).select(_READ)


def _notes(store: Store, history: pa.Table, rows: Sequence[Row], judged: Mapping[Key, Row]) -> Iterator[str]:
    if not store.parts():
        yield f"Created a new store, {store.path}. If you expected earlier runs there, check its path."
    kinds = {key[:2]: row.kinds for key, row in judged.items()}  # a kernel that fails shows no origin
    if count := sum(r.verdict != "expected" and kinds.get(r.key[:2], r.kinds) != r.kinds for r in rows):
        yield f"{counted(count, 'failure')} not stored, since this run_id has its verdicts; use a new one."
    if lost := store.lacking(history["record_sha256"].drop_null().unique().to_pylist()):
        yield f"{counted(len(lost), 'record')} missing, so some runs cannot be traced: {lost[0]}"
