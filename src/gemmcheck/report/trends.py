"""A suite's latest runs in the store."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import pyarrow.compute as pc

from gemmcheck.baselines.rule import WATCHED
from gemmcheck.baselines.schema import BASELINE_KEY
from gemmcheck.baselines.store import Store
from gemmcheck.report.tallies import ORIGINS
from gemmcheck.runs.rows import Row
from gemmcheck.verdicts import VERDICTS, worst

MOST_RUNS = 30
_METRICS = tuple(watched.metric for watched in WATCHED)
_Series = dict[str, list[float | None]]


@dataclass(frozen=True)
class Trends:
    """Runs, oldest first. Each baseline has a value of each watched metric, or None, for each of them."""

    runs: list[dict[str, Any]] = field(default_factory=list)
    series: dict[tuple[str | None, ...], _Series] = field(default_factory=dict)  # by Row.key


def trends_until(store: Store, row: Row) -> Trends:
    """The trends up to this row's run, so that an old report that is written again shows no later one."""
    names = ["run_id", "run_started", "verdict", "elements", *BASELINE_KEY, *_METRICS]
    history = store.history(names, hw=str(row.hw), suite=str(row.suite))
    history = history.filter(pc.less_equal(history["run_started"], row.run_started))
    firsts = history.group_by("run_id").aggregate([("run_started", "min")]).to_pydict()
    starts = sorted(zip(firsts["run_started_min"], firsts["run_id"], strict=True))[-MOST_RUNS:]
    places = {run_id: place for place, (_, run_id) in enumerate(starts)}
    latest = history.filter(pc.field("run_id").isin(list(places))).drop_columns("run_started").to_pydict()
    checked = set(compress(latest["run_id"], latest["elements"]))  # empty outputs alone pass no run
    counts = Counter(
        (run_id, origin, verdict if run_id in checked else worst([verdict, "unknown"]))
        for run_id, origin, verdict in zip(latest["run_id"], latest["origin"], latest["verdict"], strict=True)
    )
    runs = [{"run_id": name, "started": started, "origins": _tally(counts, name)} for started, name in starts]
    series: dict[tuple[str | None, ...], _Series]
    series = defaultdict(lambda: {metric: [None for _ in runs] for metric in _METRICS})
    keys = list(zip(latest["problem"], latest["kernel"], latest["origin"], strict=True))
    for metric in _METRICS:
        for key, run_id, value in zip(keys, latest["run_id"], latest[metric], strict=True):
            series[key][metric][places[run_id]] = value and float(f"{value:.3g}")
    return Trends(runs, series)


def _tally(counts: Counter[tuple[Any, ...]], run_id: str) -> list[dict[str, Any]]:
    tallies = {origin: {v: counts[run_id, origin, v] for v in VERDICTS} for origin in ORIGINS}
    return [{"origin": origin, "verdicts": tally} for origin, tally in tallies.items() if any(tally.values())]
