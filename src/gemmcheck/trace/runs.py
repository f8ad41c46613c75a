"""One run's tables and records, from its folder or from a store. Each is checked against its hash."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gemmcheck.baselines.aggregate import COLUMNS, aggregate
from gemmcheck.baselines.files import read_file
from gemmcheck.baselines.runs import earlier_rows
from gemmcheck.baselines.store import Store
from gemmcheck.errors import InputError
from gemmcheck.runs.chain import read_chain
from gemmcheck.runs.record import Record, parse_record

Row = Mapping[str, Any]
HISTORY = "history.parquet"  # among a run's records: the earlier rows behind its baselines


@dataclass(frozen=True)
class Run:
    comparisons: pa.Table
    read_earlier: Callable[[], pa.Table]
    content: Callable[[str], bytes]  # of the record or table that has this SHA-256
    _records: dict[str, Record] = field(default_factory=dict)

    @cached_property
    def earlier(self) -> pa.Table:
        return self.read_earlier()

    @cached_property
    def history(self) -> pa.Table:
        return pa.concat_tables([self.earlier, self.comparisons.select(COLUMNS)])

    @cached_property
    def baselines(self) -> pa.Table:
        return aggregate(self.history)

    def record(self, digest: str | None) -> Record:
        if digest is None:
            raise InputError("this run was stored without its records, so it cannot be traced")
        if digest not in self._records:
            self._records[digest] = parse_record(self.content(digest), f"record {digest}")
        return self._records[digest]

    def earlier_record(self, record: Record, stage: str) -> Record:
        """The record of `stage` that a job followed."""
        return self.record(record.inputs[record.operands["after"][stage]])


def table_in(content: bytes) -> pa.Table:
    """On this thread alone: if one of Arrow's lets go of `content` as Python exits, the process aborts."""
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(use_threads=False)


def run_in_folder(folder: Path) -> Run:
    """The run in a folder, which needs no report yet."""
    if not (folder / "records" / "classify.json").is_file():
        raise InputError(f"{folder}: holds no finished run; name a folder such as results/gfx950/quick")
    chain = read_chain(folder, "classify")
    chain.require_intact()
    files = {name: digest for r in chain.records.values() for name, digest in r.outputs.items()}
    names = {digest: name for name, digest in (files | chain.digests).items()}

    def content(digest: str) -> bytes:
        if digest not in names:
            raise InputError(f"{folder}: no record names {digest}; `gemmcheck verify` says what has changed")
        data = read_file(path := chain.places.locate(names[digest]))
        if sha256(data).hexdigest() != digest:
            raise InputError(f"{path}: was edited after the run; `gemmcheck verify` says what else was")
        return data

    tables = {Path(name).name: content(digest) for name, digest in chain.only("classify")[1].outputs.items()}
    return Run(table_in(tables["comparisons.parquet"]), lambda: table_in(tables[HISTORY]), content)


def run_in_store(store: Store, rows: pa.Table) -> Run:
    """`rows` are those of one run of one suite on one device."""
    return Run(rows, lambda: earlier_rows(rows, store), cache(store.attachment))
