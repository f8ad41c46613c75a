"""The stage that writes the reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gemmcheck.baselines.store import Store
from gemmcheck.devices.document import read_document
from gemmcheck.provenance.chain import chain_of
from gemmcheck.provenance.record import Record, digests
from gemmcheck.report.document import report_of, write_json
from gemmcheck.report.html import write_html
from gemmcheck.report.junit import write_junit
from gemmcheck.report.trends import Trends, trends_until


def write_reports(classified: Path, html: Path, json: Path, junit: Path, record: Path) -> None:
    records = chain_of(classified).values()
    (plan,) = (found.operands for found in records if found.stage == "plan")
    comparisons, audit = html.with_name("comparisons.parquet"), html.with_name("audit.parquet")
    rows = _rows_of(comparisons)
    details = {
        (result["row"]["problem"], result["row"]["kernel"]): result["details"]
        for found in records
        if found.stage == "compare"
        for result in found.results
    }
    trends = trends_until(Store(plan["store"]["folder"]), rows[0]) if plan["store"] and rows else Trends()
    for row in rows:
        row |= details.get((row["problem"], row["kernel"]), {}) | {"history": trends.of(row)}
    report = report_of(plan, rows, _audited(plan["device"], audit), trends.runs)
    write_html(report, html)
    write_json(report, json)
    write_junit(report, junit)
    read = digests([classified, comparisons, audit])
    Record("report", {"code": plan["code"]}, read, digests([html, json, junit])).write(record)


def _rows_of(table: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = pq.ParquetFile(table).read().to_pylist()  # read_table would import pandas
    return rows


def _audited(device: Mapping[str, Any], audit: Path) -> dict[str, Any]:
    return {
        **device,
        "figures": [figure for figure in _rows_of(audit) if figure["file"] == device["file"]],
        "sources": read_document(Path(device["file"])).get("Sources", {}),
    }
