"""Classifies a run's rows against the baselines of earlier runs."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from gemmcheck.baselines.acceptances import Identity, identity
from gemmcheck.baselines.aggregate import CIRCUMSTANCES
from gemmcheck.baselines.rule import WATCHED, Watched, bound
from gemmcheck.baselines.schema import BASELINE_KEY, comparisons_table

Row = dict[str, Any]

DRIFT = "drift"
_SHOWN_HASH_DIGITS = 12


def classify(run: pa.Table, baselines: pa.Table, accepted: Mapping[Identity, str]) -> pa.Table:
    """The run with its baseline columns filled in, and each expected row that has drifted made suspicious.

    Any earlier classification of these rows is discarded.
    """
    by_key = {_key(baseline): baseline for baseline in baselines.drop_columns("runs").to_pylist()}
    rows = [_unclassified(row) for row in run.to_pylist()]
    return comparisons_table([_classified(row, by_key.get(_key(row)), accepted) for row in rows])


def has_drifted(row: Row) -> bool:
    return DRIFT in (row["cause_kinds"] or "").split(",")


def _key(row: Row) -> Identity:
    return tuple(row[name] for name in BASELINE_KEY)


def _unclassified(row: Row) -> Row:
    row = row | dict.fromkeys(["last_good_run", "accepted_reason", *(watched.bound for watched in WATCHED)])
    if has_drifted(row):
        row["verdict"] = "expected"
        row["causes"] = row["causes"].rpartition("\n")[0]
        row["cause_kinds"] = row["cause_kinds"].rpartition(",")[0]
    return row


def _classified(row: Row, baseline: Row | None, accepted: Mapping[Identity, str]) -> Row:
    if baseline is not None:
        row = row | {"last_good_run": baseline["last_run_id"]}
    if row["verdict"] != "expected":
        return row
    if identity(row) in accepted:
        return row | {"accepted_reason": accepted[identity(row)]}
    if baseline is None:
        return row

    # The same bits are no worse for being held against a new limit.
    same_bits = row["output_sha256"] is not None and row["output_sha256"] == baseline["last_output_sha256"]
    judged = [watched for watched in WATCHED if not (same_bits and watched.uses_limit)]
    row = row | {watched.bound: bound(watched, baseline[watched.level], row) for watched in judged}
    for watched in judged:
        if row[watched.bound] is not None and row[watched.metric] > row[watched.bound]:
            return row | {
                "verdict": "suspicious",
                "causes": "\n".join(filter(None, [row["causes"], _sentence(watched, row, baseline)])),
                "cause_kinds": ",".join(filter(None, [row["cause_kinds"], DRIFT])),
            }
    return row


def _sentence(watched: Watched, row: Row, baseline: Row) -> str:
    value, level = row[watched.metric], baseline[watched.level]
    rise = f"{value / level:.1f} times its baseline of {level:.3g}" if level else "where its baseline is 0"
    changes = ", ".join(_changes(row, baseline)) or "nothing on record"
    sentence = (
        f"Within the limit, but {watched.metric} has drifted to {value:.3g}, {rise}; "
        f"changed since the last good run, {baseline['last_run_id']}: {changes}."
    )
    return " ".join(sentence.split())


def _changes(row: Row, baseline: Row) -> list[str]:
    def shown(name: str, value: str | None) -> str:
        return (value[:_SHOWN_HASH_DIGITS] if name.endswith("_sha256") else value) if value else "unrecorded"

    return [
        f"{label} from {shown(name, baseline[f'last_{name}'])} to {shown(name, row[name])}"
        for name, label in CIRCUMSTANCES.items()
        if row[name] != baseline[f"last_{name}"]
    ]
