"""The stage that decides whether a run has passed."""

import json
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.files.digests import file_digest
from gemmcheck.report.terminal import summary
from gemmcheck.runs.record import read_record


def gate(reported: Path, summary_file: Path, print_max: int) -> bool:
    """Whether at least one output was checked, and all are `expected`. `print_max` shapes the summary."""
    files = {Path(file): sha256 for file, sha256 in read_record(reported).outputs.items()}
    for path, sha256 in files.items():
        if file_digest(path) != sha256:
            raise InputError(f"{path} was edited after it was written; delete it, and run again")
    by_suffix = {path.suffix: path for path in files}
    report = json.loads(by_suffix[".json"].read_bytes())
    summary_file.write_text(summary(report, by_suffix[".html"], print_max), encoding="utf-8")
    return bool(report["verdict"] == "expected")
