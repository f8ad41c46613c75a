"""The stage that compares outputs with their references."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmcheck.devices.library import SHIPPED, load_device
from gemmcheck.errors import InputError
from gemmcheck.exact.reference import Reference
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.judge.judging import Judge
from gemmcheck.judge.tensilelite import tensilelite_rule
from gemmcheck.kernels.outputs import read_output
from gemmcheck.problems.arithmetic import arithmetic_of
from gemmcheck.problems.operation import operation_for
from gemmcheck.problems.problem import Problem
from gemmcheck.provenance.record import Record, digests, read_record
from gemmcheck.stages import rows
from gemmcheck.stages.inputs import inputs_of
from gemmcheck.stages.job import problems_of
from gemmcheck.stages.layout import RunFolder
from gemmcheck.stages.reference import reference_for
from gemmcheck.stages.supplied import content_of


def compare_outputs(spec: Mapping[str, Any], record: Path) -> None:
    """The record holds a row for each output. A bad output is an `unknown` row, and stops nothing."""
    device_file = Path(spec["device"]["file"])
    device, folder = load_device(device_file), RunFolder(Path(spec["folder"]))
    read = digests([*map(Path, spec["after"].values()), device_file])
    entries: dict[str, list[dict[str, Any]]] = {}
    for entry in read_record(Path(spec["after"]["outputs"])).results:
        entries.setdefault(entry["problem"], []).append(entry)
    results = []
    for name, problem in problems_of(spec).items():
        inputs = inputs_of(problem)
        reference = reference_for(name, problem, inputs)
        read |= {str(file.path): file.sha256 for file in (inputs, reference)}
        operation = operation_for(problem, read_tensors(inputs.path).tensors)
        stored = read_tensors(reference.path)
        arithmetic = arithmetic_of(operation, device, problem.compute, problem.reduction)
        judge = Judge(operation, Reference.from_tensors(stored.tensors), arithmetic)
        shared = rows.problem_columns(name, problem) | {
            "inputs_sha256": inputs.sha256,
            "reference_sha256": stored.metadata["sums_sha256"],
            "device_sha256": read[str(device_file)],
            "code_sha256": spec["code"],
        }
        for entry in entries[name]:
            row, details = _judged(entry, problem, judge, inputs.sha256)
            if entry.get("sha256"):
                read[entry["file"]] = entry["sha256"]
                hw = device.key if device_file.parent == SHIPPED else str(device_file)
                details["command"] = rows.check_command(problem, folder.inputs(name), entry["file"], hw)
            results.append({"row": shared | row, "details": details})
    Record("compare", spec, read, results=results).write(record)


def _judged(
    entry: Mapping[str, Any], problem: Problem, judge: Judge, inputs_sha256: str
) -> tuple[rows.Row, rows.Row]:
    row = {
        "kernel": entry["kernel"],
        "origin": entry.get("origin", "supplied"),
        "file": entry.get("file"),
        "output_sha256": entry.get("sha256"),
    }
    if "error" in entry:
        return row | rows.unchecked_columns("unsupported", entry["error"]), {}
    path = Path(entry["file"])
    if content_of(path) != entry["sha256"]:
        raise InputError(f"{path} changed while it was being checked; run again")
    if not path.exists():
        return row | rows.unchecked_columns("missing", f"{path}: the output is missing"), {}
    try:
        output = read_output(path, problem, inputs_sha256)
    except InputError as error:
        return row | rows.unchecked_columns("unreadable", str(error)), {}
    result = judge.judge(output.d, output.origin)
    row |= rows.result_columns(result, tensilelite_rule(judge.limits, output.d)) | {"library": output.library}
    return row, rows.failure_details(result)
