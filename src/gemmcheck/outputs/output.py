"""An output file: the tensor `d`, and what is known of where it came from."""

import filecmp
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, cast

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.raw import reading
from gemmcheck.formats.safetensors_file import write_safetensors
from gemmcheck.formats.tensor_files import TensorFile, read_tensors, write_tensors
from gemmcheck.outputs.evidence import Evidence, Launch, parse_evidence
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.origins import STAND_INS, Origin, stated_origin
from gemmcheck.outputs.site import Site
from gemmcheck.problems.identity import problem_id
from gemmcheck.problems.problem import Problem

SUFFIX = ".safetensors"
_EVIDENCE = "gemmcheck.evidence"
_SEAL = "gemmcheck.seal"  # the digest of the tensors and the evidence, so that neither outlives an edit


@dataclass(frozen=True)
class Output:
    d: Array  # of the first repeat
    origin: Origin = "supplied"
    site: Site = field(default_factory=Site)
    inputs_sha256: str | None = None
    evidence: Evidence | None = None
    variants: tuple[Array, ...] = ()  # the other distinct results of later repeats
    decoy_results: tuple[Array, ...] = ()  # rotated back, and only those that no repeat gave too

    @property
    def results(self) -> tuple[Array, ...]:
        """The repeats' distinct results, which `Launch.result` indexes."""
        return self.d, *self.variants

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self.evidence.launches if self.evidence else (Launch(),)

    def declare(self, problem: Problem) -> Problem:
        """The problem with the arithmetic that was in force."""
        if self.evidence is None:
            return problem
        return replace(problem, compute=self.evidence.compute, reduction=self.evidence.reduction)

    @property
    def tensors(self) -> dict[str, Array]:
        return _named(self.results) | {f"decoy.{n}": d for n, d in enumerate(self.decoy_results)}

    @property
    def results_sha256(self) -> str:
        """The digest of the repeats' results alone, which two runs of a deterministic kernel share."""
        return tensors_digest(_named(self.results))

    def write(self, path: Path) -> None:
        tensors = self.tensors
        stated = {"origin": self.origin, "inputs_sha256": self.inputs_sha256, **asdict(self.site)}
        metadata = {name: value for name, value in stated.items() if value is not None}
        if self.evidence:
            metadata[_EVIDENCE] = json.dumps(asdict(self.evidence), separators=(",", ":"))
            metadata[_SEAL] = tensors_digest(tensors, metadata)
        write_tensors(path, tensors, metadata)


def read_output(
    path: Path, problem: Problem, inputs_sha256: str | None, device: Device | None = None
) -> Output:
    """The output in a kernel's folder. Raises InputError unless it is this problem's and this kernel's."""
    file = read_tensors(path)
    with reading(path):
        if (d := file.find("d")) is None:
            raise InputError(f"holds no tensor named d, only {', '.join(file.tensors) or 'nothing'}")
        d = as_result(d, problem)
    output = output_in(path, file, d, inputs_sha256, device)
    if output.evidence and output.evidence.problem != problem_id(problem):
        other = output.evidence.problem
        raise KernelError("other_inputs", f"{path}: was computed for another problem, {other}")
    if output.evidence and (kernel := output.evidence.kernel) and kernel != path.parent.name:
        original = path.parent.parent / kernel / path.name  # gone, if the folder was only renamed
        if original.is_file() and filecmp.cmp(original, path, shallow=False):
            raise KernelError("other_kernel", f"{path}: is a copy of the output of kernel {kernel}")
    return output


def output_in(
    path: Path, file: TensorFile, d: Array, inputs_sha256: str | None, device: Device | None
) -> Output:
    """`d` with all else that its file holds. Raises KernelError for other inputs, another GPU or an edit."""
    if inputs_sha256 and file.metadata.get("inputs_sha256", inputs_sha256) != inputs_sha256:
        raise KernelError("other_inputs", f"{path}: was computed from other inputs than this problem's")
    site = Site(**{name: file.metadata.get(name) for name in vars(Site())})
    try:
        found = site.origin_on(device)
    except KernelError as error:
        raise KernelError(error.kind, f"{path}: {error}") from None
    output = Output(d, stated_origin(file.metadata), site, inputs_sha256)
    evidence = _sealed_evidence(path, file)
    if evidence is None:
        return output
    count = 1 + max(launch.result for launch in evidence.launches)
    variants = tuple(file.tensors[f"d.{index}"] for index in range(1, count))
    decoys = tuple(file.tensors[f"decoy.{index}"] for index in range(len(file.tensors) - count))
    origin = output.origin if output.origin in STAND_INS else found
    return replace(output, origin=origin, evidence=evidence, variants=variants, decoy_results=decoys)


def capture_evidence(path: Path) -> Evidence | None:
    """A file's evidence, with its seal unchecked; None for a plain file. Raises InputError if damaged."""
    text = read_tensors(path).metadata.get(_EVIDENCE)
    return None if text is None else parse_evidence(path, text)


def as_result(d: Array, problem: Problem) -> Array:
    """`d` in the shape of the problem's output. Raises InputError for another size or type."""
    shape = (problem.m, problem.n) if problem.batch == 1 else (problem.batch, problem.m, problem.n)
    dtype = FORMATS[problem.d_format].dtype
    if d.shape not in (shape, (problem.batch, problem.m, problem.n)):
        raise InputError(f"d is {list(d.shape)}, but the problem's output is {list(shape)}")
    if d.dtype != dtype:
        raise InputError(f"d is {d.dtype}, but the problem's output is {dtype}")
    return d.reshape(shape)


def tensors_digest(tensors: Mapping[str, Array], metadata: Mapping[str, str] | None = None) -> str:
    """The SHA-256 of the file that `write_tensors` would write."""
    digest = hashlib.sha256()
    write_safetensors(cast(BinaryIO, SimpleNamespace(write=digest.update)), tensors, metadata or {})
    return digest.hexdigest()


def _named(results: tuple[Array, ...]) -> dict[str, Array]:
    return {f"d.{index}" if index else "d": result for index, result in enumerate(results)}


def _sealed_evidence(path: Path, file: TensorFile) -> Evidence | None:
    metadata = dict(file.metadata)
    seal = metadata.pop(_SEAL, None)
    if seal is None and _EVIDENCE not in metadata:
        return None
    if seal != tensors_digest(file.tensors, metadata):
        raise KernelError("broken_seal", f"{path}: was changed after it was captured; capture it again")
    return parse_evidence(path, metadata.get(_EVIDENCE, ""))
