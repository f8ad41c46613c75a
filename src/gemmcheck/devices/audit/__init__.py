"""The provenance audit: where each figure of each device file comes from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmcheck.devices.audit.tracing import STRENGTHS, TracedFigure, trace
from gemmcheck.devices.document import key_of
from gemmcheck.devices.finding import Finding, finding_in, json_path
from gemmcheck.devices.hierarchy import read_hierarchy
from gemmcheck.devices.validate import read_valid


@dataclass(frozen=True)
class AuditedFigure:
    device: str  # Device.key
    file: str
    path: str  # JSON path
    name: str  # as a formula refers to it
    value: float
    unit: str
    source: str  # Published, Measured or Derived
    strength: str  # one of STRENGTHS; a Derived figure has that of its weakest operand
    sound: bool  # traced, and not at odds with another figure
    citations: str  # keys of the file's Sources
    sentence: str | None
    formula: str | None
    recomputed: float | None
    cross_check: str | None


@dataclass(frozen=True)
class Audit:
    figures: list[AuditedFigure]
    findings: list[Finding]  # those of validation too

    def summary(self) -> dict[str, dict[str, int]]:
        """How many figures there are, by Source and then by strength of evidence, strongest first."""
        counts = Counter((figure.source, figure.strength) for figure in self.figures)
        return {
            source: {strength: counts[source, strength] for strength in STRENGTHS if counts[source, strength]}
            for source in dict.fromkeys(sorted((source for source, _ in counts), reverse=True))
        }


def audit(paths: Sequence[Path]) -> Audit:
    """Every figure of these files with its evidence, and every finding. An invalid file has no figures."""
    documents, findings = read_valid(paths)
    figures = []
    for path, document in documents.items():
        traces, faults = trace(document, read_hierarchy(document))
        figures += [_row(path, traced) for traced in traces]
        findings += [finding_in(path, fault) for fault in faults]
    return Audit(figures, findings)


def _row(path: Path, traced: TracedFigure) -> AuditedFigure:
    figure = traced.figure
    return AuditedFigure(
        device=str(key_of(path)),
        file=str(path),
        path=json_path(figure.location),
        name=figure.name,
        value=float(figure.value),
        unit=figure.unit,
        source=figure.source,
        strength=traced.strength,
        sound=traced.sound,
        citations=", ".join(traced.citations),
        sentence=traced.sentence,
        formula=figure.formula,
        recomputed=traced.recomputed,
        cross_check=traced.cross_check,
    )
