"""A device's figures, as the run's audit found them."""

from functools import cache, partial
from pathlib import Path

from gemmcheck.trace.leaves import citation_leaf, code_leaf, file_leaf
from gemmcheck.trace.runs import Row, Run, table_in
from gemmcheck.trace.tree import Node, derived


class DeviceTracer:
    def __init__(self, run: Run, audit_sha256: str | None) -> None:
        self._audit = run.record(audit_sha256)
        (table,) = (found for name, found in self._audit.outputs.items() if Path(name).suffix == ".parquet")
        self.figures: list[Row] = table_in(run.content(table)).to_pylist()
        self.own_file: str = self._audit.operands["device"]["file"]
        self._index = {(figure["file"], figure["name"]): figure for figure in self.figures}
        self._named = cache(lambda file, name: self.figure(self._index[file, name]))
        self._citation = cache(
            lambda file, key: citation_leaf(key, self._audit.results["sources"][file][key])
        )
        self.file = cache(lambda file: file_leaf("device file", file, self._audit.inputs[file]))

    def named(self, name: str) -> Node:
        """A figure of the run's own device."""
        return self._named(self.own_file, name)

    def within(self, path: str) -> tuple[Node, ...]:
        """The figures of the run's own device under a JSON path."""
        own = (figure for figure in self.figures if figure["file"] == self.own_file)
        return tuple(self.named(figure["name"]) for figure in own if figure["path"].startswith(f"{path}."))

    def figure(self, figure: Row, column: str = "value") -> Node:
        file, name, value = figure["file"], figure["name"], figure[column]
        standing = (
            f"{figure['source']}; evidence: {figure['strength']}{'' if figure['sound'] else '; UNSOUND'}"
        )
        heading = "; ".join(filter(None, [figure["unit"], figure["path"], standing]))
        note = "\n".join(filter(None, [heading, figure["sentence"], figure["cross_check"]]))
        if figure["recomputed"] is not None:
            return derived(name, value, figure["formula"], note, partial(self._named, file))
        cited = (self._citation(file, key) for key in figure["citations"].split(", ") if key)
        return Node(name, value, note=note, operands=(*cited, self.file(file)))

    def cell(self, figure: Row, column: str) -> Node:
        """A figure asked for by itself, which also says what audited it."""
        node = self.figure(figure, column)
        return Node(node.name, node.value, node.formula, node.note, (*node.operands, code_leaf(self._audit)))
