"""The stages that validate the device library and audit it."""

from dataclasses import asdict
from pathlib import Path

from gemmcheck.devices.audit import audit
from gemmcheck.devices.audit.table import write_audit_table
from gemmcheck.devices.document import read_document
from gemmcheck.devices.finding import Finding
from gemmcheck.devices.validate import validate
from gemmcheck.errors import InputError
from gemmcheck.runs.jobs import DeviceFile, ValidateJob
from gemmcheck.runs.record import Record, digests


def validate_library(job: ValidateJob, record: Path) -> None:
    """Records what is wrong with each device file, and stops the run if that is the chosen one's."""
    findings = validate(list(map(Path, job.library)))
    _stop_if_chosen(findings, job.device, "is not valid")
    readable = {file: sha256 for file, sha256 in job.library.items() if sha256}
    Record("validate", asdict(job), readable, results={"findings": list(map(asdict, findings))}).write(record)


def audit_library(job: ValidateJob, validation: Path, table: Path, record: Path) -> None:
    """Writes the table of every device's figures, and stops the run if the chosen one's are unsound."""
    audited = audit(list(map(Path, job.library)))
    _stop_if_chosen(audited.findings, job.device, "failed its audit")
    write_audit_table(audited, table)
    results = {"findings": list(map(asdict, audited.findings)), "summary": audited.summary()}
    files = dict.fromkeys(figure.file for figure in audited.figures)
    results["sources"] = {file: read_document(Path(file)).get("Sources", {}) for file in files}
    read = digests([validation]) | {file: sha256 for file, sha256 in job.library.items() if sha256}
    Record("audit", asdict(job), read, digests([table]), results).write(record)


def _stop_if_chosen(findings: list[Finding], device: DeviceFile, verdict: str) -> None:
    if own := [str(finding) for finding in findings if finding.file == device.file]:
        raise InputError("\n".join([f"{device.key} {verdict}, so nothing was checked:", *own]))
