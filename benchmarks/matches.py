"""`gemmcheck.matches`, against running the same reference in float64."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import gemmcheck
from benchmarks.timing import Row, in_fresh_process, in_turn, resident_bytes, speedup


def speed(k: int, rounds: int) -> Iterator[Row]:
    """The large side is 2048 at `maf`'s k."""
    import torch

    for side, turns in (128, 5 * rounds), (k // 32, rounds):
        for name, reference in _references(side).items():
            check = partial(
                gemmcheck.assert_matches, reference(torch.bfloat16), partial(reference, torch.bfloat16)
            )
            works = [check, partial(reference, torch.float64)]
            in_turn(works, 1)  # compiles
            row = speedup(f"`matches` over the reference in float64: {name}", *in_turn(works, turns))
            yield Row(row.name, 1 / row.result, most=3, seconds=row.seconds)


def memory(k: int, rounds: int) -> Iterator[Row]:
    tokens = k // 8
    name = f"`matches`, peak memory of a process that checks causal attention, 8 heads × {tokens} tokens"
    yield Row(name, in_fresh_process(_attention_bytes, tokens) / 2**30, " GiB", most=4)


def _attention_bytes(tokens: int) -> int:
    import torch

    q, k, v = torch.randn(3, 1, 8, tokens, 128, generator=torch.Generator().manual_seed(0)).bfloat16()
    reference = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=True)
    gemmcheck.assert_matches(reference(), reference)
    return resident_bytes()


def _references(n: int) -> dict[str, Callable]:
    """Functions of the type to compute in, on bf16 data."""
    import torch

    from benchmarks.traced.families import attention, gated, moe, quantised
    from benchmarks.traced.inputs import Random

    inputs = Random(torch.bfloat16, random.Random(0))
    x, (gate, up, down) = inputs.activations(n, n), inputs.weights(3 * n, n).chunk(3)
    packed = torch.randint(256, (n, n // 2), dtype=torch.uint8, generator=inputs.generator)
    scale = inputs.weights(n, n // 64).abs()
    w1, w2 = inputs.weights(8 * n, n).view(8, n, n), inputs.weights(8 * n, n // 2).view(8, n, n // 2)
    weights, ids = inputs.values(n, 8).softmax(-1).topk(2)
    q, k, v = inputs.values(3, 1, 8, n, 64).bfloat16()
    causal, swiglu = torch.ones(n, n, dtype=torch.bool).tril(), {"gate": gate, "up": up, "activation": "silu"}
    return {
        f"GEMM, {n}³": lambda t: x.to(t) @ up.to(t).T,
        f"SwiGLU, {n}³": partial(gated.gated, x=x, **swiglu),
        f"gated MLP, {n}³": partial(gated.gated, x=x, down=down, **swiglu),
        f"int4, {n}³": partial(quantised.int4, x=x, packed=packed, scale=scale, zero=torch.tensor(8)),
        f"MoE, 2 of 8 experts, {n}×{n}×{n // 2}": partial(
            moe.moe, x=x, w1=w1, w2=w2, weights=weights, ids=ids
        ),
        f"causal attention, 8 heads × {n} tokens": lambda t: attention.attention(t, q, k, v, causal, 0.125),
    }
