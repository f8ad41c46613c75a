"""Collecting one GEMM's tensors from the files that a user names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gemmcheck.dumps.folders import read_dump
from gemmcheck.dumps.raw_files import needed_tensors, read_raw
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.packing import pack_along, unpack_along
from gemmcheck.formats.raw import reading, require_numbers
from gemmcheck.formats.swizzle import scale_layout_named, unswizzle
from gemmcheck.formats.tensor_files import has_header, read_tensor, read_tensors
from gemmcheck.operation.keywords import USUAL_BLOCK, Terms
from gemmcheck.problems.identity import stated_fields
from gemmcheck.problems.problem import Problem, Scaling

_NAMED = ("activation", "compute", "reduction")
TENSORS = ("a", "b", "d", *(name for name in Terms.__annotations__ if name not in _NAMED))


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
        for name in sorted(tensors.keys() - files.keys() - {"a_scale", "b_scale"}):  # MX scales may be bytes
            with reading(f"{source}: tensor {name!r}"):
                require_numbers(tensors[name])
        unused = [key for key in file.tensors if key.lower() not in TENSORS]
        unused += [key for key in file.metadata if key.lower() in TENSORS]  # text, where a tensor is needed
        found = Gathered(tensors, file.metadata, {}, tuple(unused))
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
    for name in "abd":
        if found.tensors[name].ndim < 2:
            raise InputError(f"{name} is {list(found.tensors[name].shape)}, but it must be a matrix")
    found.tensors["b"] = _packed_along_k(found.tensors["b"], found.tensors["a"].shape[-1])
    for name in swizzled & {"a_scale", "b_scale"} if scale_layout else ():
        found.tensors[name] = _unswizzled(
            name, found.tensors, str(scale_layout), getattr(problem, name, None)
        )
    return replace(found, tensors=_fitted(found.tensors, problem)) if problem else found


def _packed_along_k(b: Array, k: int) -> Array:
    """A file keeps no strides, so an FP4 B saved as [k/2, n] bytes is first read as [k/2, 2n]."""
    fp4 = FORMATS["e2m1"]
    if b.dtype == fp4.dtype and k and 2 * b.shape[-2] == k and b.shape[-1] % 2 == 0:
        return unpack_along(pack_along(b, -1), fp4, -2)
    return b


def _unswizzled(name: str, tensors: Mapping[str, Array], layout: str, stated: Scaling | None) -> Array:
    stored = tensors[name]
    matrix = tensors["a"] if name == "a_scale" else tensors["b"].mT
    usual = USUAL_BLOCK["e4m3" if stored.dtype == FORMATS["e4m3"].dtype else "e8m0"]
    block = stated.block if stated else usual
    if block is None:
        return stored
    with reading(name):
        scales = unswizzle(
            stored.reshape(-1),
            scale_layout_named(layout),
            block,
            (*matrix.shape[:-1], -(-matrix.shape[-1] // block)),
        )
    return scales if name == "a_scale" else scales.mT


def _fitted(tensors: dict[str, Array], problem: Problem) -> dict[str, Array]:
    """Hold the tensors to the stated problem, and give each its batch axis only if there are batches."""
    m, n, k = problem.m, problem.n, problem.k
    stated = {"a": (m, k, problem.a_format), "b": (k, n, problem.b_format), "d": (m, n, problem.d_format)}
    for name, (rows, columns, format) in stated.items():
        tensor = tensors[name]
        if tensor.shape[-2:] != (rows, columns) or tensor.dtype != FORMATS[format].dtype:
            raise InputError(
                f"{name} is {list(tensor.shape)} of {tensor.dtype},"
                f" but the problem says {[rows, columns]} of {format}"
            )
    if (batch := math.prod(tensors["d"].shape[:-2])) != problem.batch:
        raise InputError(f"d holds {batch} matrices, but the problem says {problem.batch}")
    _require_stated_scales(tensors, problem)
    for name in tensors.keys() & {"bias", "alpha_vector"}:
        if tensors[name].ndim == 1 and not problem.bias_per_column:  # broadcasting would run it along n
            tensors[name] = tensors[name][:, None]
    if problem.batch != 1:
        return tensors
    return {
        name: tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor
        for name, tensor in tensors.items()
    }


def _require_stated_scales(tensors: Mapping[str, Array], problem: Problem) -> None:
    for name, rows, order in (("a_scale", problem.m, 1), ("b_scale", problem.n, -1)):
        if scaling := getattr(problem, name):
            shape, grid = tensors[name].shape, scaling.grid(rows, problem.k)
            found = shape[-2:] if len(shape) > 1 else (math.prod(shape), 1)[::order]
            if found != grid[::order]:
                raise InputError(f"{name} is {list(shape)}, but the problem says {list(grid[::order])}")
