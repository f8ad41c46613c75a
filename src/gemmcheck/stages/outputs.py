"""The stage that obtains each kernel's output: it runs the kernel, or takes the user's file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gemmcheck.devices.library import load_device
from gemmcheck.files.digests import file_digest
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.kernels.running import open_kernel
from gemmcheck.kernels.spec import parse_kernel
from gemmcheck.outputs.failure import LOG_SUFFIX, KernelError
from gemmcheck.pipeline.supplied import failure_entry
from gemmcheck.runs.layout import RunFolder
from gemmcheck.runs.record import Record, digests
from gemmcheck.stages.inputs import inputs_of
from gemmcheck.stages.job import problems_of


def obtain_outputs(spec: Mapping[str, Any], record: Path) -> None:
    """The record lists a file for each problem and kernel, or else why there is none."""
    read = digests(map(Path, spec["after"].values())) | {
        e["file"]: e["sha256"] for e in spec["supplied"] if e["sha256"]
    }
    made = list(_run_kernels(spec, read)) if spec["kernels"] else []
    written = {entry["file"]: entry["sha256"] for entry in made if "file" in entry}
    written |= digests(Path(entry["log"]) for entry in made if "log" in entry)
    Record("outputs", spec, read, written, [*spec["supplied"], *made]).write(record)


def _run_kernels(spec: Mapping[str, Any], read: dict[str, str]) -> Iterator[dict[str, Any]]:
    """One kernel at a time, so that each has the GPU to itself."""
    folder, device = RunFolder(Path(spec["folder"])), load_device(Path(spec["device"]["file"]))
    problems = problems_of(spec)
    inputs = {name: inputs_of(problem) for name, problem in problems.items()}
    read |= {str(file.path): file.sha256 for file in inputs.values()}
    for stated in spec["kernels"]:
        named = parse_kernel(stated["text"])
        origin = None if named.is_real else named.kind  # a real kernel's output shows its own
        with open_kernel(named, device, **stated.get("running", {}), timed=True) as kernel:
            for name, problem in problems.items():
                entry = {"kernel": named.name, "problem": name, "origin": origin}
                path, tensors = folder.output(named.name, name), read_tensors(inputs[name].path).tensors
                outcome = kernel.run_into(path, problem, tensors, inputs[name].sha256)
                if isinstance(outcome, KernelError):
                    yield entry | failure_entry(outcome, path.with_suffix(LOG_SUFFIX))
                else:
                    yield entry | {"file": str(path), "sha256": file_digest(path)}
