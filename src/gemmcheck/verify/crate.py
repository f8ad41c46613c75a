"""A verified run as an RO-Crate: a folder that holds all that `gemmcheck verify` needs."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

from gemmcheck.errors import InputError
from gemmcheck.files.digests import content_of
from gemmcheck.runs.discrepancy import Discrepancy
from gemmcheck.runs.places import CRATE_METADATA
from gemmcheck.runs.record import Record
from gemmcheck.verify.hashes import Verification

_MEDIA_TYPES = {
    ".json": "application/json",
    ".html": "text/html",
    ".xml": "application/xml",
    ".parquet": "application/vnd.apache.parquet",
}


def export(verified: Verification, destination: Path) -> None:
    """Write the run as a crate, whose folder appears whole or not at all."""
    partial = destination.absolute().with_name(f".{uuid4().hex}.partial")
    try:
        _crate_of(verified).write(partial)
        partial.rename(destination)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_room_for_crate(destination: Path, run: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination}: already exists; name a new folder for the crate")
    if destination.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{destination}: is inside the run that it would hold; name a folder elsewhere")


def crate_discrepancies(verified: Verification) -> Iterator[Discrepancy]:
    """Where the crate's metadata departs from the records, and the files that neither names."""
    from rocrate.rocrate import ROCrate  # a run that is no crate needn't wait for it

    root = verified.chain.places.root
    metadata = root / CRATE_METADATA
    try:
        listed = {Path(file.source): file.get("sha256") for file in ROCrate(root).data_entities}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        yield Discrepancy("edited", "crate's metadata", metadata, f"it cannot be read: {error}")
        return
    if verified.chain.broken:
        return
    held = {path: sha256 for path, sha256, _ in _files(verified).values()}
    failed = {file.path for file in verified.failed}
    for path in sorted({*held, *listed} - failed):
        if held.get(path) != listed.get(path):
            yield Discrepancy("edited", "crate's metadata", metadata, f"it misdescribes {path}")
    for path in sorted(set(root.rglob("[!.]*")) - {metadata, *held, *failed}):
        if content_of(path) and not path.is_relative_to(verified.chain.places.folder):
            yield Discrepancy("added", "file", path)


def _files(verified: Verification) -> dict[Path, tuple[Path, str, str]]:
    """Where each file is, its hash and its kind, by its place in the crate."""
    chain = verified.chain
    files = {Path(name): (chain.places.locate(name), chain.digests[name], "record") for name in chain.records}
    for file in verified.intact:
        if not file.original and (file.cached or file.kind != "input"):
            files[chain.places.crate_name(file.name, file.sha256)] = file.path, file.sha256, file.kind
    return files


def _crate_of(verified: Verification) -> Any:
    from rocrate.rocrate import ROCrate

    chain, plan, crate = verified.chain, verified.chain.plan, ROCrate()
    crate.name = f"gemmcheck run {plan.run_id}: suite {plan.suite} on {plan.device.key}"
    crate.description = f"Check it with `gemmcheck verify`. Its fingerprint is {verified.fingerprint}."
    crate.license = "Not stated: the files belong to whoever made the run."
    by_digest = {}
    for place, (path, sha256, kind) in _files(verified).items():
        properties = {
            "name": place.name,
            "description": kind,
            "sha256": sha256,
            "contentSize": str(path.stat().st_size),
            "encodingFormat": _MEDIA_TYPES.get(place.suffix, "application/octet-stream"),
        }
        by_digest[sha256] = crate.add_file(path, place, properties=properties)
    crate.root_dataset["mentions"] = [
        _action(crate, record, chain.digests[name], by_digest) for name, record in chain.records.items()
    ]
    return crate


def _action(crate: Any, record: Record, digest: str, by_digest: dict[str, Any]) -> Any:
    """A job, as what it read, what ran and what it wrote."""
    from rocrate.model import ContextEntity

    software = {
        "@type": "SoftwareApplication",
        "name": f"gemmcheck's {record.stage} stage",
        "version": record.versions["gemmcheck"],
        "identifier": ":".join(record.code),
    }
    instrument = crate.add(ContextEntity(crate, f"#{record.stage}-{record.code[1]}", software))
    action = crate.add(
        ContextEntity(crate, f"#job-{digest}", {"@type": "CreateAction", "name": record.stage})
    )
    action["instrument"] = instrument
    action["object"] = [by_digest[found] for found in record.inputs.values() if found in by_digest]
    action["result"] = [
        by_digest[found] for found in (digest, *record.outputs.values()) if found in by_digest
    ]
    return action
