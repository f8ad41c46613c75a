"""A gated pair of products, alone or followed by a third, whose input may be quantised again."""

from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.traced.case import Case, changed
from benchmarks.traced.families.epilogue import ACTIVATIONS, onednn, wrong_activations
from benchmarks.traced.families.quantised import FP8, quantise, scaled_product
from benchmarks.traced.faults import k_faults
from benchmarks.traced.inputs import Random

M, HIDDEN, INNER, N = 32, 576, 160, 64


def gated(t, x, gate, up, activation, down=None):
    h = ACTIVATIONS[activation](x.to(t) @ gate.to(t).T) * (x.to(t) @ up.to(t).T)
    return h if down is None else h @ down.to(t).T


def requantised(t, down, down_scale, format, quantise=quantise, **first):
    h, scale = quantise(gated(t, **first), format)
    return (h.to(t) * scale.to(t)) @ (down.to(t) * down_scale.to(t)).T


@cache
def _compiled():
    return torch.compile(gated, dynamic=False)


def _first_stage(inputs: Random, activation: str):
    """Its arguments, its fused and stepwise kernels, and its faults."""
    x = inputs.activations(M, HIDDEN, "gate_proj")
    gate, up = (inputs.weights(INNER, HIDDEN, layer) for layer in ("gate_proj", "up_proj"))

    def in_onednn(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(
            x, onednn(x, gate, None, activation), up, None, "mul"
        )

    fused = {"oneDNN in float32": lambda: in_onednn(x.float(), gate.float(), up.float())}
    both = torch.cat([gate, up])
    faults = [
        *k_faults("the first stage", x=x),
        *k_faults("the up product", up=up)[:2],
        *wrong_activations(activation),
        changed("gate and up swapped", "scale permutation", gate=up, up=gate),
        changed("gate and up read as interleaved", "permutation packing", gate=both[::2], up=both[1::2]),
    ]
    arguments = {"x": x, "gate": gate, "up": up, "activation": activation}
    return arguments, fused, {"oneDNN": partial(in_onednn, x, gate, up)}, faults


def _case(inputs: Random, activation: str, whole: bool) -> Case:
    arguments, *firsts, faults = _first_stage(inputs, activation)
    down = inputs.weights(N, INNER) if whole else None

    def finish(first) -> Tensor:
        h = first().to(inputs.dtype)
        return functional.linear(h, down) if whole else h

    fused, stepwise = ({name: partial(finish, first) for name, first in group.items()} for group in firsts)
    if whole:
        faults += k_faults("the second stage", down=down)
    if whole and activation == "silu":  # only here, since compiling is slow
        stepwise["torch.compile"] = lambda: _compiled()(inputs.dtype, **arguments, down=down)
    return Case(gated, arguments | {"down": down}, inputs.dtype, fused, stepwise, faults)


def _requantised(inputs: Random, format: torch.dtype) -> Case:
    arguments, *firsts, faults = _first_stage(inputs, "silu")
    down, scale = quantise(inputs.weights(N, INNER), format)

    def finish(first) -> Tensor:
        return scaled_product(*quantise(first(), format), down, scale, inputs.dtype)

    def with_neighbours_scale(h: Tensor, format: torch.dtype) -> tuple[Tensor, Tensor]:
        codes, scales = quantise(h, format)
        return codes, scales.roll(1, 0)

    fused, stepwise = ({name: partial(finish, first) for name, first in group.items()} for group in firsts)
    faults += [
        *k_faults("the second stage", down=down),
        changed("the next token's scale", "scale scale_layout permutation", quantise=with_neighbours_scale),
    ]
    arguments |= {"down": down, "down_scale": scale, "format": format}
    return Case(requantised, arguments, inputs.dtype, fused, stepwise, faults, input_bits=8)


VARIANTS = {
    "SwiGLU": partial(_case, activation="silu", whole=False),
    "GeGLU": partial(_case, activation="tanh gelu", whole=False),
    "SwiGLU MLP": partial(_case, activation="silu", whole=True),
    "GeGLU MLP": partial(_case, activation="gelu", whole=True),
    "MLP requantised to fp8": partial(_requantised, format=FP8),
    "MLP requantised to int8": partial(_requantised, format=torch.int8),
}
