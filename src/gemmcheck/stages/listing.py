"""The stage that records the plan: the suite's problems, and what will not be checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmcheck.runs.record import Record


def record_plan(spec: Mapping[str, Any], record: Path) -> None:
    Record("plan", spec, spec["suite_file"]).write(record)
