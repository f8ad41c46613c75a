"""A run's report as plain data, from which every other form is made. report.schema.json describes it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gemmcheck.outputs.origins import STAND_INS
from gemmcheck.report import tallies, wording
from gemmcheck.report.plain import plain
from gemmcheck.report.tallies import Row
from gemmcheck.verdicts import VERDICTS, worst

Report = dict[str, Any]
FORMAT_VERSION = 1
_Row = TypeVar("_Row", bound=Row)


def report_of(
    plan: Mapping[str, Any], rows: Sequence[Row], device: Mapping[str, Any], runs: Sequence[Row] = ()
) -> Report:
    """`rows` are those of comparisons.parquet with their details, and `runs` are the store's latest."""
    hw, verdict = plan["device"]["key"], worst(row["verdict"] for row in rows)
    rows = [{**row, "trace_command": _trace_command(plan["folder"], row)} for row in worst_first(rows)]
    report: Report = plain(
        {
            "format_version": FORMAT_VERSION,
            "headline": wording.headline(hw, verdict, rows, plan["stand_in"]),
            "verdict": verdict,
            "device_checked": bool(wording.checked_origins(rows).difference(STAND_INS)),
            "stand_in": plan["stand_in"],
            "hw": hw,
            "suite": plan["suite"],
            "run_id": plan["run_id"],
            "folder": plan["folder"],
            "origins": tallies.by_origin(rows),
            "notes": wording.notes(hw, rows, plan["skipped"], plan["store"]),
            "causes": tallies.by_cause(rows),
            "skipped": plan["skipped"],
            "rows": rows,
            "runs": runs,
            "device": device,
        }
    )
    return report


def write_json(report: Report, path: Path) -> None:
    path.write_text(json.dumps(report, allow_nan=False) + "\n", encoding="utf-8")


def worst_first(rows: Sequence[_Row]) -> list[_Row]:
    return sorted(
        rows,
        key=lambda row: (
            VERDICTS.index(row["verdict"]),
            -(row["error_over_limit"] or 0),
            -(row["mismatches"] or 0),
        ),
    )


def _trace_command(folder: str, row: Row) -> str:
    options = {"problem": tallies.name_of(row), "kernel": row["kernel"], "column": "verdict"}
    words = (f"--{option}={value}" for option, value in options.items() if value)
    return shlex.join(["gemmcheck", "trace", folder, *words])
