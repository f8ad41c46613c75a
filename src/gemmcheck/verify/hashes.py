"""Hashing again every file that a run's records name."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.pipeline.cache import seal_of
from gemmcheck.pipeline.supplied import content_of
from gemmcheck.runs.chain import Chain, read_chain
from gemmcheck.runs.discrepancy import Discrepancy
from gemmcheck.runs.layout import RunFolder
from gemmcheck.verify.files import KERNEL_FILE, OTHER_DEVICE, RecordedFile, kind_of, recorded_files

_HASHING_THREADS = 4


@dataclass(frozen=True)
class Verification:
    chain: Chain
    intact: list[RecordedFile]
    failed: dict[RecordedFile, Discrepancy]
    others: list[Discrepancy]  # about files that no record names, and figures

    @property
    def findings(self) -> list[Discrepancy]:
        """Notes come last."""
        found = dict.fromkeys([*self.chain.broken.values(), *self.failed.values(), *self.others])
        return sorted(found, key=lambda finding: finding.state == "note")

    @property
    def passed(self) -> bool:
        return all(finding.state == "note" for finding in self.findings)

    @property
    def fingerprint(self) -> str:
        """The last record's hash, on which every other depends."""
        return self.chain.digests[self.chain.only("report")[0]]


def verify(folder: Path, root: Path | None = None) -> Verification:
    """`root` is the folder in which the run was made, if results/ has since left it."""
    chain = read_chain(folder, "report", root)
    files = recorded_files(chain)
    in_cache = {(file.path.resolve(), file.sha256) for file in files if file.cached}
    wanted = [file for file in files if not _is_covered(file, chain, in_cache)]
    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        found = dict(zip(wanted, pool.map(content_of, (file.path for file in wanted)), strict=True))
    problems = _problems_by_cached_name(chain)
    failed = {
        file: _finding(file, digest, chain, problems)
        for file, digest in found.items()
        if digest != file.sha256
    }
    added = [] if chain.broken else [*_added_to_run(chain, files), *_added_to_supplied(chain)]
    return Verification(chain, [file for file in wanted if file not in failed], failed, added)


def _is_covered(file: RecordedFile, chain: Chain, in_cache: set[tuple[Path, str]]) -> bool:
    """A link into the cache is checked there. A crate has no links, and has copies instead of originals."""
    is_link = file.kind == "input" and not file.cached
    if chain.places.in_crate:
        return is_link or file.original
    return is_link and file.path.is_symlink() and (file.path.resolve(), file.sha256) in in_cache


def _finding(file: RecordedFile, digest: str | None, chain: Chain, problems: dict[str, str]) -> Discrepancy:
    kind, path = file.kind, file.path
    if file.cached:
        used = f"used for {problems.get(file.path.name)}"
        if digest is None:
            return Discrepancy(
                "missing", kind, path, f"{used}; if it was evicted, --recompute makes it again"
            )
        if _sealed_digest(file.path) == digest:
            return Discrepancy("unconfirmed", kind, path, f"{used}, and rebuilt since; try --recompute")
        return Discrepancy("edited", kind, path, used)
    if kind == OTHER_DEVICE:
        return Discrepancy(
            "note", kind, path, "is not as it was audited; no figure of this run's device uses it"
        )
    if kind == KERNEL_FILE:
        return Discrepancy("note", kind, path, "is not what ran; the outputs that it gave are checked")
    if file.original and digest is None:
        return Discrepancy(
            "note", kind, path, "is missing, or the run has moved; no check needs the original"
        )
    if digest is None:
        left_behind = not chain.places.is_inside(file.name) and not chain.places.in_crate
        return Discrepancy("missing", kind, path, "if results/ has moved, give --root" * left_behind)
    return Discrepancy("edited", kind, path, "it is no longer what the run used" * file.original)


def _sealed_digest(path: Path) -> object:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads(seal_of(path).read_bytes())["sha256"]
    return None


def _problems_by_cached_name(chain: Chain) -> dict[str, str]:
    """A reference's file has the name of its inputs' file."""
    problems: dict[str, str] = {}
    for record in chain.of_stage("compare").values():
        by_digest = {result["row"]["inputs_sha256"]: result["row"]["problem"] for result in record.results}
        problems |= {Path(name).name: by_digest[d] for name, d in record.inputs.items() if d in by_digest}
    return problems


def _added_to_run(chain: Chain, files: list[RecordedFile]) -> Iterator[Discrepancy]:
    places, folder = chain.places, RunFolder(chain.places.folder)
    names = [*chain.records, *chain.only("aggregate")[1].results["outputs_present"]]
    known = {*(file.path for file in files), *(places.locate(name) for name in names)}
    if verdict_in(chain) in ("expected", None):  # a damaged report is named already
        known.add(folder.passed)
    for path in sorted(set(folder.path.rglob("*")) - known):
        if not (path.is_dir() or path.name.startswith(".") or path.is_relative_to(folder.logs)):
            yield Discrepancy("added", kind_of(path.relative_to(folder.path)), path)


def verdict_in(chain: Chain) -> object:
    """That of the run's report; None if that is damaged."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((chain.places.folder / "report.json").read_bytes())["verdict"]
    return None


def _added_to_supplied(chain: Chain) -> Iterator[Discrepancy]:
    """Outputs that have arrived since the run, which therefore judged none of them."""
    entries = [e for record in chain.of_stage("outputs").values() for e in record.operands["supplied"]]
    if chain.places.in_crate or not entries:
        return
    seen = [*(e for e in entries if e["sha256"]), *chain.only("plan")[1].operands["strays"]]
    known = {chain.places.locate(entry["file"]) for entry in seen}
    example = chain.places.locate(entries[0]["file"])
    for path in sorted(set(example.parent.parent.glob(f"*/[!.]*{example.suffix}")) - known):
        if path.is_file():
            yield Discrepancy("added", "output", path, "the run did not judge it")
