"""The stage that writes the reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gemmcheck.baselines.store import Store
from gemmcheck.devices.document import read_document
from gemmcheck.provenance.chain import chain_of
from gemmcheck.provenance.record import Record, digests
from gemmcheck.report.document import report_of, worst_first, write_json
from gemmcheck.report.html import write_html
from gemmcheck.report.junit import write_junit
from gemmcheck.report.tracing.cells import Tracer
from gemmcheck.report.tracing.runs import run_in_folder
from gemmcheck.report.tracing.tree import as_text
from gemmcheck.report.trends import Trends, trends_until

TRACED = 100  # so many of the worst rows carry their whole trace, and the rest the command that prints it


def write_reports(classified: Path, html: Path, json: Path, junit: Path, record: Path) -> None:
    records = chain_of(classified).values()
    (plan,) = (found.operands for found in records if found.stage == "plan")
    comparisons, audit = html.with_name("comparisons.parquet"), html.with_name("audit.parquet")
    run = run_in_folder(html.parent)
    rows = worst_first(run.comparisons.to_pylist())
    details = {
        (result["row"]["problem"], result["row"]["kernel"]): result["details"]
        for found in records
        if found.stage == "compare"
        for result in found.results
    }
    trends = trends_until(Store(plan["store"]["folder"]), rows[0]) if plan["store"] and rows else Trends()
    tracer = Tracer(run)
    for row in rows[:TRACED]:
        row["trace"] = as_text(tracer.trace(row))
    for row in rows:
        row |= details.get((row["problem"], row["kernel"]), {}) | {"history": trends.of(row)}
    report = report_of(plan, rows, _audited(plan["device"], audit), trends.runs)
    write_html(report, html)
    write_json(report, json)
    write_junit(report, junit)
    read = digests([classified, comparisons, audit])
    Record("report", {"code": plan["code"]}, read, digests([html, json, junit])).write(record)


def _audited(device: Mapping[str, Any], audit: Path) -> dict[str, Any]:
    figures = pq.ParquetFile(audit).read().to_pylist()
    return {
        **device,
        "figures": [figure for figure in figures if figure["file"] == device["file"]],
        "sources": read_document(Path(device["file"])).get("Sources", {}),
    }
