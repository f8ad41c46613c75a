"""The stage that obtains each kernel's output: it runs the kernel, or takes the user's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmcheck.devices.library import load_device
from gemmcheck.errors import InputError
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.provenance.digests import file_digest
from gemmcheck.provenance.record import Record, digests
from gemmcheck.stages.inputs import inputs_of
from gemmcheck.stages.job import problems_of
from gemmcheck.stages.layout import RunFolder


def obtain_outputs(spec: Mapping[str, Any], record: Path) -> None:
    """The record lists a file for each problem and kernel, or else why there is none."""
    entries = list(spec["supplied"])
    read = digests(map(Path, spec["after"].values())) | {
        e["file"]: e["sha256"] for e in entries if e["sha256"]
    }
    written: dict[str, str] = {}
    if spec["kernels"]:
        entries += _run_kernels(spec, read, written)
    Record("outputs", spec, read, written, entries).write(record)


def _run_kernels(
    spec: Mapping[str, Any], read: dict[str, str], written: dict[str, str]
) -> list[dict[str, str]]:
    from gemmcheck.kernels.running import run_kernel  # supplied files needn't wait for Numba

    folder, device = RunFolder(Path(spec["folder"])), load_device(Path(spec["device"]["file"]))
    entries = []
    for name, problem in problems_of(spec).items():
        inputs = inputs_of(problem)
        read[str(inputs.path)] = inputs.sha256
        tensors = read_tensors(inputs.path).tensors
        for kernel in spec["kernels"]:
            entry, path = {"kernel": kernel, "problem": name, "origin": kernel}, folder.output(kernel, name)
            try:
                output = run_kernel(kernel, problem, tensors, inputs.sha256, device)
            except InputError as error:
                entries.append(entry | {"error": str(error)})
                continue
            output.write(path)
            written[str(path)] = file_digest(path)
            entries.append(entry | {"file": str(path), "sha256": written[str(path)]})
    return entries
