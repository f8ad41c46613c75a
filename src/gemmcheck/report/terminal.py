"""The summary that ends a run: at most 24 lines of 120 columns, unless more failures are asked for."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gemmcheck.errors import printable
from gemmcheck.report.document import Report
from gemmcheck.report.tallies import Row, grouped
from gemmcheck.report.wording import cause_title, counted, some_of

WIDTH, HEIGHT = 120, 24
_USUAL_FAILURES = 4  # print_max's default
_MOST_NOTES = 4  # on one topic


def conclusion(report_json: Path, print_max: int) -> tuple[bool, str]:
    """Whether the run with this report.json has passed, and its summary."""
    report = json.loads(report_json.read_bytes())
    return report["verdict"] == "expected", summary(report, report_json.with_suffix(".html"), print_max)


def summary(report: Report, html: Path, print_max: int) -> str:
    """It lists `print_max` failures, or with -1 all of them, and then cuts no line."""
    if print_max < 0:
        lines = [printable(text) for text, _ in _lines(report, None, None)]
    else:
        notes = _MOST_NOTES if _fits(report, _MOST_NOTES) else 1
        highest = 2 if _fits(report, notes) else 1
        lines = [_fitted(text, min(height, highest)) for text, height in _lines(report, notes, print_max)]
    return "\n".join([*lines, f"Report: {printable(str(html))}\n"])


def _fits(report: Report, notes: int) -> bool:
    """Whether the usual summary leaves a line for the report's path."""
    lines = _lines(report, notes, _USUAL_FAILURES)
    return sum(math.ceil(len(_fitted(*line)) / WIDTH) for line in lines) < HEIGHT


def _lines(report: Report, notes: int | None, failures: int | None) -> list[tuple[str, int]]:
    """Lines, and how high each may be."""
    verdict = f"{report['verdict']} (suite {report['suite']}, run {report['run_id']})"
    opening = [report["headline"], _labelled("verdict", verdict), *map(_origin, report["origins"])]
    return [*((line, 1) for line in [*opening, *_notes(report, notes)]), *_failures(report, failures)]


def _labelled(label: str, text: str) -> str:
    return f"  {label:<11}{text}"


def _origin(origin: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in origin["verdicts"].items() if count)
    return _labelled(origin["origin"] or "none", f"{counts} ({origin['meaning']})")


def _notes(report: Report, most: int | None) -> Iterator[str]:
    for topic, notes in grouped(report["notes"], lambda note: note["topic"]).items():
        texts = [note["text"] for note in notes]
        if most and len(texts) > most:
            texts[most - 1 :] = [f"{texts[most - 1]} The report has {len(texts) - most:,} more."]
        yield from (_labelled(topic, text) for text in texts)


def _failures(report: Report, most: int | None) -> Iterator[tuple[str, int]]:
    """Every cause gets one example before any gets a second."""
    causes = report["causes"]
    turns = zip_longest(*(cause["rows"] for cause in causes))
    shown = set([index for turn in turns for index in turn if index is not None][:most])
    for cause in causes[:most]:
        yield f"{cause['verdict']}, {cause_title(cause)}", 1
        yield from ((_failure(report["rows"][index]), 2) for index in cause["rows"] if index in shown)
    if hidden := sum(len(cause["rows"]) for cause in causes) - len(shown):
        kinds = dict.fromkeys(kind for cause in causes[len(shown) :] for kind in cause["kinds"])
        others = f", among them {some_of(kinds)}" if kinds else ""
        yield f"{counted(hidden, 'failure')} not shown{others}; print_max=-1 lists all.", 1


def _failure(row: Row) -> str:
    name = "/".join(filter(None, [row["kernel"], row["problem"]]))
    sentences = row["causes"].replace("\n", "; ")
    names_itself = not row["problem"] or row["problem"] in sentences
    return f"  {sentences}" if names_itself else f"  {name}: {sentences}"


def _fitted(text: str, height: int) -> str:
    """The middle goes, since a sentence tends to start with a long path and end with the cause."""
    text, room = printable(text), height * WIDTH
    head = room // 2
    return text if len(text) <= room else f"{text[:head]}...{text[head + 3 - room :]}"
