"""Judging a run's outputs again, against inputs and references that are made afresh from their recipes."""

from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gemmcheck.exact.reference import Reference
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.runs.chain import Chain
from gemmcheck.runs.discrepancy import Discrepancy
from gemmcheck.runs.layout import RunFolder, cached_reference
from gemmcheck.runs.record import Record, read_record
from gemmcheck.stages.compare import compare_outputs
from gemmcheck.stages.job import problems_of
from gemmcheck.verify.differences import compared, without
from gemmcheck.verify.files import RecordedFile

OTHER_CODE = "other code made the run, so recompute with the gemmcheck that its records name"
_LAST_BITS = "its reference is inexact, and came out differently here"


def rejudged(chain: Chain, name: str, device: Path, intact: Mapping[str, RecordedFile]) -> list[Discrepancy]:
    """The compare stage runs again in an empty folder, so it trusts nothing in the cache."""
    record = chain.records[name]
    outputs = chain.records[record.operands["after"]["outputs"]]
    entries = [_relocated(entry, chain) for entry in outputs.results]
    spec = {**record.operands, "after": {"outputs": "outputs.json"}}
    spec["device"] = {**spec["device"], "file": str(device)}
    with TemporaryDirectory() as scratch, chdir(scratch):
        replace(outputs, results=entries).write(Path("outputs.json"))
        compare_outputs(spec, Path("compare.json"))
        again = read_record(Path("compare.json"))
        return [*_rows(chain, name, again), *_cached_files(chain, record, again, intact)]


def _relocated(entry: Mapping[str, Any], chain: Chain) -> Mapping[str, Any]:
    """An output that was missing stays so."""
    if "file" not in entry:
        return entry
    path = chain.places.locate(entry["file"], entry["sha256"]) if entry["sha256"] else "missing"
    return {**entry, "file": str(path)}


def _rows(chain: Chain, name: str, again: Record) -> Iterator[Discrepancy]:
    record, path = chain.records[name], chain.places.locate(name)
    other_code = OTHER_CODE if _has_other_code(chain, record) else None
    yield from compared("record", path, "formula of", record.formulas, again.formulas, other_code)
    if len(record.results) != len(again.results):
        yield from compared("record", path, "the list of rows", record.results, again.results)
        return
    for old, new in zip(record.results, again.results, strict=True):
        row, fresh = old["row"], new["row"]
        inexact = fresh.get("reference_exact") is not True
        moved = inexact and row["reference_sha256"] != fresh["reference_sha256"]
        ignored = ["file", *["reference_sha256"] * moved]
        if "elements" not in fresh:  # the sentence names the file by its path
            ignored += ["causes", *["cause_kinds"] * (not fresh["output_sha256"])]
        was, now = _figures(old, ignored), _figures(new, ignored)
        about = f"{fresh['problem']} {fresh['kernel']}"
        yield from compared("record", path, about, was, now, other_code or (_LAST_BITS if moved else None))


def _figures(result: Mapping[str, Any], ignored: list[str]) -> dict[str, Any]:
    beside = {"operand": result["operands"], "detail": without(result["details"], "command")}
    return without(result["row"], *ignored) | beside


def _has_other_code(chain: Chain, record: Record) -> bool:
    reference = chain.records[record.operands["after"]["reference"]]
    inputs = chain.records[reference.operands["after"]["inputs"]]
    return any(job.operands["code"] != stage_code(job.stage) for job in (record, reference, inputs))


def _cached_files(
    chain: Chain, record: Record, again: Record, intact: Mapping[str, RecordedFile]
) -> Iterator[Discrepancy]:
    """Files that match their records may have been rewritten with them."""
    excuse = OTHER_CODE if _has_other_code(chain, record) else None
    folder = RunFolder(chain.places.recorded)
    links = {str(folder.inputs(r["row"]["problem"])): r["row"]["inputs_sha256"] for r in again.results}
    for name, digest in {**again.inputs, **links}.items():
        if (file := intact.get(name)) and file.kind == "input":
            yield from compared("input", file.path, "its hash", file.sha256, digest, excuse)
    for fresh in map(cached_reference, problems_of(record.operands).values()):
        if (file := intact.get(str(fresh))) and not _agree(file.path, fresh):
            yield Discrepancy("differs", "reference", file.path, "it is not the product of its inputs")


def _agree(stored: Path, fresh: Path) -> bool:
    """Two inexact references may lie on either side of the truth."""
    reference, sums = Reference.from_tensors(read_tensors(fresh).tensors), read_tensors(stored).find("sums")
    if sums is None or sums.shape != reference.sums.shape:
        return False
    apart = np.nonzero((sums != reference.sums) & ~(np.isnan(sums) & np.isnan(reference.sums)))
    if reference.exact:
        return not len(apart[0])
    with np.errstate(all="ignore"):
        slack = 2 * reference.error[apart] + np.spacing(np.abs(reference.sums[apart]))
        return bool(np.all(np.abs(sums[apart] - reference.sums[apart]) <= slack))
