"""Collecting one GEMM's tensors from the files that a user names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.raw import reading
from gemmcheck.formats.swizzle import scale_layout_named, unswizzle
from gemmcheck.formats.tensor_files import has_header, read_tensor, read_tensors
from gemmcheck.problems.dumps.folders import read_dump
from gemmcheck.problems.dumps.raw_files import needed_tensors, read_raw
from gemmcheck.problems.identity import stated_fields
from gemmcheck.problems.problem import Problem

TENSORS = (
    "a",
    "b",
    "d",
    "c",
    "bias",
    "a_scale",
    "b_scale",
    "alpha",
    "beta",
    "d_scale",
    "alpha_vector",
    "c_scale",
)
_NAMED = ("activation", "compute", "reduction")
_SCALE_BLOCKS = {"e4m3": 16}  # of swizzled scales; the others are MX


@dataclass
class Gathered:
    tensors: dict[str, Any] = field(default_factory=dict)  # by the names in TENSORS
    metadata: dict[str, str] = field(default_factory=dict)
    lost_digits: dict[str, float] = field(default_factory=dict)
    unused: tuple[str, ...] = ()  # what is there but plays no part, which may be a forgotten setting

    def settings(self, problem: Problem | None) -> dict[str, Any]:
        """The tensors, and what the files or the problem say of the operation and its arithmetic."""
        settings: dict[str, Any] = {name: self.metadata[name] for name in _NAMED if name in self.metadata}
        if problem:
            stated = stated_fields(problem)
            settings |= {
                name: stated[name] for name in (*_NAMED, "activation_args", "alpha") if name in stated
            }
            settings["beta"] = problem.beta
        return settings | self.tensors


def gather(
    source: Path | None,
    files: Mapping[str, Path],
    formats: Mapping[str, str],
    problem: Problem | None,
    scale_layout: str | None,
) -> Gathered:
    """`source` is a file of named tensors or a dump's folder. `files` hold one tensor each, and win."""
    found, missing, swizzled = Gathered(), {}, set()
    if source is not None and source.is_dir():
        if problem is None:
            raise InputError(
                f"{source}: a dump says nothing of its sizes and types; state them with --problem"
            )
        dump = read_dump(source, problem, scale_layout=scale_layout)
        found, missing = Gathered(dump.tensors, {}, dump.lost_digits, dump.unused), dump.missing
    elif source is not None:
        file = read_tensors(source, formats)
        with reading(source):
            tensors = {name: tensor for name in TENSORS if (tensor := file.find(name)) is not None}
        found = Gathered(
            tensors, file.metadata, {}, tuple(key for key in file.tensors if key.lower() not in TENSORS)
        )
        swizzled = set(tensors)
    for name, path in files.items():
        found.lost_digits.pop(name, None)
        if has_header(path) or problem is None:
            found.tensors[name] = read_tensor(path, name, formats.get(name))
            swizzled.add(name)
            if name == "d" and path.suffix.lower() == ".safetensors":
                found.metadata |= read_tensors(path, formats).metadata
        else:
            found.tensors[name] = read_raw(path, name, problem, scale_layout=scale_layout)
            swizzled.discard(name)
    for name in needed_tensors(problem) if problem else "abd":
        if name not in found.tensors:
            why = missing.get(name) or (f"{source} holds no such tensor" if source else "no file is named")
            raise InputError(f"{name} is needed, but {why}; name a file with --{name.replace('_', '-')}")
    for name in swizzled & {"a_scale", "b_scale"} if scale_layout else ():
        found.tensors[name] = _unswizzled(name, found.tensors, str(scale_layout))
    return replace(found, tensors=_fitted(found.tensors, problem)) if problem else found


def _unswizzled(name: str, tensors: Mapping[str, Array], layout: str) -> Array:
    stored = tensors[name]
    matrix = tensors["a"] if name == "a_scale" else tensors["b"].mT
    block = next(
        (size for format, size in _SCALE_BLOCKS.items() if FORMATS[format].dtype == stored.dtype), 32
    )
    with reading(name):
        scales = unswizzle(
            stored.reshape(-1),
            scale_layout_named(layout),
            block,
            (*matrix.shape[:-1], -(-matrix.shape[-1] // block)),
        )
    return scales if name == "a_scale" else scales.mT


def _fitted(tensors: dict[str, Array], problem: Problem) -> dict[str, Array]:
    """Hold the matrices to the stated problem, and give each its batch axis only if there are batches."""
    m, n, k = problem.m, problem.n, problem.k
    stated = {"a": (m, k, problem.a_format), "b": (k, n, problem.b_format), "d": (m, n, problem.d_format)}
    for name, (rows, columns, format) in stated.items():
        tensor = tensors[name]
        if tensor.shape[-2:] != (rows, columns) or tensor.dtype != FORMATS[format].dtype:
            raise InputError(
                f"{name} is {list(tensor.shape)} of {tensor.dtype},"
                f" but the problem says {[rows, columns]} of {format}"
            )
    if problem.batch != 1:
        return tensors
    return {
        name: tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor
        for name, tensor in tensors.items()
    }
