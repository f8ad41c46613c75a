"""The stages that gather rows into a table, and classify it against earlier runs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gemmcheck.baselines.receipts import keep_receipts, require_receipted
from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.schema import rows_in, table_in, table_of
from gemmcheck.baselines.store import Store
from gemmcheck.files.atomic import atomic_path
from gemmcheck.pipeline.unfinished import read_unfinished
from gemmcheck.runs.chain import chain_of
from gemmcheck.runs.copies import copies_of
from gemmcheck.runs.jobs import Note, PlanJob
from gemmcheck.runs.layout import HISTORY, RunFolder
from gemmcheck.runs.record import Record, digests, read_record
from gemmcheck.runs.rows import Row
from gemmcheck.verdicts import Cause
from gemmcheck.wording import counted


def aggregate_rows(job: PlanJob, plan: Path, audit: Path, table: Path, record: Path) -> None:
    """Writes every row of the run in one table, and copies its device and suite files."""
    read, started = digests([plan, audit, *map(Path, job.after)]), datetime.now(UTC)
    rows = gathered_rows(job, read, str(plan), str(audit), lambda name: read_record(Path(name)))
    _write(table_of(replace(row, run_started=started) for row in rows), table)
    folder = Path(job.folder)
    # Old copies go last, since they may be the very files that this run was given.
    copies = [copy.make() for copy in copies_of(job).values()]
    for outdated in set(folder.glob("sources/*/*")).difference(copies):
        outdated.unlink()
    # An earlier run may have left outputs here, which nobody has added to this one.
    present = {"outputs_present": sorted(map(str, folder.glob("outputs/*/*")))}
    Record("aggregate", {"code": job.code}, read, digests([table, *copies]), present).write(record)


def gathered_rows(
    job: PlanJob, read: Mapping[str, str], plan: str, audit: str, record: Callable[[str], Record]
) -> list[Row]:
    """A row for each output, stray file and unsupported problem. `read` has the records' digests."""
    rows = [(Row(**result["row"]), name) for name in job.after for result in record(name).results]
    rows += [(row, plan) for row in _unchecked(job)]
    run: dict[str, Any] = {"run_id": job.run_id, "hw": job.device.key, "suite": job.suite}
    run |= {"plan_sha256": read[plan], "audit_sha256": read[audit]}
    return [replace(row, **run, record_sha256=read[name]) for row, name in rows]


def _unchecked(job: PlanJob) -> Iterator[Row]:
    for stray in job.strays:
        cause = Cause("stray", f"{stray.file}: {stray.reason}", "unknown")
        yield Row(file=stray.file, kernel=stray.kernel, origin="supplied").with_causes(cause)
    (suite_file,) = job.suite_file
    for entry in job.unsupported:
        place = f"{suite_file}, line {entry.line}" if entry.line else suite_file
        m, n, k, batch = (
            s if abs(s or 0) < 2**63 else None for s in (entry.m, entry.n, entry.k, entry.batch)
        )
        cause = Cause("unsupported", f"{place}: {entry.description}: {entry.reason}", "unknown")
        yield Row(m=m, n=n, k=k, batch=batch).with_causes(cause)


def classify_rows(job: PlanJob, aggregated: Path, comparisons: Path, baselines: Path, record: Path) -> None:
    """Gives every row its final verdict, and stores the run. That finishes it."""
    table, *copies = map(Path, read_record(aggregated).outputs)
    rows, store = rows_in(table_in(table.read_bytes())), Store(job.store.folder) if job.store else None
    if store:
        require_receipted(store)
    attachments = [*_records_and_audit(aggregated), *copies] if store else []
    run = classify_run(rows, store, attachments, Path(job.outputs) if job.outputs else None)
    if store and rows:
        keep_receipts(store, rows[0])
    marker = RunFolder(Path(job.folder)).unfinished
    if (unfinished := read_unfinished(marker)) and unfinished.reused:
        when = f"{datetime.fromisoformat(unfinished.first_started):%Y-%m-%d %H:%M:%S} UTC"
        text = f"{counted(unfinished.reused, 'output')} reused from this run's unfinished start at {when}."
        run.results.notes.insert(0, Note("resumed", text))
    tables = {comparisons: run.comparisons, baselines: run.baselines, record.with_name(HISTORY): run.history}
    for path, written in tables.items():
        _write(written, path)
    operands = {"code": job.code, "store": job.store and asdict(job.store)}
    Record("classify", operands, digests([aggregated, table]), digests(tables), asdict(run.results)).write(
        record
    )
    marker.unlink(missing_ok=True)


def _records_and_audit(aggregated: Path) -> list[Path]:
    records = chain_of(aggregated)
    (audit,) = (record for record in records.values() if record.stage == "audit")
    return [*records, *map(Path, audit.outputs)]


def _write(table: pa.Table, path: Path) -> None:
    with atomic_path(path) as partial:
        pq.write_table(table, partial)
