"""Hashing again every file that a run's records name."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.pipeline.cache import seal_of
from gemmcheck.pipeline.supplied import content_of
from gemmcheck.runs.layout import RunFolder
from gemmcheck.verify.chain import KERNEL_FILE, LAST, OTHER_DEVICE, Chain, Claim, chain_in, kind_of
from gemmcheck.verify.findings import Finding

_HASHING_THREADS = 4


@dataclass(frozen=True)
class Verification:
    chain: Chain
    intact: list[Claim]
    failed: dict[Claim, Finding]
    others: list[Finding]  # about files that no record names, and figures

    @property
    def findings(self) -> list[Finding]:
        """Notes come last."""
        found = dict.fromkeys([*self.chain.broken.values(), *self.failed.values(), *self.others])
        return sorted(found, key=lambda finding: finding.state == "note")

    @property
    def passed(self) -> bool:
        return all(finding.state == "note" for finding in self.findings)

    @property
    def fingerprint(self) -> str | None:
        """The last record's hash, on which every other depends."""
        return self.chain.digests.get(str(self.chain.places.recorded / LAST))


def verify(folder: Path, root: Path | None = None) -> Verification:
    """`root` is the folder in which the run was made, if results/ has since left it."""
    chain = chain_in(folder, root)
    claims = chain.claims()
    in_cache = {(claim.path.resolve(), claim.sha256) for claim in claims if claim.cached}
    wanted = [claim for claim in claims if not _is_covered(claim, chain, in_cache)]
    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        found = dict(zip(wanted, pool.map(content_of, (claim.path for claim in wanted)), strict=True))
    problems = _problems_by_cached_name(chain)
    failed = {
        claim: _finding(claim, digest, chain, problems)
        for claim, digest in found.items()
        if digest != claim.sha256
    }
    added = [] if chain.broken else [*_added_to_run(chain, claims), *_added_to_supplied(chain)]
    return Verification(chain, [claim for claim in wanted if claim not in failed], failed, added)


def _is_covered(claim: Claim, chain: Chain, in_cache: set[tuple[Path, str]]) -> bool:
    """A link into the cache is checked there. A crate has no links, and has copies instead of originals."""
    is_link = claim.kind == "input" and not claim.cached
    if chain.places.in_crate:
        return is_link or claim.original
    return is_link and claim.path.is_symlink() and (claim.path.resolve(), claim.sha256) in in_cache


def _finding(claim: Claim, digest: str | None, chain: Chain, problems: dict[str, str]) -> Finding:
    kind, path = claim.kind, str(claim.path)
    if claim.cached:
        used = f"used for {problems.get(claim.path.name)}"
        if digest is None:
            return Finding("missing", kind, path, f"{used}; if it was evicted, --recompute makes it again")
        if _sealed_digest(claim.path) == digest:
            return Finding("unconfirmed", kind, path, f"{used}, and rebuilt since; try --recompute")
        return Finding("edited", kind, path, used)
    if kind == OTHER_DEVICE:
        return Finding("note", kind, path, "is not as it was audited; no figure of this run's device uses it")
    if kind == KERNEL_FILE:
        return Finding("note", kind, path, "is not what ran; the outputs that it gave are checked")
    if claim.original and digest is None:
        return Finding("note", kind, path, "is missing, or the run has moved; no check needs the original")
    if digest is None:
        left_behind = not chain.places.is_inside(claim.name) and not chain.places.in_crate
        return Finding("missing", kind, path, "if results/ has moved, give --root" * left_behind)
    return Finding("edited", kind, path, "it is no longer what the run used" * claim.original)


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


def _added_to_run(chain: Chain, claims: list[Claim]) -> Iterator[Finding]:
    places, folder = chain.places, RunFolder(chain.places.folder)
    names = [*chain.records, *chain.only("aggregate")[1].results["outputs_present"]]
    known = {*(claim.path for claim in claims), *(places.locate(name, "") for name in names)}
    if verdict_in(chain) in ("expected", None):  # a damaged report is named already
        known.add(folder.passed)
    for path in sorted(set(folder.path.rglob("*")) - known):
        if not (path.is_dir() or path.name.startswith(".") or path.is_relative_to(folder.logs)):
            yield Finding("added", kind_of(path.relative_to(folder.path)), str(path))


def verdict_in(chain: Chain) -> object:
    """That of the run's report; None if that is damaged."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((chain.places.folder / "report.json").read_bytes())["verdict"]
    return None


def _added_to_supplied(chain: Chain) -> Iterator[Finding]:
    """Outputs that have arrived since the run, which therefore judged none of them."""
    entries = [e for record in chain.of_stage("outputs").values() for e in record.operands["supplied"]]
    if chain.places.in_crate or not entries:
        return
    seen = [*(e for e in entries if e["sha256"]), *chain.only("plan")[1].operands["strays"]]
    known = {chain.places.locate(entry["file"], "") for entry in seen}
    example = chain.places.locate(entries[0]["file"], "")
    for path in sorted(set(example.parent.parent.glob(f"*/[!.]*{example.suffix}")) - known):
        if path.is_file():
            yield Finding("added", "output", str(path), "the run did not judge it")
