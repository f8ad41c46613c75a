"""Rows counted by origin, by cause and by reason for skipping. No count mixes origins."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from gemmcheck.verdicts import VERDICTS

Row = Mapping[str, Any]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
ORIGINS = {
    "measured": "captured on the device",
    "supplied": "your files, device unverified",
    "emulated": "a model of the device",
    "host": "this machine's CPU",
    None: "no output",
}


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def was_checked(row: Row) -> bool:
    return row["elements"] is not None


def name_of(row: Row) -> str:
    """A stray file has no problem, and an unsupported line of a suite has no file either."""
    return str(row["problem"] or row["file"] or row["causes"])


def verdict_counts(rows: Iterable[Row]) -> dict[str, int]:
    counts = Counter(row["verdict"] for row in rows)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def by_origin(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each origin's verdicts, and the least sharp of its passes."""
    groups = grouped(rows, lambda row: row["origin"])
    return [
        {
            "origin": origin,
            "meaning": meaning,
            "verdicts": verdict_counts(groups[origin]),
            "detectable_rel": max(
                (row["detectable_rel"] or 0.0 for row in groups[origin] if row["verdict"] == "expected"),
                default=None,
            ),
        }
        for origin, meaning in ORIGINS.items()
        if origin in groups
    ]


def by_cause(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The rows that are not expected, as indices, with all kernels that fail in one way together."""
    failures = (index for index, row in enumerate(rows) if row["verdict"] != "expected")
    groups = grouped(failures, lambda i: (rows[i]["verdict"], rows[i]["origin"], rows[i]["cause_kinds"]))
    causes = [
        {
            "verdict": verdict,
            "origin": origin,
            "kinds": kinds.split(",") if kinds else [],
            "kernels": sorted({rows[index]["kernel"] for index in indices} - {None}),
            "rows": indices,
        }
        for (verdict, origin, kinds), indices in groups.items()
    ]
    return sorted(causes, key=lambda cause: (VERDICTS.index(cause["verdict"]), -len(cause["rows"])))


def by_reason(skipped: Sequence[Row]) -> dict[str, Counter[str]]:
    """How many problems of each type were skipped, for each reason."""
    groups = grouped(skipped, lambda entry: entry["reason"])
    return {reason: Counter(entry["type"] for entry in entries) for reason, entries in groups.items()}


def by_unit_model(rows: Sequence[Row]) -> dict[tuple[str, bool], list[str]]:
    """The types that were judged by each model, and whether it was assumed."""
    groups = grouped(filter(was_checked, rows), lambda row: (row["unit_model"], row["model_assumed"]))
    return {model: sorted({row["type"] for row in found}) for model, found in groups.items()}
