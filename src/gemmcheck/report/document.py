"""A run's report as plain data, from which every other form is made."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmcheck.judge.verdicts import VERDICTS, worst
from gemmcheck.kernels.origins import STAND_INS
from gemmcheck.report.plain import plain

Report = dict[str, Any]


def report_of(
    plan: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    details: Mapping[tuple[str, str], Mapping[str, Any]],
) -> Report:
    verdicts = Counter(row["verdict"] for row in rows)
    hw, verdict = plan["device"]["key"], worst(verdicts)
    headline = f"{verdict}: {verdicts['expected']} of {len(rows)} outputs are expected on {hw}"
    if all(row["origin"] in STAND_INS or row["elements"] is None for row in rows):
        headline = f"No {hw} output was checked. {headline}"
    ordered = sorted(rows, key=lambda row: VERDICTS.index(row["verdict"]))
    return {
        "headline": headline,
        "verdict": verdict,
        "hw": hw,
        "suite": plan["suite"],
        "run_id": plan["run_id"],
        "stand_in": plan["stand_in"],
        "skipped": plan["skipped"],
        "rows": [{**row, **details.get((row["problem"], row["kernel"]), {})} for row in ordered],
    }


def write_json(report: Report, path: Path) -> None:
    path.write_text(json.dumps(plain(report), indent=1, allow_nan=False), encoding="utf-8")
