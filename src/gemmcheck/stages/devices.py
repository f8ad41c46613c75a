"""The stages that validate the device library and audit it."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemmcheck.devices.audit import audit
from gemmcheck.devices.audit.table import write_audit_table
from gemmcheck.devices.document import read_document
from gemmcheck.devices.finding import Finding
from gemmcheck.devices.validate import validate
from gemmcheck.errors import InputError
from gemmcheck.runs.record import Record, digests, read_record


def validate_library(spec: Mapping[str, Any], record: Path) -> None:
    findings = validate([Path(file) for file in spec["library"]])
    _stop_if_chosen(findings, spec, "is not valid")
    readable = {file: sha256 for file, sha256 in spec["library"].items() if sha256}
    Record("validate", spec, readable, results={"findings": list(map(asdict, findings))}).write(record)


def audit_library(validation: Path, table: Path, record: Path) -> None:
    validated = read_record(validation)
    spec = validated.operands
    audited = audit([Path(file) for file in spec["library"]])
    _stop_if_chosen(audited.findings, spec, "failed its audit")
    write_audit_table(audited, table)
    results = {"findings": list(map(asdict, audited.findings)), "summary": audited.summary()}
    files = dict.fromkeys(figure.file for figure in audited.figures)
    results["sources"] = {file: read_document(Path(file)).get("Sources", {}) for file in files}
    Record("audit", spec, digests([validation]) | dict(validated.inputs), digests([table]), results).write(
        record
    )


def _stop_if_chosen(findings: list[Finding], spec: Mapping[str, Any], verdict: str) -> None:
    """Findings in other devices' files are recorded, and stop nothing."""
    device = spec["device"]
    if own := [str(finding) for finding in findings if finding.file == device["file"]]:
        raise InputError("\n".join([f"{device['key']} {verdict}, so nothing was checked:", *own]))
