"""Whether device files are well formed. Every finding comes in one run."""

from collections.abc import Sequence
from pathlib import Path

from gemmcheck.devices.document import UnreadableError, read_document, repeated_keys
from gemmcheck.devices.finding import Finding, finding_in


def validate(paths: Sequence[Path]) -> list[Finding]:
    findings = []
    for path in paths:
        try:
            faults = repeated_keys(read_document(path))
        except UnreadableError as error:
            faults = [error.fault]
        findings += [finding_in(path, fault) for fault in faults]
    return findings
