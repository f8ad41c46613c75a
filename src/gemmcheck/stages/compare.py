"""The stage that compares outputs with their references."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.devices.library import SHIPPED, load_device
from gemmcheck.errors import InputError
from gemmcheck.exact.reference import Reference
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.judge.derivation import FORMULAS, matrix_units, operands_of, peak_operands
from gemmcheck.judge.judging import Judge
from gemmcheck.judge.repeats import judge_launches
from gemmcheck.judge.tensilelite import tensilelite_rule
from gemmcheck.operation.keywords import operation_for
from gemmcheck.operation.operation import Operation
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.output import read_output
from gemmcheck.pipeline.supplied import content_of
from gemmcheck.problems.problem import Problem
from gemmcheck.runs.layout import RunFolder
from gemmcheck.runs.record import Record, digests, read_record
from gemmcheck.stages import rows
from gemmcheck.stages.inputs import inputs_of
from gemmcheck.stages.job import problems_of
from gemmcheck.stages.reference import reference_for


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
        judges = cache(partial(_judge, operation, Reference.from_tensors(stored.tensors), device))
        shared = rows.problem_columns(name, problem) | {
            "inputs_sha256": inputs.sha256,
            "reference_sha256": stored.metadata["sums_sha256"],
            "device_sha256": read[str(device_file)],
            "code_sha256": spec["code"],
        }
        for entry in entries[name]:
            row, details = _judged(entry, problem, judges, inputs.sha256, device)
            if entry.get("sha256"):
                read[entry["file"]] = entry["sha256"]
                hw = device.key if device_file.parent == SHIPPED else str(device_file)
                declared = details.pop("declared", problem)
                details["command"] = rows.check_command(declared, folder.inputs(name), entry["file"], hw)
            operands = details.pop("operands", {})
            results.append({"row": shared | row, "details": details, "operands": operands})
    Record("compare", spec, read, results=results, formulas=FORMULAS).write(record)


def _judge(operation: Operation, reference: Reference, device: Device, declared: Problem) -> Judge:
    """Kernels share the reference, and those that declare the same arithmetic share its limits too."""
    return Judge(operation, device, declared.compute, declared.reduction, reference=reference)


def _judged(
    entry: Mapping[str, Any],
    problem: Problem,
    judges: Callable[[Problem], Judge],
    inputs_sha256: str,
    device: Device,
) -> tuple[rows.Row, rows.Row]:
    row = {
        "kernel": entry["kernel"],
        "origin": entry.get("origin", "supplied"),
        "file": entry.get("file"),
        "output_sha256": entry.get("sha256"),
    }
    if "error" in entry:
        return row | rows.unchecked_columns(entry["error_kind"], entry["error"]), {}
    path = Path(entry["file"])
    if content_of(path) != entry["sha256"]:
        raise InputError(f"{path} changed while it was being checked; run again")
    if not path.exists():
        return row | rows.unchecked_columns("missing", f"{path}: the output is missing"), {}
    try:
        output = read_output(path, problem, inputs_sha256, device)
    except InputError as error:
        kind = error.kind if isinstance(error, KernelError) else "unreadable"
        return row | rows.unchecked_columns(kind, str(error)), {}
    judge = judges(declared := output.declare(problem))
    d, result = judge_launches(judge, output)
    row |= rows.result_columns(result, tensilelite_rule(judge.limits, d))
    row |= rows.launch_columns(declared, output, device)
    operands = operands_of(judge, d)
    operands["matrix_units"] = matrix_units(judge.limits.operation, device, declared.compute)
    operands |= peak_operands(declared, device) if row.get("peak_tflops") else {}
    return row, rows.failure_details(result) | {"operands": operands, "declared": declared}
