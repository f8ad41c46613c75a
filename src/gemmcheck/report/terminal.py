"""The summary that ends a run."""

from pathlib import Path

from gemmcheck.report.document import Report


def summary(report: Report, html: Path, print_max: int) -> str:
    failures = [row for row in report["rows"] if row["verdict"] != "expected"]
    lines = [f"{row['verdict']} {row['problem']} {row['kernel']}: {row['causes']}" for row in failures]
    return "\n".join(
        [report["headline"], *lines[: None if print_max < 0 else print_max], f"Report: {html}\n"]
    )
