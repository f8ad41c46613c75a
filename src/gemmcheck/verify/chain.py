"""A run's records, followed back from the last, and the files that they vouch for."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.pipeline.supplied import content_of
from gemmcheck.runs.copies import copies_of
from gemmcheck.runs.layout import CACHE
from gemmcheck.runs.places import Places, run_folder_of
from gemmcheck.runs.record import Record, read_record
from gemmcheck.verify.findings import Finding

LAST = Path("records", "report.json")
OTHER_DEVICE, KERNEL_FILE = "other device's file", "kernel's file"
_KINDS = {
    "inputs": "input",
    "references": "reference",
    "outputs": "output",
    "sources/device": "device file",
    "sources/suite": "suite file",
}


@dataclass(frozen=True)
class Claim:
    """A record's word that a file had this content."""

    name: str  # as recorded
    sha256: str
    kind: str
    path: Path  # where it is now
    original: bool = False  # a user's own file, which the run does not need again

    @property
    def cached(self) -> bool:
        return Path(self.name).is_relative_to(CACHE)


@dataclass
class Chain:
    places: Places
    records: dict[str, Record] = field(default_factory=dict)  # those that are intact, by recorded name
    digests: dict[str, str] = field(default_factory=dict)  # of those records
    broken: dict[str, Finding] = field(default_factory=dict)

    def of_stage(self, stage: str) -> dict[str, Record]:
        return {name: record for name, record in self.records.items() if record.stage == stage}

    def only(self, stage: str) -> tuple[str, Record]:
        (found,) = self.of_stage(stage).items()
        return found

    def claims(self) -> list[Claim]:
        """One for each file and hash. Of a cached file, only the content that was judged with matters."""
        found = []
        for record in self.records.values():
            files = [*record.inputs.items(), *record.outputs.items()]
            if record.stage == "plan":
                files += [(str(copy.path), copy.sha256) for copy in copies_of(record.operands).values()]
            for kernel in record.operands["kernels"] if record.stage == "outputs" else ():
                files += [part for part in kernel.get("made_of", {}).items() if part[0] != "torch"]
            claims = (self._claim(record, *file) for file in files if not self._is_record(file[0]))
            found += [claim for claim in claims if record.stage == "compare" or not claim.cached]
        return list({(claim.name, claim.sha256): claim for claim in found}.values())

    def follow(self, last: str) -> None:
        """Takes in a record, and those behind it."""
        waiting: list[tuple[str, str | None]] = [(last, None)]
        while waiting:
            name, expected = waiting.pop()
            if name in self.broken:
                continue
            is_new = name not in self.digests
            if record := self._read(name, expected):
                waiting += [item for item in record.inputs.items() if is_new and self._is_record(item[0])]

    def _read(self, name: str, expected: str | None) -> Record | None:
        path = self.places.locate(name, "")
        if (digest := self.digests.get(name) or content_of(path)) is None:
            self.broken[name] = Finding("missing", "record", str(path))
        elif expected not in (None, digest):
            self.records.pop(name, None)
            self.broken[name] = Finding("edited", "record", str(path), "a later record names other content")
        elif name not in self.records:
            try:
                self.records[name], self.digests[name] = read_record(path), digest
            except InputError:
                self.broken[name] = Finding("edited", "record", str(path), "it does not match its own hash")
        return self.records.get(name)

    def _is_record(self, name: str) -> bool:
        return name.endswith(".json") and Path(name).is_relative_to(self.places.recorded / "records")

    def _claim(self, record: Record, name: str, sha256: str) -> Claim:
        path = self.places.locate(name, sha256)
        if name == record.operands.get("device", {}).get("file"):
            kind = "device file"
        elif bases := list(filter(Path(name).is_relative_to, (CACHE, self.places.recorded))):
            return Claim(name, sha256, kind_of(Path(name).relative_to(bases[0])), path)
        elif record.stage == "compare" or any(e["file"] == name for e in record.operands.get("supplied", ())):
            return Claim(name, sha256, "output", path)
        else:
            kind = {"plan": "suite file", "outputs": KERNEL_FILE}.get(record.stage, OTHER_DEVICE)
        return Claim(name, sha256, kind, path, original=True)


def kind_of(within: Path) -> str:
    """From a file's path within the run's folder, or the cache."""
    for folder, kind in _KINDS.items():
        if within.is_relative_to(folder):
            return kind
    if within.suffix == ".parquet":
        return "table"
    if within.is_relative_to("records"):
        return "record"
    return "report" if within.stem in ("report", "junit") else "file"


def chain_in(folder: Path, root: Path | None) -> Chain:
    """Where the chain is broken, the records that lie beyond the break are taken at their own word."""
    files = sorted(folder.glob("records/*.json")) + sorted(folder.glob("records/*/*.json"))
    chain = Chain(Places.of(folder, _recorded_folder(folder, files), root))
    chain.follow(str(chain.places.recorded / LAST))
    for file in files if chain.broken else ():
        chain.follow(str(chain.places.recorded / file.relative_to(folder)))
    return chain


def _recorded_folder(folder: Path, files: list[Path]) -> Path:
    for file in files:
        with suppress(InputError):
            record = read_record(file)
            return run_folder_of(record.operands.get("folder") or next(iter(record.outputs)))
    raise InputError(f"{folder}: holds no run's records; name a folder such as results/gfx950/quick")
