"""The stage that writes the reports."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from gemmcheck.baselines.store import Store
from gemmcheck.report.document import Report, report_of, worst_first, write_json
from gemmcheck.report.html import write_html
from gemmcheck.report.junit import write_junit
from gemmcheck.report.trends import Trends, trends_until
from gemmcheck.runs.chain import chain_of
from gemmcheck.runs.record import Record, digests
from gemmcheck.trace.cells import Tracer
from gemmcheck.trace.runs import Row, run_in_folder, table_in
from gemmcheck.trace.tree import as_text

TRACED = 100  # so many of the worst rows carry their whole trace, and the rest the command that prints it


def write_reports(classified: Path, html: Path, json: Path, junit: Path, record: Path) -> None:
    records = chain_of(classified).values()
    plan = _only(records, "plan").operands
    store = plan["store"] and Store(plan["store"]["folder"])
    report = report_from(html.parent, records, lambda row: trends_until(store, row) if store else Trends())
    write_html(report, html)
    write_json(report, json)
    write_junit(report, junit)
    read = digests([classified, html.with_name("comparisons.parquet"), html.with_name("audit.parquet")])
    Record("report", {"code": plan["code"]}, read, digests([html, json, junit])).write(record)


def report_from(folder: Path, records: Collection[Record], trends_up_to: Callable[[Row], Trends]) -> Report:
    """From a run's tables and records, and the trends up to any one of its rows."""
    plan, run = _only(records, "plan").operands, run_in_folder(folder)
    rows = worst_first(run.comparisons.to_pylist())
    details = {
        (result["row"]["problem"], result["row"]["kernel"]): result["details"]
        for found in records
        if found.stage == "compare"
        for result in found.results
    }
    trends, tracer = trends_up_to(rows[0]) if rows else Trends(), Tracer(run)
    for row in rows[:TRACED]:
        row["trace"] = as_text(tracer.trace(row))
    for row in rows:
        row |= details.get((row["problem"], row["kernel"]), {}) | {"history": trends.of(row)}
    file = plan["device"]["file"]
    audited = {
        "figures": audited_figures(folder, file),
        "sources": _only(records, "audit").results["sources"].get(file, {}),
    }
    return report_of(plan, rows, plan["device"] | audited, trends.runs)


def audited_figures(folder: Path, device_file: str) -> list[dict[str, Any]]:
    figures = table_in((folder / "audit.parquet").read_bytes()).to_pylist()
    return [figure for figure in figures if figure["file"] == device_file]


def _only(records: Collection[Record], stage: str) -> Record:
    (found,) = (record for record in records if record.stage == stage)
    return found
