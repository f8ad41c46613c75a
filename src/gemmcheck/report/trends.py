"""A suite's latest runs in the store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from gemmcheck.baselines.rule import WATCHED
from gemmcheck.baselines.schema import BASELINE_KEY
from gemmcheck.baselines.store import Store
from gemmcheck.report.tallies import ORIGINS, Row
from gemmcheck.verdicts import VERDICTS

MOST_RUNS = 30
_METRICS = tuple(watched.metric for watched in WATCHED)
_Series = dict[str, list[float | None]]


@dataclass(frozen=True)
class Trends:
    """Runs, oldest first. Each baseline has a value of each watched metric, or None, for each of them."""

    runs: list[dict[str, Any]] = field(default_factory=list)
    series: dict[tuple[str, ...], _Series] = field(default_factory=dict)

    def of(self, row: Row) -> _Series | None:
        return self.series.get(tuple(row[name] for name in BASELINE_KEY))


def trends_until(store: Store, row: Row) -> Trends:
    """Up to the run that this row belongs to, so that writing an old report again shows no later run."""
    names = ["run_id", "run_started", "verdict", *BASELINE_KEY, *_METRICS]
    history = store.history(names, hw=row["hw"], suite=row["suite"])
    history = history.filter(pc.less_equal(history["run_started"], row["run_started"]))
    starts = history.group_by("run_id").aggregate([("run_started", "min")]).to_pylist()
    starts = sorted(starts, key=lambda run: (run["run_started_min"], run["run_id"]))[-MOST_RUNS:]
    places = {run["run_id"]: place for place, run in enumerate(starts)}
    latest = history.filter(pc.field("run_id").isin(list(places))).drop_columns("run_started").to_pydict()
    counts = Counter(zip(latest["run_id"], latest["origin"], latest["verdict"], strict=True))
    runs = [
        {"run_id": run["run_id"], "started": run["run_started_min"], "origins": _tally(counts, run["run_id"])}
        for run in starts
    ]
    return Trends(runs, _series(latest, [places[run_id] for run_id in latest["run_id"]], len(runs)))


def _tally(counts: Counter[tuple[Any, ...]], run_id: str) -> list[dict[str, Any]]:
    tallies = {origin: {v: counts[run_id, origin, v] for v in VERDICTS} for origin in ORIGINS}
    return [{"origin": origin, "verdicts": tally} for origin, tally in tallies.items() if any(tally.values())]


def _series(
    columns: dict[str, list[Any]], places: Sequence[int], runs: int
) -> dict[tuple[str, ...], _Series]:
    keys = list(zip(*(columns[name] for name in BASELINE_KEY), strict=True))
    series: dict[tuple[str, ...], _Series] = {key: {m: [None] * runs for m in _METRICS} for key in set(keys)}
    for metric in _METRICS:
        for key, place, value in zip(keys, places, columns[metric], strict=True):
            series[key][metric][place] = value and float(f"{value:.3g}")
    return series
