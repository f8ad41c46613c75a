"""The history of runs: a Parquet dataset that only grows, and needs no lock.

    comparisons/<part>.parquet          a run's rows for one kernel and origin
    revisions/<part>/<sha256>.parquet   every state that the file has had, named by its hash
    revisions/<part>/published          the file has existed, so its absence is a loss
    objects/<sha256>.gz                 provenance records and device files

Writes go in the order objects, revision, comparisons, published, and each is one rename. Whichever is the
last before a crash, the store is sound, and appending again finishes the job.
"""

import gzip
import re
import zlib
from collections import defaultdict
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
from gemmcheck.files.digests import digest_of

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
        for path in self._files():
            file = self._open(path)
            wanted = pa.repeat(True, file.metadata.num_rows)
            for name, value in equal.items():
                wanted = pc.and_(wanted, pc.equal(_read(file, [name])[name], value))
            if pc.any(wanted).as_py():
                tables.append(_read(file, names).filter(wanted))
        return pa.concat_tables(tables)

    def first_started(self, table: pa.Table) -> datetime | None:
        """When the run in `table` began according to the store; None if it is new."""
        stored = self._stored_parts(_run_name(table), ["run_started"]).values()
        return min((rows["run_started"][0].as_py() for rows in stored if rows.num_rows), default=None)

    def append(self, table: pa.Table, attachments: Sequence[Path] = ()) -> None:
        """Keeps one run's rows and files, superseding its earlier ones by problem, kernel and origin."""
        run = _run_name(table)
        table = table.select(COMPARISONS.names).cast(COMPARISONS)
        for attachment in attachments:
            content = read_file(attachment)
            path = self._object(sha256(content).hexdigest())
            if not path.exists() or _unpacked(path) != content:
                write_file(path, gzip.compress(content, compresslevel=6, mtime=0))
        parts = {f"{run}-{suffix}": rows for suffix, rows in _by_kernel_and_origin(table).items()}
        for part, stored in self._stored_parts(run, COMPARISONS.names).items():
            # Two suite files with one name, or one file under two `type`s, make one run of several tables.
            others = stored.filter(
                pc.field("problem").is_valid() & ~pc.field("problem").isin(table["problem"].unique())
            )
            if part in parts:
                parts[part] = pa.concat_tables([others, parts[part]]).combine_chunks()
            elif _stood_in_for(stored, table):
                self._publish(part, others)
        for part, rows in parts.items():
            self._publish(part, rows)

    def attachment(self, digest: str) -> bytes:
        """The content of the attached file that has this SHA-256."""
        content = _unpacked(self._object(digest))
        if content is None or sha256(content).hexdigest() != digest:
            raise InputError(f"{self._object(digest)}: damaged: it does not match the hash that names it")
        return content

    def _object(self, digest: str) -> Path:
        return self.path / "objects" / f"{digest}.gz"

    def _file(self, part: str) -> Path:
        return self.path / "comparisons" / f"{part}.parquet"

    def _revisions(self, part: str) -> Path:
        return self.path / "revisions" / part

    def _revision(self, part: str, content: bytes) -> Path:
        return self._revisions(part) / f"{sha256(content).hexdigest()}.parquet"

    def _publish(self, part: str, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, compression="zstd")
        content = sink.getvalue().to_pybytes()
        write_file(self._revision(part, content), content)
        write_file(self._file(part), content)
        write_file(self._revisions(part) / _PUBLISHED, b"")

    def _files(self) -> list[Path]:
        for folder in visible_files(self.path / "revisions"):
            if (folder / _PUBLISHED).exists() and not self._file(folder.name).exists():
                raise self._loss(folder.name, "missing")
        return visible_files(self.path / "comparisons")

    def _stored_parts(self, run: str, names: Sequence[str]) -> dict[str, pa.Table]:
        paths = (path for path in self._files() if path.name.startswith(f"{run}-"))
        return {path.stem: _read(self._open(path), names) for path in paths}

    def _open(self, path: Path) -> pq.ParquetFile:
        part = path.stem
        if path != self._file(part) or not self._revisions(part).is_dir():
            raise InputError(
                f"{path}: this store has no record of it in revisions/; move it out of the store"
            )
        content = read_file(path)
        if not (revision := self._revision(part, content)).exists():
            raise self._loss(part, "damaged: no stored revision has its hash")
        if read_file(revision) != content:
            raise InputError(f"{revision}: damaged; copy {path} over it")
        file = pq.ParquetFile(pa.BufferReader(content))
        if (version := int(file.metadata.metadata[VERSION_KEY])) > VERSION:
            raise InputError(f"{path}: has format version {version}, which needs a newer gemmcheck")
        return file

    def _loss(self, part: str, what: str) -> InputError:
        source = self._revisions(part)
        return InputError(f"{self._file(part)}: {what}; restore it from the newest .parquet file in {source}")


def _stood_in_for(stored: pa.Table, table: pa.Table) -> bool:
    """Whether a part only tells of outputs that were lacking, and would double those now in `table`.

    A kernel that failed throughout has no origin. Unless `table` has that kernel, its rows are another job's.
    """
    if stored["verdict"].unique().to_pylist() != ["unknown"]:
        return False
    kernel, origin = (stored[name][0].as_py() for name in ("kernel", "origin"))
    return origin is not None or kernel in (None, *table["kernel"].unique().to_pylist())


def _unpacked(path: Path) -> bytes | None:
    try:
        return gzip.decompress(read_file(path))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None


def _run_name(table: pa.Table) -> str:
    """A readable file name that is safe on any file system, and differs for every run."""
    runs = table.group_by(RUN).aggregate([]).to_pylist()
    if len(runs) != 1 or None in runs[0].values() or table["run_started"].null_count:
        raise ValueError(f"expected the rows of one run, each with its run_started; got {runs}")
    words = "-".join(re.sub(r"[^\w-]", "_", runs[0][name], flags=re.ASCII)[:40] for name in RUN)
    return f"run-{words}-{digest_of([runs[0][name] for name in RUN])[:12]}"


def _by_kernel_and_origin(table: pa.Table) -> dict[str, pa.Table]:
    """Kept apart, so that two jobs may check different kernels under the same night's id."""
    rows = defaultdict(list)
    for index, key in enumerate(zip(table["kernel"].to_pylist(), table["origin"].to_pylist(), strict=True)):
        rows[key].append(index)
    return {digest_of(key)[:12]: table.take(indices) for key, indices in rows.items()}


def _read(file: pq.ParquetFile, names: Sequence[str]) -> pa.Table:
    """The named columns. One that is newer than the file is null."""
    table = file.read(names, use_threads=False)
    schema = pa.schema([COMPARISONS.field(name) for name in names], COMPARISONS.metadata)
    present, rows = set(table.column_names), file.metadata.num_rows
    columns = [table[field.name] if field.name in present else pa.nulls(rows, field.type) for field in schema]
    return pa.table(columns, schema=schema)
