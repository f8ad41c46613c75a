"""Attention, with four query heads on two key heads."""

import math
import warnings
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

from benchmarks.traced import foreign
from benchmarks.traced.case import Case, Fault, changed
from benchmarks.traced.faults import TILE, times
from benchmarks.traced.inputs import HEAD, Random

KEYS, SCALE = 128, HEAD**-0.5


def _scores(t, q, k, mask, scale, cap):
    scores = torch.einsum("bhqd,bhkd->bhqk", q.to(t) * scale, _repeated(k, q).to(t))
    if cap:
        scores = cap * torch.tanh(scores / cap)
    return scores.masked_fill(~mask, -math.inf)


def attention(t, q, k, v, mask, scale, cap=None, sinks=None):
    scores = _scores(t, q, k, mask, scale, cap)
    if sinks is not None:
        scores = torch.cat([scores, sinks.to(t).view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    return scores.softmax(-1)[..., : k.shape[2]] @ _repeated(v, q).to(t)


def sdpa(t, q, k, v, mask, scale, cap=None, sinks=None):
    return functional.scaled_dot_product_attention(
        q.to(t), k.to(t), v.to(t), mask, scale=scale, enable_gqa=True
    )


def _repeated(x: Tensor, q: Tensor) -> Tensor:
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def _band(queries: int, window: int | None, ahead: int = 0) -> Tensor:
    """Each query sees `window` keys up to its own, and `ahead` more. The last query has the last key."""
    behind = torch.arange(KEYS - queries, KEYS)[:, None] - torch.arange(KEYS)
    return (behind >= -ahead) & (behind < (window or KEYS))


def _unrescaled(tiles: slice, case: Case, d: Tensor) -> Tensor:
    """An online softmax that fails to rescale its output when those tiles of keys raise the maximum."""
    q, k, v, mask, scale, cap, sinks = case.arguments.values()
    top = torch.full((*q.shape[:3], 1), -1e30) if sinks is None else sinks.float().view(1, -1, 1, 1)
    total, out, starts = float(sinks is not None), 0.0, range(0, KEYS, TILE)
    scores, values = _scores(torch.float32, q, k, mask, scale, cap), _repeated(v, q).float()
    for start in starts:
        tile = scores[..., start : start + TILE]
        earlier, top = top, torch.maximum(top, tile.amax(-1, keepdim=True))
        p, shrink = (tile - top).exp(), (earlier - top).exp()
        total = total * shrink + p.sum(-1, keepdim=True)
        out = out * (1 if start in starts[tiles] else shrink) + p @ values[:, :, start : start + TILE]
    return (out / total).to(d.dtype)


def _kernels(causal: bool, window: int | None, q, k, v, mask, scale, cap, sinks):
    def backend(which: SDPBackend) -> Tensor:
        with sdpa_kernel(which):
            if causal and square and not window:
                return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            return sdpa(q.dtype, q, k, v, mask if causal else None, scale)

    def modified(score, batch, head, query, key):
        return torch.where(mask[query, key], cap * torch.tanh(score / cap) if cap else score, -math.inf)

    def flex() -> Tensor:
        torch.compiler.reset()  # or it runs out of recompilations
        with warnings.catch_warnings(action="ignore"):  # that it is not compiled
            return flex_attention(q, k, v, modified, enable_gqa=True)

    def in_onnxruntime() -> Tensor:
        tensors = [x.transpose(1, 2).flatten(2) for x in (q, k, v)]
        lengths = torch.tensor([KEYS - 1], dtype=torch.int32), torch.tensor(KEYS, dtype=torch.int32)
        extra = [] if sinks is None else [None, None, None, None, sinks]
        settings = {
            "num_heads": 4,
            "kv_num_heads": 2,
            "softcap": cap or 0.0,
            "local_window_size": window or -1,
        }
        out = foreign.onnx(
            "GroupQueryAttention", *tensors, None, None, *lengths, *extra, outputs=3, **settings
        )
        return out.unflatten(2, (4, HEAD)).transpose(1, 2)

    square, fused, stepwise = q.shape[2] == KEYS, {}, {}
    if not cap and sinks is None:
        fused["SDPA flash"] = partial(backend, SDPBackend.FLASH_ATTENTION)
        fused["SDPA math"] = partial(backend, SDPBackend.MATH)
        if square and not window:
            fused["Pallas mha"] = partial(foreign.mha, q, _repeated(k, q), _repeated(v, q), scale, causal)
    if sinks is None:
        stepwise["eager flex_attention"] = flex  # it stores the scores
    if square and (cap or sinks is not None or window):
        fused["Pallas splash"] = partial(foreign.splash, q * scale, k, v, mask, cap, sinks)
    if square and causal and q.dtype != torch.bfloat16:
        fused["onnxruntime GroupQueryAttention"] = in_onnxruntime
    return fused, stepwise


def _case(inputs: Random, queries=KEYS, causal=True, window=None, cap=None, sink=False, function=attention):
    q, k, v = inputs.heads(queries, KEYS)
    mask = _band(queries, window, 0 if causal else KEYS)
    sinks = (1 + torch.randn(4, generator=inputs.generator)).to(q.dtype) if sink else None
    arguments = {"q": q, "k": k, "v": v, "mask": mask, "scale": SCALE, "cap": cap, "sinks": sinks}
    keys, last_rows = torch.arange(KEYS), torch.arange(queries)[:, None] >= queries - 16
    second_tile = keys // TILE == 1
    faults = [
        changed(
            "query head h reads key head h % 2", "permutation", k=k.repeat(1, 2, 1, 1), v=v.repeat(1, 2, 1, 1)
        ),
        changed("scale left out", "scale", scale=1.0),
        changed("scale 1/d", "scale", scale=1 / HEAD),
        changed("scale 3% too large", "scale", scale=1.03 * SCALE),
        changed("powers of 2 for powers of e", "scale", scale=math.log(2) * SCALE),
        changed("last 16 steps missing in the scores", "k_range", q=times(q, (..., slice(-16, None)), 0)),
        changed("a tile of V lost", "k_range", v=v * ~second_tile[:, None]),
        changed(
            "a tile of keys skipped by the last rows",
            "mask k_range",
            mask=mask & ~(last_rows & (keys // TILE == 2)),
        ),
        changed("the last key masked", "mask k_range", mask=mask & (keys < KEYS - 1)),
        Fault("never rescaled", "scale", partial(_unrescaled, slice(None))),
        Fault("the last tile not rescaled", "scale", partial(_unrescaled, slice(-1, None))),
    ]
    if causal:
        faults += [
            changed("mask left out", "mask", mask=torch.ones_like(mask)),
            changed("mask one key late", "mask", mask=_band(queries, window, 1)),
            changed(
                "mask one key late in the last rows",
                "mask",
                mask=mask | last_rows & _band(queries, window, 1),
            ),
        ]
    if causal and queries < KEYS:
        faults.append(changed("mask aligned top left", "mask", mask=torch.ones_like(mask).tril()))
    if window:
        faults += [
            changed(f"window of {size}", "mask", mask=_band(queries, size))
            for size in (window - 1, window + 1, KEYS)
        ]
    if cap:
        faults += [
            changed("softcap left out", "scale", cap=None),
            changed("softcap 50 for 30", "scale", cap=50.0),
        ]
    if sink:
        faults += [
            changed("sinks left out", "scale", sinks=None),
            changed("the next head's sink", "scale permutation", sinks=sinks.roll(1)),
            changed("sinks scaled like scores", "scale", sinks=sinks * SCALE),
        ]
    return Case(function, arguments, q.dtype, *_kernels(causal, window, **arguments), faults)


VARIANTS = {
    "unmasked": partial(_case, causal=False),
    "causal": _case,
    "causal, against SDPA": partial(_case, function=sdpa),
    "causal from the bottom right": partial(_case, queries=24),
    "window": partial(_case, window=48),
    "softcap": partial(_case, cap=30.0),
    "sinks": partial(_case, sink=True),
}
