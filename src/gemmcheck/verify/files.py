"""The files that a run's records name."""

from dataclasses import dataclass
from pathlib import Path

from gemmcheck.runs.chain import Chain
from gemmcheck.runs.copies import copies_of
from gemmcheck.runs.layout import CACHE
from gemmcheck.runs.record import Record

OTHER_DEVICE, KERNEL_FILE = "other device's file", "kernel's file"
_KINDS = {
    "inputs": "input",
    "references": "reference",
    "outputs": "output",
    "sources/device": "device file",
    "sources/suite": "suite file",
}


@dataclass(frozen=True)
class RecordedFile:
    """A file, with the hash that a record gives for it."""

    name: str  # as recorded
    sha256: str
    kind: str
    path: Path  # where it is now
    original: bool = False  # a user's own file, which the run does not need again

    @property
    def cached(self) -> bool:
        return Path(self.name).is_relative_to(CACHE)


def recorded_files(chain: Chain) -> list[RecordedFile]:
    """One for each file and hash. Of a cached file, only the content that was judged with matters."""
    found = []
    for record in chain.records.values():
        named = [*record.inputs.items(), *record.outputs.items()]
        if record.stage == "plan":
            named += [(str(copy.path), copy.sha256) for copy in copies_of(record.operands).values()]
        for kernel in record.operands["kernels"] if record.stage == "outputs" else ():
            named += [part for part in kernel.get("made_of", {}).items() if part[0] != "torch"]
        files = (_file(chain, record, name, sha256) for name, sha256 in named if not chain.is_record(name))
        found += [file for file in files if record.stage == "compare" or not file.cached]
    return list({(file.name, file.sha256): file for file in found}.values())


def _file(chain: Chain, record: Record, name: str, sha256: str) -> RecordedFile:
    path = chain.places.locate(name, sha256)
    if name == record.operands.get("device", {}).get("file"):
        kind = "device file"
    elif bases := list(filter(Path(name).is_relative_to, (CACHE, chain.places.recorded))):
        return RecordedFile(name, sha256, kind_of(Path(name).relative_to(bases[0])), path)
    elif record.stage == "compare" or any(e["file"] == name for e in record.operands.get("supplied", ())):
        return RecordedFile(name, sha256, "output", path)
    else:
        kind = {"plan": "suite file", "outputs": KERNEL_FILE}.get(record.stage, OTHER_DEVICE)
    return RecordedFile(name, sha256, kind, path, original=True)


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
