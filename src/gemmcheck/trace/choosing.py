"""From what a user typed to one run, one row or one device figure."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from gemmcheck.baselines.schema import BASELINE_KEY, RUN
from gemmcheck.baselines.store import Store
from gemmcheck.errors import InputError, printable, unknown_name
from gemmcheck.report.tallies import name_of
from gemmcheck.trace.baselines import GATHERED, SIZES
from gemmcheck.trace.cells import Tracer
from gemmcheck.trace.runs import Row, Run, run_in_store
from gemmcheck.trace.tree import Node

Typed = Mapping[str, str | None]  # by option
_MOST_LISTED = 40
_AUDIT_COLUMNS = ("value", "recomputed")


def stored_run(store: Store, typed: Typed) -> Run:
    if not (runs := store.history(RUN).group_by(RUN).aggregate([]).to_pylist()):
        raise InputError(f"{store.path}: holds no runs")
    run = _one(runs, {name: typed.get(name) for name in RUN})
    return run_in_store(store, store.history(None, **run))


def trace_cell(run: Run, typed: Typed, column: str) -> Node:
    """`typed` may hold problem, kernel and origin. A stray file's row goes by the file's path."""
    rows = [] if column in GATHERED else run.comparisons.to_pylist()
    if column in (*GATHERED, *SIZES):  # the baselines include those of the device's other suites
        rows += run.baselines.select(BASELINE_KEY).to_pylist()
    keys: list[Row] = [
        {"problem": name_of(row), "kernel": row["kernel"], "origin": row["origin"]} for row in rows
    ]
    try:
        key = _one(keys, {name: typed.get(name) for name in ("problem", "kernel", "origin")})
    except InputError as error:
        why = f"only an output that has been expected has a {column}; " * (column in GATHERED)
        raise InputError(f"{why}{error}") from None
    return Tracer(run).trace(rows[keys.index(key)], column)


def trace_figure(run: Run, name: str, hw: str | None, column: str | None) -> Node:
    """A figure of audit.parquet, by name or JSON path; the run's own device's unless `hw` names another."""
    column = column or "value"
    if column not in _AUDIT_COLUMNS:
        raise unknown_name("column of a device figure", column, _AUDIT_COLUMNS)
    device = Tracer(run).device(_first(run.comparisons, "audit_sha256"))
    keys: list[Row] = [
        {"hw": f["device"], "figure": f["path" if name.startswith("$") else "name"]} for f in device.figures
    ]
    key = _one(keys, {"hw": hw or _first(run.comparisons, "hw"), "figure": name})
    return device.cell(device.figures[keys.index(key)], column)


def _first(table: pa.Table, column: str) -> str | None:
    if not table.num_rows:
        raise InputError("this run has no rows")
    return table[column][0].as_py()  # type: ignore[no-any-return]


def _one(candidates: Sequence[Row], typed: Typed) -> Row:
    """Every option that was typed narrows the choice, before any that was not is asked for."""
    if not candidates:
        raise InputError("this run has no such rows")
    for option, text in typed.items():
        if text is not None:
            fitting = _fitting(text, _values(candidates, option), option)
            candidates = [candidate for candidate in candidates if candidate[option] in fitting]
    for option in typed:
        if len(values := _values(candidates, option)) > 1:
            raise InputError(f"name one with {_flag(option)}:{_listed(values)}")
    return candidates[0]


def _fitting(text: str, values: Sequence[str], option: str) -> set[str]:
    """The value itself; else, whatever the case, those that equal it, begin with it or contain it."""
    if text in values:
        return {text}
    for fits in (str.__eq__, str.startswith, str.__contains__):
        if found := {value for value in values if fits(value.lower(), text.strip().lower())}:
            return found
    raise InputError(f"{_flag(option)} {text!r} fits none of:{_listed(values)}")


def _values(candidates: Sequence[Row], option: str) -> list[str]:
    return sorted({candidate[option] for candidate in candidates} - {None})


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _listed(values: Sequence[str]) -> str:
    more = [f"and {len(values) - _MOST_LISTED:,} more"] * (len(values) > _MOST_LISTED)
    return "".join(f"\n  {printable(value)}" for value in [*values[:_MOST_LISTED], *more])
