"""The summary that ends a run: at most 30 lines of 120 columns, unless more failures are asked for."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gemmcheck.errors import printable
from gemmcheck.report.document import Report
from gemmcheck.report.tallies import Row, grouped
from gemmcheck.report.wording import cause_title, counted, some_of

WIDTH = 120
_MOST_NOTES = 4  # on one topic


def summary(report: Report, html: Path, print_max: int) -> str:
    """It lists `print_max` failures, or with -1 all of them, and then cuts no line."""
    verdict = f"{report['verdict']} (suite {report['suite']}, run {report['run_id']})"
    lines = [(report["headline"], 1), (_labelled("verdict", verdict), 1)]
    lines += [(_origin(origin), 1) for origin in report["origins"]]
    lines += [(line, 1) for line in _notes(report, None if print_max < 0 else _MOST_NOTES)]
    lines += _failures(report, None if print_max < 0 else print_max)
    shown = (printable(text) if print_max < 0 else _fitted(text, height) for text, height in lines)
    return "\n".join([*shown, f"Report: {printable(str(html))}\n"])


def _labelled(label: str, text: str) -> str:
    return f"  {label:<11}{text}"


def _origin(origin: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in origin["verdicts"].items() if count)
    return _labelled(origin["origin"] or "none", f"{counts} ({origin['meaning']})")


def _notes(report: Report, most: int | None) -> Iterator[str]:
    for topic, notes in grouped(report["notes"], lambda note: note["topic"]).items():
        texts = [note["text"] for note in notes]
        if most and len(texts) > most:
            texts[most - 1 :] = [f"and {len(texts) - most + 1:,} more, in the report"]
        yield from (_labelled(topic, text) for text in texts)


def _failures(report: Report, most: int | None) -> Iterator[tuple[str, int]]:
    """Lines, and how high each may be. Every cause gets one example before any gets a second."""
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
