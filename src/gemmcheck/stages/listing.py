"""The stage that records the plan: the suite's problems, and what will not be checked."""

from dataclasses import asdict
from pathlib import Path

from gemmcheck.runs.jobs import PlanJob
from gemmcheck.runs.record import Record


def record_plan(job: PlanJob, record: Path) -> None:
    Record("plan", asdict(job), job.suite_file).write(record)
