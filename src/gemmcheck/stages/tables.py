"""The stages that gather rows into a table, and classify it against earlier runs."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.schema import comparisons_table
from gemmcheck.baselines.store import Store
from gemmcheck.provenance.atomic import atomic_path
from gemmcheck.provenance.chain import chain_of
from gemmcheck.provenance.record import Record, digests, read_record


def aggregate_rows(plan: Path, audit: Path, table: Path, record: Path) -> None:
    spec = read_record(plan).operands
    read = digests([plan, audit, *map(Path, spec["after"])])
    rows = [
        result["row"] | {"record_sha256": read[compared]}
        for compared in spec["after"]
        for result in read_record(Path(compared)).results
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
        "run_started": datetime.now(UTC),
    }
    _write(comparisons_table([{"record_sha256": read[str(plan)]} | row | run for row in rows]), table)
    Record("aggregate", {"code": spec["code"]}, read, digests([table])).write(record)


def classify_rows(plan: Path, aggregated: Path, comparisons: Path, baselines: Path, record: Path) -> None:
    spec = read_record(plan).operands
    (rows,) = map(Path, read_record(aggregated).outputs)
    store = Store(Path(spec["store"]["folder"])) if spec["store"] else None
    attachments = [*chain_of(aggregated), Path(spec["device"]["file"])] if store else []
    for table, path in zip(
        classify_run(pq.read_table(rows), store, attachments), (comparisons, baselines), strict=True
    ):
        _write(table, path)
    operands = {"code": spec["code"], "store": spec["store"]}
    Record("classify", operands, digests([aggregated, rows]), digests([comparisons, baselines])).write(record)


def _unknown(kind: str, sentence: str) -> dict[str, str]:
    return {"verdict": "unknown", "causes": sentence, "cause_kinds": kind}


def _write(table: Any, path: Path) -> None:
    with atomic_path(path) as partial:
        pq.write_table(table, partial)
