"""An output file: the tensor `d`, and what is known of where it came from."""

from dataclasses import dataclass
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.tensor_files import read_tensors, write_tensors
from gemmcheck.kernels.origins import Origin, stated_origin
from gemmcheck.problems.problem import Problem


@dataclass(frozen=True)
class Output:
    d: Array
    origin: Origin = "supplied"
    library: str | None = None
    inputs_sha256: str | None = None

    def write(self, path: Path) -> None:
        metadata = {name: value for name, value in vars(self).items() if isinstance(value, str)}
        write_tensors(path, {"d": self.d}, metadata)


def read_output(path: Path, problem: Problem, inputs_sha256: str) -> Output:
    """Raises InputError, naming the file, unless it holds an output of this problem."""
    file = read_tensors(path)
    d = file.find("d")
    if d is None:
        raise InputError(f"{path}: holds no tensor named d, only {', '.join(file.tensors) or 'nothing'}")
    shape = (problem.m, problem.n) if problem.batch == 1 else (problem.batch, problem.m, problem.n)
    if d.shape not in (shape, (problem.batch, problem.m, problem.n)):
        raise InputError(f"{path}: d is {list(d.shape)}, but the problem's output is {list(shape)}")
    if d.dtype != FORMATS[problem.d_format].dtype:
        raise InputError(
            f"{path}: d is {d.dtype}, but the problem's output is {FORMATS[problem.d_format].dtype}"
        )
    if file.metadata.get("inputs_sha256", inputs_sha256) != inputs_sha256:
        raise InputError(f"{path}: was computed from other inputs than this problem's")
    return Output(d.reshape(shape), stated_origin(file.metadata), file.metadata.get("library"), inputs_sha256)
