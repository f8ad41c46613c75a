"""A mixture of gated experts, in two stages. The routing is given, as it is to a fused kernel."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.traced import foreign
from benchmarks.traced.case import Case, changed
from benchmarks.traced.families.epilogue import ACTIVATIONS, wrong_activations
from benchmarks.traced.faults import k_faults, times
from benchmarks.traced.inputs import Random

TOKENS, HIDDEN, INNER, EXPERTS, TOP = 24, 96, 96, 5, 3


def moe(t, x, w1, w2, weights, ids, activation="silu", added_in=None, weigh_first=False):
    out = torch.zeros(x.shape, dtype=added_in if added_in and t != torch.float64 else t)
    for expert in range(len(w1)):
        tokens, slots = torch.where(ids == expert)
        first, weight = x[tokens].to(t) @ w1[expert].to(t).T, weights[tokens, slots, None]
        gate, up = (first * weight if weigh_first else first).chunk(2, -1)
        y = (ACTIVATIONS[activation](gate) * up) @ w2[expert].to(t).T
        out.index_add_(0, tokens, (y if weigh_first else y * weight).to(out.dtype))
    return out


def _sorted_by_expert(t, added_in, x, w1, w2, weights, ids) -> Tensor:
    """Two grouped products that give `t`. A token's experts are added in the router's order."""
    order = ids.flatten().argsort(stable=True)
    ends = ids.flatten().bincount(minlength=len(w1)).cumsum(0).int()
    gate, up = torch._grouped_mm(x[order // TOP].to(t), w1.to(t).mT, ends).float().chunk(2, -1)
    h = (functional.silu(gate) * up).to(x.dtype)
    y = torch._grouped_mm(h.to(t), w2.to(t).mT, ends)[order.argsort()].view(len(x), TOP, -1)
    return sum((y * weights[..., None]).to(added_in).unbind(1)).to(x.dtype)


def _case(inputs: Random, narrow_sum: bool) -> Case:
    x = inputs.activations(TOKENS, HIDDEN, "gate_proj")
    gate, up = (
        inputs.weights(EXPERTS * INNER, HIDDEN, layer).view(EXPERTS, INNER, HIDDEN)
        for layer in ("gate_proj", "up_proj")
    )
    w1, w2 = torch.cat([gate, up], 1), inputs.weights(EXPERTS * HIDDEN, INNER).view(EXPERTS, HIDDEN, INNER)
    logits = torch.randn(TOKENS, EXPERTS, generator=inputs.generator).to(x.dtype)
    shares, ids = logits.float().softmax(-1).topk(TOP)
    weights = shares / shares.sum(-1, keepdim=True)
    arguments = {"x": x, "w1": w1, "w2": w2, "weights": weights, "ids": ids}
    kernel, wide = partial(_sorted_by_expert, **arguments), torch.float32
    fused = {"_grouped_mm in float32": partial(kernel, wide, wide)}
    stepwise = {
        "_grouped_mm": partial(kernel, x.dtype, wide),
        "_grouped_mm, added in the output type": partial(kernel, x.dtype, x.dtype),
    }
    if narrow_sum:
        fused["_grouped_mm in float32, added in the output type"] = partial(kernel, wide, x.dtype)
    if x.dtype == torch.float32:
        interleaved = torch.stack([gate, up], 2).flatten(1, 2)
        settings = {"k": TOP, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        fused["onnxruntime MoE"] = partial(foreign.onnx, "MoE", x, logits, interleaved, None, w2, **settings)
    swap, token = [1, 0, *range(2, EXPERTS)], inputs.rng.randrange(TOKENS)
    faults = [
        *k_faults("the first stage", x=x),
        *k_faults("the second stage", w2=w2),
        *wrong_activations("silu"),
        changed("gate and up swapped", "scale permutation", w1=torch.cat([up, gate], 1)),
        changed("an expert left out", "scale unwritten", w2=times(w2, 2, 0)),
        changed("an expert added twice", "scale", w2=times(w2, 2, 2)),
        changed("two experts swapped", "permutation", w1=w1[swap], w2=w2[swap]),
        changed("two experts swapped in the second stage", "permutation", w2=w2[swap]),
        changed("one token's last expert lost", "scale region", weights=times(weights, (token, -1), 0)),
        changed("top-k weights left out", "scale", weights=torch.ones_like(weights)),
        changed("top-k weights applied twice", "scale", weights=weights**2),
        changed("top-k weights in the wrong slots", "scale permutation", weights=weights.roll(1, 1)),
        changed("top-k weights not renormalised", "scale", weights=shares),
        changed("top-k weights before the activation", "scale", weigh_first=True),
    ]
    return Case(
        moe, arguments | {"added_in": x.dtype if narrow_sum else None}, x.dtype, fused, stepwise, faults
    )


VARIANTS = {
    "two stages": partial(_case, narrow_sum=False),
    "two stages, added in the output type": partial(_case, narrow_sum=True),
}
