"""Collecting one GEMM's tensors from the files that a user names."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gemmcheck.dumps.folders import read_dump
from gemmcheck.dumps.named_entries import MATRICES, MODES, arguments_in
from gemmcheck.dumps.raw_files import read_raw
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, USUAL_BLOCK, Array
from gemmcheck.formats.packing import pack_along, unpack_along
from gemmcheck.formats.raw import reading
from gemmcheck.formats.swizzle import scale_layout_named, unswizzle
from gemmcheck.formats.tensor_files import TensorFile, has_header, read_untyped
from gemmcheck.operation.terms import TERMS, terms_with
from gemmcheck.problems.identity import stated_fields
from gemmcheck.problems.problem import Problem


@dataclass
class Gathered:
    """What the files say of one GEMM."""

    arguments: dict[str, Any] = field(default_factory=dict)  # of `gemmcheck.check`, by name
    metadata: dict[str, str] = field(default_factory=dict)  # of the file that holds d
    lost_digits: dict[str, float] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)  # entries or files that play no part

    def settings(self, problem: Problem | None) -> dict[str, Any]:
        """The files' arguments, and the problem's where the files give none."""
        if problem is None:
            return self.arguments
        stated = stated_fields(problem)
        given = {name: stated[name] for name in (*MODES, "alpha") if name in stated}
        return given | problem.settings | {"beta": problem.beta} | self.arguments

    def add_file(
        self, path: Path, role: str | None, formats: Mapping[str, str], replaced: Collection[str]
    ) -> None:
        """Takes the file's tensor for `role`, and whatever else it gives that is not `replaced` or known."""
        with reading(path):
            file = read_untyped(path)
            own = role and file.key_serving_as(role)
            passed_over = {*replaced, *(MATRICES if role else ())}
            tensors = {
                key: tensor
                for key, tensor in file.tensors.items()
                if key != own and key.lower() not in passed_over
            }
            tensors |= {role: file.tensors[own]} if role and own else {}
            texts = {key: text for key, text in file.metadata.items() if key.lower() not in passed_over}
            given, unused = arguments_in(TensorFile(tensors, texts), formats)
        if role in (None, "d"):  # the output's file knows best how it was computed
            self.metadata = file.metadata
        winning = (role, *MODES) if role == "d" else (role,)
        self.arguments |= {
            name: value for name, value in given.items() if name in winning or name not in self.arguments
        }
        self.unused += [key for key in unused if key not in self.unused]


def gather(
    source: Path | None,
    files: Mapping[str, Path],
    formats: Mapping[str, str],
    problem: Problem | None,
    scale_layout: str | None,
) -> Gathered:
    """The tensors of `source`, a file or a dump's folder, and of `files`, which give one each and win."""
    found, missing, plain = Gathered(), {}, set()
    if source is not None and source.is_dir():
        if problem is None:
            raise InputError(
                f"{source}: a dump says nothing of its sizes and types; state them with --problem"
            )
        dump = read_dump(source, problem, scale_layout=scale_layout)
        if terms := [file for name, file in dump.unused.items() if name != "c" and name not in files]:
            raise InputError(
                f"{source}: --problem has no use for {terms[0]}; state that term, or remove the file"
            )
        found = Gathered(dump.tensors, {}, dump.lost_digits, [*dump.unused.values()])
        missing, plain = dump.missing, dump.tensors.keys() - files.keys()
    elif source is not None:
        found.add_file(source, None, formats, files)
    for name, path in files.items():
        found.lost_digits.pop(name, None)
        if has_header(path) or problem is None:
            found.add_file(path, name, formats, files)
        else:
            found.arguments[name] = read_raw(path, name, problem, scale_layout=scale_layout)
            plain.add(name)
    for name in problem.tensors if problem else "abd":
        if name not in found.arguments:
            why = missing.get(name) or (f"{source} holds no such tensor" if source else "no file is named")
            raise InputError(f"{name} is needed, but {why}; name a file with --{name.replace('_', '-')}")
    for name in "abd":
        if found.arguments[name].ndim < 2:
            raise InputError(f"{name} is {list(found.arguments[name].shape)}, but it must be a matrix")
    found.arguments["b"] = _packed_along_k(found.arguments["b"], found.arguments["a"].shape[-1])
    if scale_layout:
        for name in found.arguments.keys() & {"a_scale", "b_scale"} - plain:
            found.arguments[name] = _unswizzled(name, found.arguments, scale_layout, problem)
    return replace(found, arguments=_fitted(found.arguments, problem)) if problem else found


def _packed_along_k(b: Array, k: int) -> Array:
    """B as [k, n], if it is FP4 that was saved as [k/2, n] bytes and so read as [k/2, 2n]."""
    fp4 = FORMATS["e2m1"]
    if b.dtype == fp4.dtype and k and 2 * b.shape[-2] == k and b.shape[-1] % 2 == 0:
        return unpack_along(pack_along(b, -1), fp4, -2)
    return b


def _unswizzled(name: str, tensors: Mapping[str, Array], layout: str, problem: Problem | None) -> Array:
    stored, stated = tensors[name], problem.scaling_of(name[0]) if problem else None
    matrix = tensors["a"] if name == "a_scale" else tensors["b"].mT
    usual = USUAL_BLOCK["e4m3" if stored.dtype == FORMATS["e4m3"].dtype else "e8m0"]
    block = stated.block if stated else usual
    if block is None:
        return stored
    shape = (*matrix.shape[:-1], -(-matrix.shape[-1] // block))
    with reading(name):
        scales = unswizzle(stored.reshape(-1), scale_layout_named(layout), block, shape)
    return scales if name == "a_scale" else scales.mT


def _fitted(tensors: dict[str, Array], problem: Problem) -> dict[str, Array]:
    """Hold the tensors to the stated problem, and give each its batch axis only if there are batches."""
    for name in "abd":
        tensor, shape, format = tensors[name], problem.shape_of(name), problem.format_of(name)
        if tensor.shape[-2:] != shape or tensor.dtype != format.dtype:
            found = f"{list(tensor.shape)} of {tensor.dtype}"
            raise InputError(f"{name} is {found}, but the problem says {list(shape)} of {format.name}")
    if (batch := math.prod(tensors["d"].shape[:-2])) != problem.batch:
        raise InputError(f"d holds {batch} matrices, but the problem says {problem.batch}")
    for name in filter(problem.tensors.__contains__, terms_with("scale")):
        shape, grid = tensors[name].shape, problem.shape_of(name)
        as_vector = (math.prod(shape), 1) if name == "a_scale" else (1, math.prod(shape))
        if (shape[-2:] if len(shape) > 1 else as_vector) != grid:
            raise InputError(f"{name} is {list(shape)}, but the problem says {list(grid)}")
    for name in (name for name in TERMS if name in tensors and TERMS[name].shape == "vector"):
        if tensors[name].ndim == 1 and not problem.bias_per_column:  # broadcasting would run it along n
            tensors[name] = tensors[name][:, None]
    if problem.batch != 1:
        return tensors
    return {
        name: tensor[0] if np.ndim(tensor) == 3 and len(tensor) == 1 else tensor
        for name, tensor in tensors.items()
    }
