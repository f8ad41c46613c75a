"""The history of runs: a Parquet dataset that only grows, and needs no lock.

    comparisons/<run>.parquet          each run's rows; pandas and DuckDB read this folder
    revisions/<run>/<sha256>.parquet   every state that the file has had, named by its hash
    revisions/<run>/published          the file has existed, so its absence is a loss
    objects/<sha256>                   provenance records and device files

Writes go in the order objects, revision, comparisons, published, and each is one rename. Whichever is the
last before a crash, the store is sound, and appending again finishes the job.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gemmcheck.baselines.files import read_file, visible_files, write_file
from gemmcheck.baselines.schema import COMPARISONS, RUN, VERSION, VERSION_KEY
from gemmcheck.errors import InputError
from gemmcheck.provenance.digests import digest_of

_PUBLISHED = "published"


class Store:
    """A store in the folder `path`, which the first append creates."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def history(self, columns: Sequence[str] | None = None, **equal: str) -> pa.Table:
        """The stored rows, or those with the given values, as in `history(hw="gfx950")`.

        Every file is checked against its hash first, whether or not its rows are wanted.
        """
        names = list(columns or COMPARISONS.names)
        tables = [COMPARISONS.empty_table().select(names)]
        for path in self._run_files():
            file = self._open(path)
            wanted = pa.repeat(True, file.metadata.num_rows)
            for name, value in equal.items():
                wanted = pc.and_(wanted, pc.equal(_read(file, [name])[name], value))
            if pc.any(wanted).as_py():
                tables.append(_read(file, names).filter(wanted))
        return pa.concat_tables(tables)

    def first_started(self, table: pa.Table) -> datetime | None:
        """When the run in `table` began according to the store; None if it is new."""
        path = self._run_file(_run_name(table))
        if not path.exists():
            return None
        started: datetime = _read(self._open(path), ["run_started"])["run_started"][0].as_py()
        return started

    def append(self, table: pa.Table, attachments: Sequence[Path] = ()) -> None:
        """Keeps one run's rows and files. If the run is stored already, these rows replace its old ones."""
        name = _run_name(table)
        for attachment in attachments:
            content = read_file(attachment)
            _keep(self.path / "objects" / sha256(content).hexdigest(), content)
        sink = pa.BufferOutputStream()
        pq.write_table(table.select(COMPARISONS.names).cast(COMPARISONS), sink, compression="zstd")
        content = sink.getvalue().to_pybytes()
        _keep(self._revision(name, content), content)
        _keep(self._run_file(name), content)
        _keep(self._revisions(name) / _PUBLISHED, b"")

    def attachment(self, digest: str) -> bytes:
        """The content of the attached file that has this SHA-256."""
        path = self.path / "objects" / digest
        content = read_file(path)
        if sha256(content).hexdigest() != digest:
            raise InputError(f"{path}: damaged: it does not match the hash that names it")
        return content

    def _run_file(self, name: str) -> Path:
        return self.path / "comparisons" / f"{name}.parquet"

    def _revisions(self, name: str) -> Path:
        return self.path / "revisions" / name

    def _revision(self, name: str, content: bytes) -> Path:
        return self._revisions(name) / f"{sha256(content).hexdigest()}.parquet"

    def _run_files(self) -> list[Path]:
        for folder in visible_files(self.path / "revisions"):
            if (folder / _PUBLISHED).exists() and not self._run_file(folder.name).exists():
                raise self._damage(self._run_file(folder.name), "missing")
        return visible_files(self.path / "comparisons")

    def _open(self, path: Path) -> pq.ParquetFile:
        content = read_file(path)
        if not self._revisions(path.stem).is_dir() or path.suffix != ".parquet":
            raise InputError(f"{path}: not a file that this store wrote; move it out of the store")
        if not self._revision(path.stem, content).exists():
            raise self._damage(path, "damaged: its hash is not one that was stored")
        file = pq.ParquetFile(pa.BufferReader(content))
        if (version := int(file.metadata.metadata[VERSION_KEY])) > VERSION:
            raise InputError(f"{path}: has format version {version}, which needs a newer gemmcheck")
        return file

    def _damage(self, path: Path, what: str) -> InputError:
        return InputError(f"{path}: {what}; restore it from the newest file in {self._revisions(path.stem)}")


def _run_name(table: pa.Table) -> str:
    """A readable file name that is safe on any file system, and differs for every run."""
    runs = table.group_by(RUN).aggregate([]).to_pylist()
    if len(runs) != 1 or None in runs[0].values() or table["run_started"].null_count:
        raise ValueError(f"expected the rows of one run, each with its run_started; got {runs}")
    words = "-".join(re.sub(r"[^\w-]", "_", runs[0][name], flags=re.ASCII)[:40] for name in RUN)
    return f"run-{words}-{digest_of([runs[0][name] for name in RUN])[:12]}"


def _keep(path: Path, content: bytes) -> None:
    if not path.exists() or read_file(path) != content:
        write_file(path, content)


def _read(file: pq.ParquetFile, names: Sequence[str]) -> pa.Table:
    """The named columns. One that is newer than the file is null."""
    table = file.read(names, use_threads=False)
    schema = pa.schema([COMPARISONS.field(name) for name in names], COMPARISONS.metadata)
    present = set(table.column_names)
    rows = file.metadata.num_rows
    return pa.table([table[f.name] if f.name in present else pa.nulls(rows, f.type) for f in schema], schema)
