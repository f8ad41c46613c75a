"""A dispatched product as the column-major problems that a BLAS library is given for it."""

from itertools import pairwise
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import USUAL_BLOCK
from gemmcheck.importers.leading_dimensions import padded_storage
from gemmcheck.judge.watching.operators import Call, is_dense
from gemmcheck.problems.problem import SCALAR, VECTOR, Problem, Scaling
from gemmcheck.problems.type_names import Fields
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.product_rules import PRODUCTS
from gemmcheck.pytorch.schemas import format_of_dtype

_TILE = 128  # the side of the blocks that share a float32 scale


def problems_of(call: Call, declared: dict[str, Any]) -> list[Problem]:
    """Raises InputError if no problem describes the call."""
    is_gemm = call.name in PRODUCTS and not call.name.startswith(("_weight_", "addbmm", "_foreach_"))
    if not (is_gemm and all(map(is_dense, call.operands))):
        raise InputError(f"{call.name} is not one GEMM")
    (x, y, *_), d = call.operands, call.result
    if y.dim() == 1:
        x, y, d = x.reshape(-1, len(y)) if x.dim() == 1 else x, y[:, None], d.reshape(-1, 1)
    parts = _groups(x, y, d, call.arguments.get("offs"))
    return [_problem(*part, call, declared) for part in parts if all(side.numel() for side in part)]


def _groups(x: Tensor, y: Tensor, d: Tensor, ends: Tensor | None) -> list[tuple[Tensor, Tensor, Tensor]]:
    if ends is None:
        return [(x, y, d)]
    runs = enumerate(slice(*pair) for pair in pairwise([0, *ends.tolist()]))
    if y.dim() == 3:
        return [(x[run], y[group], d[run]) for group, run in runs]
    if x.dim() == 3:
        return [(x[group], y[:, run], d[:, run]) for group, run in runs]
    return [(x[:, run], y[run], d[group]) for group, run in runs]


def _problem(x: Tensor, y: Tensor, d: Tensor, call: Call, declared: dict[str, Any]) -> Problem:
    """PyTorch gets a row-major x @ y by asking for its transpose, so there A is y and B is x."""
    swapped = d.stride(-1) == 1 and (d.shape[-1] > 1 or call.operands[1].dim() > 1)
    matrices = dict(zip("abd", (y.mT, x.mT, d.mT) if swapped else (x, y, d), strict=True))
    fields: Fields = {f"{name}_format": _format_name(matrix) for name, matrix in matrices.items()}
    (m, k), n = matrices["a"].shape[-2:], matrices["b"].shape[-1]
    if fields["a_format"] == "e2m1":  # two to a byte
        k *= 2
    fields |= {"m": m, "n": n, "k": k, "batch": len(d) if d.dim() == 3 else 1}
    fields |= {name: declared[name] for name in ("compute", "reduction", "accumulator") if name in declared}
    fields |= _epilogue(call, swapped)
    if call.name.startswith("_scaled_grouped"):
        fields |= {"a_scale": VECTOR, "b_scale": VECTOR}
    elif "scale_a" in call.arguments or "scale_b" in call.arguments:
        scales = [call.arguments[name] for name in ("scale_a", "scale_b")[:: -1 if swapped else 1]]
        fields |= {"a_scale": _scaling(scales[0], m, k), "b_scale": _scaling(scales[1], n, k)}
    storage = {}
    transposed = {name: _is_row_major(matrix, name == "a" and swapped) for name, matrix in matrices.items()}
    for name, matrix in matrices.items():
        stored = matrix.mT if transposed[name] else matrix
        if stored.stride(-2) == 1:  # else PyTorch packs a copy
            storage[f"ld{name}"] = stored.stride(-1) if stored.shape[-1] > 1 else 0
            storage[f"stride_{name}"] = stored.stride(0) if stored.dim() == 3 else -1
    fields["layout"] = "".join("T" if transposed[name] else "N" for name in "ab")
    # Batches that interleave are written as packed, but for those that share one matrix.
    shared: Fields = {name: 0 for name, value in storage.items() if name.startswith("stride") and not value}
    return Problem(**fields | padded_storage(fields, storage, keep_strides=False) | shared)


def _is_row_major(matrix: Tensor, if_either: bool) -> bool:
    by_rows, by_columns = matrix.stride(-1) == 1, matrix.stride(-2) == 1
    return if_either if by_rows and by_columns else by_rows


def _epilogue(call: Call, swapped: bool) -> Fields:
    arguments = call.arguments
    fields: Fields = {"alpha": arguments.get("alpha", 1)}
    beta = arguments.get("beta", 1) if "add" in call.name else 0
    bias = arguments.get("bias")
    if beta == 1 and "addmm" in call.name and arguments["self"].shape == call.result.shape[-1:]:
        bias, beta = arguments["self"], 0
    if bias is not None:
        fields |= {"bias": _format_name(bias), "bias_per_column": not swapped}
    if call.name == "_addmm_activation":
        fields["activation"] = "gelu" if arguments.get("use_gelu") else "relu"
    if arguments.get("use_fast_accum"):
        fields["compute"] = "fp8_fast"
    return fields | {"beta": beta}


def _scaling(scales: Any, rows: int, k: int) -> Scaling:
    """Of an operand that is rows by k. A list starts with the scales of blocks."""
    scale = scales[0] if isinstance(scales, list) else scales
    format, count = _format_name(scale), scale.numel()
    if format in USUAL_BLOCK:
        return Scaling(format, 1, USUAL_BLOCK[format])
    if count in (1, rows):
        return SCALAR if count == 1 else VECTOR
    return Scaling(format, 1 if count == rows * -(-k // _TILE) else _TILE, _TILE)


def _format_name(tensor: Tensor) -> str:
    format = format_of_dtype(tensor.dtype)
    if format is None:
        raise InputError(f"no problem has elements of {tensor.dtype}")
    return format.name
