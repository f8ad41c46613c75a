"""The stages that gather rows into a table, and classify it against earlier runs."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gemmcheck.baselines.aggregate import COLUMNS
from gemmcheck.baselines.runs import classify_run, earlier_rows
from gemmcheck.baselines.schema import comparisons_table
from gemmcheck.baselines.store import Store
from gemmcheck.files.atomic import atomic_path
from gemmcheck.runs.chain import chain_of
from gemmcheck.runs.copies import copies_of
from gemmcheck.runs.record import Record, digests, read_record
from gemmcheck.trace.runs import HISTORY


def aggregate_rows(plan: Path, audit: Path, table: Path, record: Path) -> None:
    spec = read_record(plan).operands
    read = digests([plan, audit, *map(Path, spec["after"])])
    rows = gathered_rows(spec, read, str(plan), str(audit), lambda name: read_record(Path(name)))
    started = datetime.now(UTC)
    _write(comparisons_table([row | {"run_started": started} for row in rows]), table)
    folder = Path(spec["folder"])
    # Old copies go last, since they may be the very files that this run was given.
    copies = [copy.make() for copy in copies_of(spec).values()]
    for outdated in set(folder.glob("sources/*/*")).difference(copies):
        outdated.unlink()
    written = digests([table, *copies])
    # An earlier run may have left outputs here, which nobody has added to this one.
    present = {"outputs_present": sorted(map(str, folder.glob("outputs/*/*")))}
    Record("aggregate", {"code": spec["code"]}, read, written, present).write(record)


def gathered_rows(
    spec: Mapping[str, Any], read: Mapping[str, str], plan: str, audit: str, record: Callable[[str], Record]
) -> list[dict[str, Any]]:
    """A row for each output, stray file and unsupported problem. `read` has the records' digests."""
    rows = [
        result["row"] | {"record_sha256": read[compared]}
        for compared in spec["after"]
        for result in record(compared).results
    ]
    for stray in spec["strays"]:
        source = {"file": stray["file"], "kernel": stray["kernel"], "origin": "supplied"}
        rows.append(source | _unknown("stray", f"{stray['file']}: {stray['reason']}"))
    (suite_file,) = spec["suite_file"]
    for entry in spec["unsupported"]:
        place = f"{suite_file}, line {entry['line']}" if entry["line"] else suite_file
        sizes = {name: size for name in ("m", "n", "k", "batch") if abs((size := entry[name]) or 0) < 2**63}
        rows.append(sizes | _unknown("unsupported", f"{place}: {entry['description']}: {entry['reason']}"))
    run = {
        "run_id": spec["run_id"],
        "hw": spec["device"]["key"],
        "suite": spec["suite"],
        "plan_sha256": read[plan],
        "audit_sha256": read[audit],
    }
    return [{"record_sha256": read[plan]} | row | run for row in rows]


def classify_rows(plan: Path, aggregated: Path, comparisons: Path, baselines: Path, record: Path) -> None:
    spec = read_record(plan).operands
    rows, *copies = map(Path, read_record(aggregated).outputs)
    store = Store(Path(spec["store"]["folder"])) if spec["store"] else None
    attachments = [*_records_and_audit(aggregated), *copies] if store else []
    run, standing = classify_run(pq.read_table(rows), store, attachments)
    tables = {comparisons: run, baselines: standing, record.with_name(HISTORY): _behind(run, standing, store)}
    for path, table in tables.items():
        _write(table, path)
    operands = {"code": spec["code"], "store": spec["store"]}
    Record("classify", operands, digests([aggregated, rows]), digests(tables)).write(record)


def _records_and_audit(aggregated: Path) -> list[Path]:
    records = chain_of(aggregated)
    (audit,) = (record for record in records.values() if record.stage == "audit")
    return [*records, *map(Path, audit.outputs)]


def _behind(run: pa.Table, baselines: pa.Table, store: Store | None) -> pa.Table:
    """The stored rows that this run's bounds and baselines came from, so that an audit needs no store."""
    if store is None or not run.num_rows:
        return run.select(COLUMNS).slice(0, 0)
    used = {*pc.list_flatten(baselines["runs"]).unique().to_pylist(), *run["last_good_run"].to_pylist()}
    is_used = pc.field("run_id").isin(pa.array(used, pa.string()))
    return earlier_rows(run, store).filter(is_used & (pc.field("verdict") == "expected"))


def _unknown(kind: str, sentence: str) -> dict[str, str]:
    return {"verdict": "unknown", "causes": sentence, "cause_kinds": kind}


def _write(table: Any, path: Path) -> None:
    with atomic_path(path) as partial:
        pq.write_table(table, partial)
