"""The sentences that the summary and the reports share."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from gemmcheck.outputs.origins import STAND_INS
from gemmcheck.report.tallies import Row, by_reason, was_checked
from gemmcheck.verdicts import Verdict, worst

_STAND_IN_NAMES = {"host": "the host CPU", "emulated": "the emulator"}
_MEANINGS: dict[Verdict, str] = {
    "likely_bug": "no plausible arithmetic explains some outputs",
    "suspicious": "some outputs are less accurate than declared, or have drifted",
    "unknown": "some outputs could not be checked",
    "expected": "every output is within the rounding of its arithmetic",
}
_MOST_NAMES = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(islice(names, _MOST_NAMES)) + more


def checked_origins(rows: Sequence[Row]) -> set[str]:
    return {row["origin"] for row in rows if was_checked(row)}


def headline(hw: str, verdict: Verdict, rows: Sequence[Row], unrequested: bool) -> str:
    """The first line. It never lets a stand-in's verdict pass for the device's."""
    origins = checked_origins(rows)
    if origins.difference(STAND_INS):
        own = worst(row["verdict"] for row in rows if row["origin"] not in STAND_INS)
        if own != verdict:
            return f"{verdict} in a stand-in's output, and {own} on {hw}."
        return f"{verdict} on {hw}: {_MEANINGS[verdict]}."
    if not origins:
        return f"No {hw} output was checked, and nothing stood in."
    who = " and ".join(_STAND_IN_NAMES[origin] for origin in STAND_INS if origin in origins)
    return f"No {hw} output was checked: {who} stood in{', as no outputs or kernel was named' * unrequested}."


def cause_title(cause: Mapping[str, Any]) -> str:
    """For example "k_range: 12 measured outputs of a, b and c"."""
    outputs = counted(len(cause["rows"]), f"{cause['origin']} output" if cause["origin"] else "problem")
    kernels = f" of {some_of(cause['kernels'])}" if cause["kernels"] else ""
    return f"{' + '.join(cause['kinds'])}: {outputs}{kernels}"


def notes(hw: str, rows: Sequence[Row], skipped: Sequence[Row], store: Row | None) -> list[dict[str, str]]:
    """What was not checked or only assumed, and what stands out among the speeds."""
    texts = {
        "unchecked": _unchecked(rows),
        "assumed": _assumed(hw, rows),
        "skipped": _skipped(skipped),
        "baseline": _without_baseline(rows, store["folder"]) if store else [],
        "too fast": _above_peak(rows),
        "fastest": _fastest(rows),
    }
    return [{"topic": topic, "text": text} for topic, found in texts.items() for text in found]


def _unchecked(rows: Sequence[Row]) -> list[str]:
    if not rows:
        return ["The suite left no problem to check, so the run fails."]
    kinds = Counter((row["cause_kinds"], row["origin"]) for row in rows if row["verdict"] == "unknown")
    listed = (f"{count:,} {kind} ({origin or 'no output'})" for (kind, origin), count in kinds.most_common())
    return [f"{', '.join(listed)}; each fails the run."] if kinds else []


def _assumed(hw: str, rows: Sequence[Row]) -> list[str]:
    types = sorted({row["type"] for row in rows if row["model_assumed"]})
    sentence = (
        f"{hw} has no matrix-unit model for {some_of(types)}, so the limits assume the loosest known unit."
    )
    return [sentence] if types else []


def _skipped(skipped: Sequence[Row]) -> list[str]:
    return [
        f"{', '.join(types)} ({counted(types.total(), 'problem')}): {reason}."
        for reason, types in by_reason(skipped).items()
    ]


def _without_baseline(rows: Sequence[Row], store: str) -> list[str]:
    """That fails nothing, but a mistyped or unmounted store would otherwise go unnoticed."""
    new = sum(row["verdict"] == "expected" and not row["last_good_run"] for row in rows)
    return [f"{counted(new, 'output')} had no baseline to drift from in {store}."] if new else []


def _above_peak(rows: Sequence[Row]) -> list[str]:
    if not (flagged := [row for row in rows if row["above_peak"]]):
        return []
    furthest = max(flagged, key=lambda row: row["share_of_peak"])
    return [f"{counted(len(flagged), 'output')} above the peak; doubt the timing. {_speed(furthest)}"]


def _fastest(rows: Sequence[Row]) -> list[str]:
    """A wrong output, or an impossible time, sets no record."""
    timed = [row for row in rows if row["tflops"] and row["verdict"] == "expected" and not row["above_peak"]]
    return [_speed(max(timed, key=lambda row: row["tflops"]))] if timed else []


def _speed(row: Row) -> str:
    share = f", {row['share_of_peak']:.0%} of peak" if row["share_of_peak"] else ""
    return f"{row['tflops']:.4g} TFLOP/s{share}, {row['verdict']}: {row['kernel']}/{row['problem']}"
