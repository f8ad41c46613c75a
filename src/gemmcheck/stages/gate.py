"""The stage that decides whether a run has passed."""

import sys
from pathlib import Path

from gemmcheck.report.terminal import conclusion


def gate(report: Path, summary: str, print_max: int) -> None:
    """Writes the summary, and exits with 1 unless something was checked and all of it is `expected`."""
    passed, text = conclusion(report, print_max)
    Path(summary).write_text(text, encoding="utf-8")
    if not passed:
        sys.exit(1)
