"""The record of every drift that somebody accepted, and why."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gemmcheck.baselines.journal import append_entry, read_entries
from gemmcheck.files.digests import digest_of

FOLDER = "accepted"
# The hash is part of it, so that accepting a run does not cover whatever replaces its outputs later.
IDENTITY = ("run_id", "hw", "problem", "kernel", "origin", "output_sha256")

Identity = tuple[str | None, ...]


def identity(row: Mapping[str, Any]) -> Identity:
    return tuple(row[name] for name in IDENTITY)


def record_acceptance(store_path: Path, rows: Iterable[Mapping[str, Any]], reason: str) -> None:
    outputs = [{name: row[name] for name in (*IDENTITY, "causes")} for row in rows]
    when = datetime.now(UTC).isoformat(timespec="seconds")
    append_entry(store_path / FOLDER, {"reason": reason, "accepted_at": when, "outputs": outputs})


def accepted_reasons(store_path: Path) -> dict[Identity, str]:
    entries = read_entries(store_path / FOLDER)
    return {identity(output): entry["reason"] for entry in entries for output in entry["outputs"]}


def acceptance_digest(store_path: str | Path) -> str:
    """Changes with each acceptance and with nothing else, so that a workflow knows to classify afresh."""
    return digest_of(read_entries(Path(store_path) / FOLDER))
