"""The stage that writes the reports."""

from pathlib import Path

import pyarrow.parquet as pq

from gemmcheck.provenance.chain import chain_of
from gemmcheck.provenance.record import Record, digests
from gemmcheck.report.document import report_of, write_json
from gemmcheck.report.html import write_html
from gemmcheck.report.junit import write_junit


def write_reports(classified: Path, html: Path, json: Path, junit: Path, record: Path) -> None:
    records = chain_of(classified)
    (plan,) = (found.operands for found in records.values() if found.stage == "plan")
    details = {
        (result["row"]["problem"], result["row"]["kernel"]): result["details"]
        for found in records.values()
        if found.stage == "compare"
        for result in found.results
    }
    comparisons = html.with_name("comparisons.parquet")
    report = report_of(plan, pq.read_table(comparisons).to_pylist(), details)
    write_html(report, html)
    write_json(report, json)
    write_junit(report, junit)
    Record(
        "report", {"code": plan["code"]}, digests([classified, comparisons]), digests([html, json, junit])
    ).write(record)
