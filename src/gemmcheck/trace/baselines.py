"""The figures of baselines.parquet, and the drift bounds that follow from them."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import pyarrow as pa

from gemmcheck.baselines import rule
from gemmcheck.baselines.aggregate import aggregate
from gemmcheck.baselines.schema import BASELINE_KEY, METRICS
from gemmcheck.trace.runs import Row
from gemmcheck.trace.tree import Node, derived

Key = tuple[str, ...]
BOUNDS = {watched.bound: watched for watched in rule.WATCHED}
SIZES = ("m", "n", "k", "batch")
# For each column that is made from a baseline's rows: the column that it reads, its formula and meaning.
GATHERED = {
    "count": ("verdict", "size({runs})", "expected rows since the last acceptance"),
    **{f"{name}_{end}": (name, f"{end}({{runs}})", None) for name in METRICS for end in ("min", "max")},
    **{
        watched.level: (
            watched.metric,
            "level({runs})",
            f"the first run's value, until a stretch of {rule.STRETCH} lowers it; see docs/baselines.md",
        )
        for watched in rule.WATCHED
    },
}


class BaselineTracer:
    """The baselines that a history gives."""

    def __init__(self, history: pa.Table) -> None:
        self._history = history

    @cached_property
    def _baselines(self) -> pa.Table:
        return aggregate(self._history)

    @cached_property
    def _places(self) -> tuple[dict[Key, list[int]], dict[Key, list[int]]]:
        return _places_by_key(self._baselines), _places_by_key(self._history)

    def cell(self, key: Row, column: str) -> Node:
        in_baselines, in_history = (places[tuple(key[n] for n in BASELINE_KEY)] for places in self._places)
        metric, formula, note = (column, "last({runs})", None) if column in SIZES else GATHERED[column]
        if not in_baselines:
            return Node(column, note="the store no longer holds the rows of this baseline")
        (baseline,) = self._baselines.take(in_baselines).to_pylist()
        members = set(baseline["runs"])
        rows = self._history.take(in_history).sort_by([("run_started", "ascending"), ("run_id", "ascending")])
        runs = tuple(
            _stored_run(row, metric)
            for row in rows.to_pylist()
            if row["run_id"] in members and row["verdict"] == "expected"
        )
        about = f"{metric}, oldest first; trace any of them with --store and --run-id"
        return derived(
            column, baseline[column], formula, note, lambda name: Node(name, note=about, operands=runs)
        )

    def bound(self, row: Row, column: str, of_row: Callable[[str], Node]) -> Node:
        watched = BOUNDS[column]
        level = self.cell(row, watched.level)
        constants = {
            "allowance": watched.allowance,
            "least_margin": rule.LEAST_MARGIN,
            "scatter": rule.SCATTER,
        }
        nodes = {
            name: Node(name, value, source={"kind": "constant", "derived in": "docs/baselines.md"})
            for name, value in constants.items()
        } | {level.name: level}
        count = f"{{elements}} * ({{{watched.metric}}} / {{{watched.peak}}})**{watched.power}"
        formula = (
            f"{{{level.name}}} * {{allowance}} * max({{least_margin}}, 1 / (1 - {{scatter}} / sqrt({count})))"
        )
        note = "above it, an output within its limit has drifted"
        if not math.isclose(again := rule.bound(watched, level.value, row) or 0.0, row[column]):
            note += (
                f"\nThese operands give {again:.9g}: an earlier run was rewritten, or the rule has changed."
            )
        return derived(column, row[column], formula, note, lambda name: nodes.get(name) or of_row(name))


def _places_by_key(table: pa.Table) -> dict[Key, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(zip(*(table[name].to_pylist() for name in BASELINE_KEY), strict=True)):
        places[key].append(place)
    return places


def _stored_run(row: Row, metric: str) -> Node:
    return Node(
        row["run_id"], row[metric], source={"kind": "run", "sha256 of its output": row["output_sha256"]}
    )
