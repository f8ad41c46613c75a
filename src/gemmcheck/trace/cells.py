"""The derivation of a row of comparisons.parquet, from its records alone. No tensor is read."""

from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gemmcheck.errors import unknown_name
from gemmcheck.runs.record import Record
from gemmcheck.trace.baselines import BOUNDS, GATHERED, SIZES, BaselineTracer
from gemmcheck.trace.device import DeviceTracer
from gemmcheck.trace.leaves import code_leaf, file_leaf
from gemmcheck.trace.runs import Row, Run
from gemmcheck.trace.tree import Node, derived

_SHARED = {
    "D",
    "R",
    "L",
    "d_format",
    "worst",
    "output",
    "reference",
    "inputs",
    "arithmetic",
    "problem",
    "code",
}
_SHARED.update(SIZES)
_BEHIND_A_VERDICT = ("error_over_limit", "mismatches", "rms_error_over_limit", "rms_limit", *BOUNDS)
# The columns that are not numbers, by what they are taken from. Those not listed only label the run.
_TAKEN_FROM = {
    "problem": "type layout recipe",
    "output": "kernel origin file output_sha256 library driver device_name compute reduction bounds_checked"
    " run_as",
    "verdict": "causes cause_kinds",
    "arithmetic": "unit_model model_assumed device_sha256",
    "inputs": "inputs_sha256",
    "reference": "reference_exact reference_sha256",
    "tensilelite_tolerance": "tensilelite_verdict tensilelite_vacuous",
    "share_of_peak": "above_peak",
}
_BEHIND = {column: name for name, columns in _TAKEN_FROM.items() for column in columns.split()}


class Tracer:
    """Traces any number of one run's rows, reading each record once."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.device = cache(lambda digest: DeviceTracer(run, digest))
        self.results = cache(lambda digest: _by_output(run.record(digest)))

    @cached_property
    def before(self) -> BaselineTracer:
        return BaselineTracer(self.run.earlier)

    @cached_property
    def after(self) -> BaselineTracer:
        return BaselineTracer(self.run.history)

    def trace(self, row: Row, column: str = "verdict") -> Node:
        """`column` is one of comparisons.parquet or baselines.parquet, or an operand such as `limit`."""
        if column in GATHERED or "record_sha256" not in row:
            return self.after.cell(row, column)
        cells = _Cells(self, row)
        if column not in cells.names:
            raise unknown_name("column", column, [*cells.names, *GATHERED])
        return cells.node(column)


class _Cells:
    def __init__(self, tracer: Tracer, row: Row) -> None:
        self._tracer, self._run, self._row = tracer, tracer.run, row
        self._record = self._run.record(row["record_sha256"])
        compared = self._record.stage == "compare"
        result = tracer.results(row["record_sha256"])[row["problem"], row["kernel"]] if compared else {}
        self._values = {**result.get("operands", {}), **row}
        self._formulas = {**self._record.formulas, **self._values.pop("formulas", {})}
        self.names = dict.fromkeys([*row, *(name for name in self._formulas if name in self._values)])
        self.node = cache(lambda name: replace(self._node(name), shared=name in _SHARED))

    def _node(self, name: str) -> Node:
        value = self._values.get(name)
        if make := _SOURCES.get(name):
            return make(self)
        if name in SIZES:
            return Node(name, value, operands=(self.node("problem"),))
        if value is None and name in self._row:
            why = self._row["causes"] if self._row["elements"] is None else "it does not apply to this row"
            return Node(name, note=f"empty: {why}", operands=(self.node("code"),))
        if name in BOUNDS:
            return self._tracer.before.bound(self._row, name, self.node)
        if name in self._formulas:
            formula, meaning = self._formulas[name]
            return derived(name, value, formula, meaning, self.node)
        if isinstance(value, int | float) and not isinstance(value, bool):
            raise KeyError(f"{name} has no derivation")
        behind = "verdict" if self._row["elements"] is None else _BEHIND.get(name, "code")
        return Node(name, value, operands=(self.node(behind),))

    def verdict(self) -> Node:
        row = self._row
        if row["elements"] is None:
            behind = ["problem", *["output"] * bool(row["output_sha256"]), "code"]
        else:
            behind = [name for name in _BEHIND_A_VERDICT if self._values.get(name) is not None]
        note = row["causes"] or "every element is within its limit"
        return Node("verdict", row["verdict"], note=note, operands=tuple(map(self.node, behind)))

    def problem(self) -> Node:
        name, plan = self._row["problem"], self._run.record(self._row["plan_sha256"])
        ((suite, sha256),) = plan.operands["suite_file"].items()
        source = {"kind": "problem", "fields": self._record.operands["problems"][name]} if name else {}
        return Node("problem", name, operands=(file_leaf("suite file", suite, sha256),), source=source)

    def inputs(self) -> Node:
        made = self._run.earlier_record(self._run.earlier_record(self._record, "reference"), "inputs")
        name, digest = self._row["problem"], self._row["inputs_sha256"]
        recipe = {
            "name": self._row["recipe"],
            "version": made.results[name]["recipe_version"],
            "seed": made.operands["problems"][name].get("seed", 0),
        }
        path = next(path for path in made.outputs if Path(path).stem == name)
        return file_leaf("inputs", path, digest, self.node("problem"), code_leaf(made), recipe=recipe)

    def reference(self) -> Node:
        made = self._run.earlier_record(self._record, "reference")
        source = {"kind": "reference", "sha256 of its sums": self._row["reference_sha256"]}
        source |= {
            "exact": self._row["reference_exact"],
            "engine": made.results[self._row["problem"]]["engine"],
        }
        return Node(
            "reference", None, "product({inputs})", None, (self.node("inputs"), code_leaf(made)), source
        )

    def output(self) -> Node:
        row, made = self._row, self._run.earlier_record(self._record, "outputs")
        facts = {name: row[name] for name in ("kernel", "origin", "library", "driver", "device_name")}
        maker = (_kernel(made, row["kernel"]),) if row["file"] in made.outputs else ()
        return file_leaf("output", row["file"], row["output_sha256"], *maker, **facts)

    def arithmetic(self) -> Node:
        device = self._tracer.device(self._row["audit_sha256"])
        figures = [figure for path in self._values["matrix_units"] for figure in device.within(path)]
        note = "assumed: the device's file has no model, so the loosest known unit stands in"
        operands = (*figures, device.file(device.own_file), self.node("problem"), self.node("code"))
        return Node(
            "arithmetic",
            self._row["unit_model"],
            note=note if self._row["model_assumed"] else None,
            operands=operands,
        )

    def peaks(self) -> Node:
        figures = map(self._tracer.device(self._row["audit_sha256"]).named, self._values["peak_figures"])
        return Node(
            "peaks", self._values["peaks"], note="of the whole chip, in TFLOP/s", operands=(*figures,)
        )

    def code(self) -> Node:
        return code_leaf(self._record)


_SOURCES = {
    make.__name__: make
    for make in (
        _Cells.verdict,
        _Cells.problem,
        _Cells.inputs,
        _Cells.reference,
        _Cells.output,
        _Cells.arithmetic,
        _Cells.peaks,
        _Cells.code,
    )
}


def _kernel(made: Record, name: str) -> Node:
    """A job's results list the supplied outputs first, and then each kernel's in turn."""
    names = dict.fromkeys(entry["kernel"] for entry in made.results[len(made.operands["supplied"]) :])
    stated = made.operands["kernels"][list(names).index(name)]
    source = {"kind": "kernel", "made of": stated["made_of"]} if stated.get("made_of") else {}
    return Node("kernel", stated["text"], operands=(code_leaf(made),), source=source)


def _by_output(compared: Record) -> dict[tuple[str, str], dict[str, Any]]:
    return {(result["row"]["problem"], result["row"]["kernel"]): result for result in compared.results}
