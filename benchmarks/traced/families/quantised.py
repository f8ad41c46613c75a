"""Products of int4, int8 and fp8 data, whose references dequantise first."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.traced import foreign
from benchmarks.traced.case import Case, Fault, changed
from benchmarks.traced.faults import k_faults
from benchmarks.traced.inputs import Random

M, N, K, GROUP = 32, 64, 576, 64
FP8 = torch.float8_e4m3fn


def quantise(x: Tensor, format: torch.dtype) -> tuple[Tensor, Tensor]:
    """Codes, and a float32 scale for each row."""
    top = 448 if format == FP8 else 127
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / top
    codes = (x.float() / scale).clamp(-top, top)
    return (codes if format == FP8 else codes.round()).to(format), scale


def scaled_product(x: Tensor, x_scale: Tensor, w: Tensor, w_scale: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype == FP8:
        return torch._scaled_mm(x, w.T, x_scale, w_scale.T, out_dtype=dtype)
    return (torch._int_mm(x, w.T) * x_scale * w_scale.T).to(dtype)


def int4(t, x, packed, scale, zero=None, offset=None):
    q = torch.stack([packed & 15, packed >> 4], -1).reshape(*scale.shape, -1).to(t)
    if offset is None:
        w = (q - zero.to(t)[..., None]) * scale.to(t)[..., None]
    else:
        w = (q - 8) * scale.to(t)[..., None] + offset.to(t)[..., None]
    return x.to(t) @ w.flatten(1).T


def weight_only(t, x, w, w_scale):
    return x.to(t) @ (w.to(t) * w_scale.to(t)).T


def scaled(t, x, x_scale, w, w_scale, zero=0):
    return ((x.to(t) - zero) * x_scale.to(t)) @ (w.to(t) * w_scale.to(t)).T


def pack(q: Tensor) -> Tensor:
    """Two values to a byte, the first in the low nibble."""
    q = functional.pad(q, (0, q.shape[-1] % 2)).to(torch.uint8)
    return q[..., ::2] | q[..., 1::2] << 4


def _int4(inputs: Random, float_offset: bool) -> Case:
    x, groups = inputs.activations(M, K), inputs.weights(N, K).float().view(N, -1, GROUP)
    low, high = groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
    scale = ((high - low) / 15).to(inputs.dtype)
    zero = (-low / scale).round()
    q = ((groups / scale[..., None]).round() + zero[..., None]).clamp(0, 15).view(N, K)
    arguments = {"x": x, "packed": pack(q), "scale": scale}
    one_group = torch.zeros_like(zero)
    one_group[:, -1] = 1
    zeros = {"zero points off by one": zero - 1, "the last zero point off by one": zero - one_group,
             "zero points taken as 8": torch.full_like(zero, 8)}  # fmt: skip

    def given(zero: Tensor) -> dict[str, Tensor]:
        return {"offset": ((8 - zero) * scale).to(x.dtype)} if float_offset else {"zero": zero.to(torch.int8)}

    def tinygemm() -> Tensor:
        packed = torch._convert_weight_to_int4pack_for_cpu(q.int(), 1)
        both = torch.stack([scale, arguments["offset"]], -1).transpose(0, 1).contiguous()
        return torch._weight_int4pack_mm_for_cpu(x, packed, GROUP, both)

    def widened() -> Tensor:
        """As Marlin does it: W is rounded to the activations' type."""
        w = int4(torch.float32, **arguments | {"x": torch.eye(K)})
        return x @ w.to(x.dtype)

    arguments |= given(zero)
    fused = {"matmul on widened weights": widened}
    if float_offset:
        fused["_weight_int4pack_mm_for_cpu"] = tinygemm
    elif x.dtype != torch.bfloat16:
        tensors = x, pack(q).view(N, -1, GROUP // 2), scale, pack(zero)
        fused["onnxruntime MatMulNBits"] = partial(
            foreign.onnx, "MatMulNBits", *tensors, K=K, N=N, bits=4, block_size=GROUP
        )
    last_reused = torch.cat([scale[:, :-1], scale[:, -2:-1]], 1)
    faults = [
        *k_faults("the product", x=x),
        *(changed(name, "scale encoding", **given(wrong)) for name, wrong in zeros.items()),
        changed("scales a group late", "scale_layout", scale=scale.roll(1, 1)),
        changed("the last group has its neighbour's scale", "scale_layout", scale=last_reused),
        changed("nibbles swapped", "packing", packed=pack(q[:, torch.arange(K) ^ 1])),
        changed("nibbles in AWQ's order", "packing", packed=pack(q.view(N, -1, 4, 2).mT.reshape(N, K))),
    ]
    return Case(int4, arguments, inputs.dtype, fused, {}, faults)


def _weight_faults(w: Tensor, scale: Tensor) -> list[Fault]:
    misread = w.view(torch.uint8) if w.dtype == torch.int8 else w.float() / 2
    return [
        *k_faults("the product", w=w),
        changed("the next column's scale", "scale scale_layout permutation", w_scale=scale.roll(1, 0)),
        changed("the first column's scale for all", "scale scale_layout", w_scale=scale[:1]),
        changed("weights in the other encoding", "encoding scale", w=misread),
    ]


def _weight_only(inputs: Random) -> Case:
    x, (w, scale) = inputs.activations(M, K), quantise(inputs.weights(N, K), torch.int8)
    scale = scale.to(x.dtype)
    fused = {"_weight_int8pack_mm": lambda: torch._weight_int8pack_mm(x, w, scale[:, 0])}
    return Case(weight_only, {"x": x, "w": w, "w_scale": scale}, x.dtype, fused, {}, _weight_faults(w, scale))


def _scaled(inputs: Random, format: torch.dtype) -> Case:
    x, x_scale = quantise(inputs.activations(M, K), format)
    w, w_scale = quantise(inputs.weights(N, K), format)
    arguments = {"x": x, "x_scale": x_scale, "w": w, "w_scale": w_scale}
    fused = {
        "_scaled_mm" if format == FP8 else "_int_mm": partial(scaled_product, **arguments, dtype=inputs.dtype)
    }
    late = changed("the next token's scale", "scale scale_layout permutation", x_scale=x_scale.roll(1, 0))
    return Case(scaled, arguments, inputs.dtype, fused, {}, [*_weight_faults(w, w_scale), late], input_bits=8)


def _zero_point(inputs: Random) -> Case:
    values, (w, w_scale) = inputs.activations(M, K).float(), quantise(inputs.weights(N, K), torch.int8)
    low = values.min().clamp(max=0)
    scale = (values.max() - low) / 127  # 7 bits, since oneDNN's sums of pairs saturate without VNNI
    zero = int((-low / scale).round())
    x = ((values / scale).round() + zero).clamp(0, 127).to(torch.uint8)

    def qlinear() -> Tensor:
        weights = (
            torch.ops.onednn.qlinear_prepack(w, [M, K]),
            w_scale[:, 0],
            torch.zeros(N, dtype=torch.int64),
        )
        output = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(x, float(scale), zero, *weights, None, *output).to(
            inputs.dtype
        )

    faults = [
        *_weight_faults(w, w_scale),
        changed("zero point off by one", "scale encoding", zero=zero + 1),
        changed("zero point left out", "scale encoding", zero=0),
    ]
    arguments = {"x": x, "x_scale": scale, "w": w, "w_scale": w_scale, "zero": zero}
    return Case(scaled, arguments, inputs.dtype, {"oneDNN qlinear": qlinear}, {}, faults, input_bits=8)


VARIANTS = {
    "int4 with zero points": partial(_int4, float_offset=False),
    "int4 with offsets": partial(_int4, float_offset=True),
    "int8 weights": _weight_only,
    "int8": partial(_scaled, format=torch.int8),
    "int8 with a zero point": _zero_point,
    "fp8": partial(_scaled, format=FP8),
}
