"""The rules of PyTorch's matrix products. They take arguments as those of `rules.py` do."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, USUAL_BLOCK, Array, stored_format
from gemmcheck.formats.swizzle import SCALE_LAYOUTS, unswizzle
from gemmcheck.operation.graph import Constant, Move, Node
from gemmcheck.operation.moves import (
    broadcast,
    constant,
    joined,
    repeated,
    reshaped,
    sliced,
    transposed,
    unspecified,
    viewed,
)
from gemmcheck.operation.plain_moves import Add
from gemmcheck.operation.precision import held, held_in
from gemmcheck.pytorch.products import product
from gemmcheck.pytorch.rules import Rule, Steps
from gemmcheck.pytorch.schemas import format_of_dtype
from gemmcheck.tiling import round_up

_TILE = 128  # the side of the blocks that share a float32 scale
_BY_LINES, _BY_TILES = 4, 5  # ScalingType's BlockWise1x128 and BlockWise128x128


def _mm(s: Steps, a: Node, b: Node, out_dtype: Any = None) -> Node:
    return product(s, a, b)


def _mv(s: Steps, a: Node, x: Node) -> Node:
    matrix = a if len(a.shape) > 1 else reshaped(a, (1, *a.shape))
    return reshaped(product(s, matrix, reshaped(x, (*x.shape, 1))), a.shape[:-1])


def _addbmm(s: Steps, c: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    """PyTorch adds one batch after another to the output, so each sum may be rounded to its type."""
    stored, parts = held_in(a), s.named("alpha").times(product(s, a, b), alpha)
    start = s.named("beta").times(c, beta) if beta else constant(0.0)
    format = stored if stored and stored.bits == 16 else FORMATS["f32"]
    terms = (held(parts, format, s.source), broadcast(start, parts.shape[1:]))
    return Move(Add(batched=True), terms, parts.shape[1:], sums_in=format, source=s.source)


def _added(
    multiply: Callable[..., Node],
    s: Steps,
    c: Node,
    a: Node,
    b: Node,
    out_dtype: Any = None,
    beta: float = 1,
    alpha: float = 1,
) -> Node:
    scaled = s.named("alpha").times(multiply(s, a, b), alpha)
    if not beta:
        return scaled
    if s.tensors[0].is_cuda and not _is_bias(s, beta):  # cuBLAS may add its stored result to C in memory
        scaled = _stored(s, scaled, out_dtype)
    return s.named("the addend")("add", scaled, s.named("beta").times(c, beta))


def _is_bias(s: Steps, beta: float) -> bool:
    """Whether PyTorch gives an addend to a GPU's library as the bias of a fused epilogue."""
    c, a, b, *out = s.tensors
    is_vector = a.dim() == b.dim() == 2 and c.shape == b.shape[1:] and min(*a.shape, *b.shape) > 1
    return bool(c.is_cuda and is_vector and beta == 1 and all(x.is_contiguous() for x in (c, *out)))


def _stored(s: Steps, node: Node, dtype: Any = None) -> Node:
    """As the operator may write it to its result, before it is done."""
    format = format_of_dtype(dtype or s.tensors[1].dtype)
    return held(node, format, s.source) if format and format.bits == 16 else node


def _addmm_activation(s: Steps, c: Node, a: Node, b: Node, use_gelu: bool = False, **factors: Any) -> Node:
    """GELU has the tanh form on a GPU, and the erf form on a CPU."""
    sums, named = _added(_mm, s, c, a, b, **factors), s.named("the activation")
    if not use_gelu:
        return named("relu", sums)
    is_fused = _is_bias(s, factors.get("beta", 1))
    return named("gelu" if s.tensors[0].is_cuda else "gelu_erf", sums if is_fused else _stored(s, sums))


def _scaled_mm(
    s: Steps,
    a: Node,
    b: Node,
    scale_a: Node,
    scale_b: Node,
    bias: Node | None = None,
    scale_result: Node | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Node:
    if scale_result is not None:
        raise InputError(
            "scale_result divides on a CPU and multiplies on a GPU; scale the result yourself instead"
        )
    sides, factors = [], []
    for name, side, scale in (("A", a, scale_a), ("B", transposed(b), scale_b)):
        scales, named = (
            _spread_scales(scale, side.shape[0], side.shape[1], name == "B"),
            s.named(f"{name}'s scale"),
        )
        sides.append(side if scales.shape[1] == 1 else named("multiply", side, scales))
        factors += [(named, scales if name == "A" else transposed(scales))] if scales.shape[1] == 1 else []
    result = product(s, sides[0], transposed(sides[1]), "fp8_fast" if use_fast_accum else None)
    for named, factor in factors:
        result = named("multiply", result, factor)
    return result if bias is None else s.named("the bias")("add", result, bias)


def _scaled_mm_v2(s: Steps, a: Node, b: Node, *arguments: Any, **keywords: Any) -> Node:
    """Each side has a list of scales: one, or NVFP4's blocks and then its global factor."""
    (a_scale, *a_more), a_recipe, _, (b_scale, *b_more), b_recipe, _, bias, _, *rest = arguments
    # Here the recipe, and not the side, says whether k comes first.
    a_scale = transposed(a_scale) if a_recipe[0] == _BY_TILES else a_scale
    b_scale = transposed(b_scale) if b_recipe[0] == _BY_LINES else b_scale
    fast = keywords.get("use_fast_accum", rest[1:] == [True])
    result = _scaled_mm(s, a, b, a_scale, b_scale, use_fast_accum=fast)
    for factor in (*a_more, *b_more):
        result = s.named("a global scale")("multiply", result, factor)
    return result if bias is None else s.named("the bias")("add", result, bias)


def _spread_scales(scale: Node, rows: int, k: int, is_b: bool) -> Node:
    """An operand's scales as [1 or rows, 1 or k]."""
    count = math.prod(scale.shape)
    format = stored_format(scale.values.dtype) if isinstance(scale, Constant) else None
    if isinstance(scale, Constant) and format and format.name in USUAL_BLOCK:
        block, layout = USUAL_BLOCK[format.name], SCALE_LAYOUTS["nvidia"]
        shape = (rows, -(-k // block))
        if not torch.version.hip and count == math.prod(layout.padded(*shape, block)):
            grid = unswizzle(scale.values, layout, block, shape)
        else:
            grid = scale.values.reshape(-1)[: math.prod(shape)].reshape(shape)
        return constant(grid.repeat(block, axis=1)[:, :k])
    if count == 1 or (count == rows == scale.shape[-1 if is_b else 0] and k > _TILE):
        return reshaped(scale, (count, 1))
    tiles = (
        transposed(scale)
        if is_b and len(scale.shape) == 2
        else reshaped(scale, (scale.shape[0], count // scale.shape[0]))
    )
    if tiles.shape[0] == rows and tiles.shape[1] == 1:
        return tiles
    if tiles.shape[0] not in (rows, round_up(rows, _TILE) // _TILE) or tiles.shape[1] * _TILE < k:
        raise InputError(f"scales of shape {list(scale.shape)} do not tile an operand of {rows} by {k}")
    per_row = tiles if tiles.shape[0] == rows else sliced(repeated(tiles, _TILE, -2), 0, slice(rows))
    return sliced(repeated(per_row, _TILE, -1), 1, slice(k))


def _grouped_mm(
    s: Steps, a: Node, b: Node, offs: Any = None, bias: Node | None = None, out_dtype: Any = None
) -> Node:
    return _by_groups(s, a, b, offs, bias, lambda own, x, y, *_: product(own, x, y))


def _scaled_grouped_mm(
    s: Steps,
    a: Node,
    b: Node,
    scale_a: Node,
    scale_b: Node,
    offs: Any = None,
    bias: Node | None = None,
    scale_result: None = None,  # which PyTorch refuses
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Node:
    """There is a scale for each row of A and column of B, in each group."""
    if s.tensors[2].dtype != torch.float32:
        raise InputError("gemmcheck has no rule for grouped products with block scales; write them out")

    def multiply(own: Steps, x: Node, y: Node, group: int | slice, run: slice) -> Node:
        result = product(own, x, y, "fp8_fast" if use_fast_accum else None)
        for name, side, other, scale in (("A", a, b, scale_a), ("B", b, a, scale_b)):
            lines = side.shape[-2 if name == "A" else -1]
            is_divided = len(side.shape) < len(other.shape)
            part = (
                sliced(scale, 0, run)
                if is_divided
                else _item(reshaped(scale, (math.prod(scale.shape) // lines, lines)), group)
            )
            column = reshaped(part, (*part.shape, 1))
            result = own.named(f"{name}'s scale")(
                "multiply", result, column if name == "A" else transposed(column)
            )
        return result

    return _by_groups(s, a, b, offs, bias, multiply)


def _scaled_grouped_mm_v2(s: Steps, a: Node, b: Node, *arguments: Any) -> Node:
    (a_scale, *_), _, _, (b_scale, *_), _, _, *rest = arguments
    offs, bias, *_ = *rest, None, None
    return _scaled_grouped_mm(s, a, b, a_scale, b_scale, offs, bias, use_fast_accum=rest[4:] == [True])


def _item(node: Node, index: int | slice) -> Node:
    return viewed(node, lambda whole: whole[index])


def _by_groups(
    s: Steps, a: Node, b: Node, offs: Any, bias: Node | None, multiply: Callable[..., Node]
) -> Node:
    """`offs` holds each group's end along m, n or k: whichever the operands with two axes have."""
    if bias is not None:
        raise InputError("a grouped product with a bias cannot be traced; add the bias to its result instead")
    if offs is None:
        return multiply(s, a, b, slice(None), slice(None))
    parts, ends = [], [0, *offs.values.tolist()]
    axis = {(2, 3): 0, (3, 2): 1}.get((len(a.shape), len(b.shape)))  # of the result, unless k is split
    for group, run in enumerate(slice(*pair) for pair in pairwise(ends)):
        x, y = (
            _item(side, group)
            if len(side.shape) == 3
            else sliced(side, position if axis is not None else 1 - position, run)
            for position, side in enumerate((a, b))
        )
        parts.append(multiply(s.in_turn("group", group), x, y, group, run))
    if axis is None:
        return joined([reshaped(part, (1, *part.shape)) for part in parts], 0)
    rest = [a.shape[-2], b.shape[-1]]
    rest[axis] -= ends[-1]
    return joined([*parts, unspecified((*rest,))], axis)


def _foreach_mm(s: Steps, left: list[Node], right: list[Node]) -> tuple[Node, ...]:
    pairs = enumerate(zip(left, right, strict=True))
    return tuple(product(s.in_turn("group", group), a, b) for group, (a, b) in pairs)


def _weight_int8pack_mm(s: Steps, x: Node, weights: Node, scales: Node) -> Node:
    return product(s, x, transposed(s("multiply", weights, reshaped(scales, (*scales.shape, 1)))))


def _weight_int4pack_mm(s: Steps, x: Node, packed: Any, group: int, scales_and_zeros: Node) -> Node:
    """A weight is (q − 8) · scale + zero, with a pair of those for each group along k and each column."""
    groups, n, _ = scales_and_zeros.shape
    codes = _nibbles(packed.values)[_int4_places(s.tensors[1], n)].astype(np.int8)
    scales, zeros = (transposed(sliced(scales_and_zeros, -1, slice(i, i + 1)), (1, 0, 2)) for i in (0, 1))
    scaled = s.named("the scales")("multiply", constant(codes.reshape(n, groups, group) - 8), scales)
    weights = s.named("the zeros")("add", scaled, zeros)
    return product(s, x, transposed(reshaped(weights, (n, groups * group))))


def _nibbles(packed: Array) -> Array:
    return np.stack([packed >> shift & 15 for shift in range(0, 8 * packed.itemsize, 4)], -1).ravel()


def _int4_places(packed: Any, n: int) -> Array:
    """Which nibble holds each code. That depends on the device, so PyTorch's packer is shown their digits."""
    if not (packed.is_cpu or packed.is_cuda):
        raise InputError(f"gemmcheck has no rule for int4 weights that are packed on {packed.device.type}")
    count = 2 * packed.numel() * packed.element_size()
    numbers, origins = np.arange(count), np.zeros(count, np.int64)
    for shift in range(0, count.bit_length(), 4):
        digits = torch.from_numpy((numbers >> shift & 15).astype(np.uint8).reshape(n, -1)).to(packed.device)
        if packed.is_cpu:
            moved = torch._convert_weight_to_int4pack_for_cpu(digits.int(), 1)
        else:
            moved = torch._convert_weight_to_int4pack(
                digits[:, ::2] << 4 | digits[:, 1::2], 2 * packed.shape[3]
            )
        origins |= _nibbles(moved.cpu().numpy()).astype(np.int64) << shift
    places = np.empty(count, np.int64)
    places[origins] = numbers
    return places


PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm", "_int_mm"), _mm),
    **dict.fromkeys(("mv", "dot", "vdot"), _mv),
    **dict.fromkeys(("addmm", "baddbmm"), partial(_added, _mm)),
    "addbmm": _addbmm,
    "addmv": partial(_added, _mv),
    "_addmm_activation": _addmm_activation,
    "_scaled_mm": _scaled_mm,
    "_scaled_mm_v2": _scaled_mm_v2,
    "_grouped_mm": _grouped_mm,
    "_scaled_grouped_mm": _scaled_grouped_mm,
    "_scaled_grouped_mm_v2": _scaled_grouped_mm_v2,
    "_foreach_mm": _foreach_mm,
    "_weight_int8pack_mm": _weight_int8pack_mm,
    **dict.fromkeys(("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"), _weight_int4pack_mm),
}
