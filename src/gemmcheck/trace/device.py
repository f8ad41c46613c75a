"""A device's figures, as the run's audit found them."""

from dataclasses import replace
from functools import cache, partial

from gemmcheck.baselines.schema import table_in
from gemmcheck.devices.audit import AuditedFigure
from gemmcheck.runs.jobs import ValidateJob, parsed
from gemmcheck.trace.runs import TracedRun
from gemmcheck.trace.tree import Trace, code_leaf, derived, file_leaf


class DeviceTracer:
    def __init__(self, run: TracedRun, audit_sha256: str | None) -> None:
        self._audit = audit = run.record(audit_sha256)
        (table,) = audit.outputs.values()
        self.figures = [AuditedFigure(**figure) for figure in table_in(run.content(table)).to_pylist()]
        self.own_file = parsed(ValidateJob, audit.operands).device.file
        self.own = [figure for figure in self.figures if figure.file == self.own_file]
        self.sources = audit.results["sources"]  # by file and key
        index = {(figure.file, figure.name): figure for figure in self.figures}
        self._named = cache(lambda file, name: self._figure(index[file, name]))
        self._citation = cache(
            lambda file, key: Trace("source", key, source={"kind": "citation", **self.sources[file][key]})
        )
        self.file = cache(lambda file: file_leaf("device file", file, audit.inputs[file]))

    def named(self, name: str) -> Trace:
        """The trace of a figure of the run's own device."""
        return self._named(self.own_file, name)

    def within(self, path: str) -> list[Trace]:
        """The traces of that device's figures under a JSON path."""
        return [self.named(figure.name) for figure in self.own if figure.path.startswith(f"{path}.")]

    def cell(self, figure: AuditedFigure, column: str) -> Trace:
        """The trace of a figure that is asked for by itself, which also says what audited it."""
        trace = self._figure(figure)
        return replace(
            trace, value=getattr(figure, column), operands=(*trace.operands, code_leaf(self._audit))
        )

    def _figure(self, figure: AuditedFigure) -> Trace:
        standing = f"{figure.source}; evidence: {figure.strength}{'' if figure.sound else '; UNSOUND'}"
        heading = "; ".join(filter(None, [figure.unit, figure.path, standing]))
        note = "\n".join(filter(None, [heading, figure.sentence, figure.cross_check]))
        if figure.formula and figure.recomputed is not None:
            return derived(figure.name, figure.value, figure.formula, note, partial(self._named, figure.file))
        cited = (self._citation(figure.file, key) for key in figure.citations.split(", ") if key)
        return Trace(figure.name, figure.value, note=note, operands=(*cited, self.file(figure.file)))
