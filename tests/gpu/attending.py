"""Attention's gradients, from PyTorch's fused kernels and written out."""

import math
from dataclasses import dataclass
from itertools import pairwise

import pytest

from tests.gpu.operators import BF16, Case, F, normal, torch

attention = pytest.importorskip("torch.nn.attention")


@dataclass
class Attending:
    queries: int = 96
    keys: int = 96
    shared_by: int = 1  # how many heads of queries have one of keys
    is_causal: bool = False
    has_bias: bool = False
    dtype: "torch.dtype" = BF16
    spread: float = 1.0  # of the scores
    mean: float = 0.0  # of the keys, the values and the gradient that comes in
    size: int = 64

    def __post_init__(self):
        shape, of_keys = (1, 2 * self.shared_by, self.queries, self.size), (1, 2, self.keys, self.size)
        others = (normal(*x, dtype=self.dtype) + self.mean for x in (of_keys, of_keys, shape))
        # The query, key and value, and the gradient of the output.
        self.tensors = normal(*shape, dtype=self.dtype, scale=self.spread), *others
        self.bias = normal(1, 1, self.queries, self.keys, dtype=self.dtype) if self.has_bias else None

    def fused(self, q, k, v):
        return F.scaled_dot_product_attention(
            q, k, v, self.bias, is_causal=self.is_causal, enable_gqa=self.shared_by > 1
        )

    def written_out(self, q, k, v, dtype=torch.float32, softmax=lambda x: x.softmax(-1)):
        k, v = (x.to(dtype).repeat_interleave(self.shared_by, 1) for x in (k, v))
        scores = q.to(dtype) @ k.mT / math.sqrt(self.size)
        if self.has_bias:
            scores = scores + self.bias
        if self.is_causal:
            future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
            scores = scores.masked_fill(future, -math.inf)
        return (softmax(scores) @ v).to(q.dtype)

    def gradients(self, forward, upstream=None):
        *sides, given = self.tensors
        leaves = [x.detach().requires_grad_() for x in sides]
        return torch.autograd.grad(forward(*leaves), leaves, given if upstream is None else upstream)

    def exact(self, upstream=None, **changed):
        """By autograd in float64, rounded once."""
        return self.gradients(lambda *x: self.written_out(*x, torch.float64, **changed), upstream)


def packed(window):
    """Sequences of several lengths, one after another. Queries are aligned with the last of their keys."""
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    starts = (0, 10, 50, 64), (0, 24, 64, 96)
    *sides, upstream = (normal(tokens, 2, 64) for tokens in (64, 96, 96, 64))

    def outputs(forward):
        leaves = [x.detach().requires_grad_() for x in sides]
        output = forward(*leaves)
        return output.detach(), *torch.autograd.grad(output, leaves, upstream.to(output.dtype))

    def scores(q, k, reach):
        visible = torch.zeros(len(q), len(k), dtype=torch.bool)
        for (first, last), (start, end) in zip(*map(pairwise, starts), strict=True):
            after = torch.arange(start - end, 0) - torch.arange(first - last, 0)[:, None]
            visible[first:last, start:end] = (-reach <= after) & (after <= window[1])
        return (torch.einsum("qhd,khd->hqk", q.double(), k.double()) / 8).masked_fill(~visible, -math.inf)

    def written_out(reach):
        return outputs(
            lambda q, k, v: torch.einsum("hqk,khd->qhd", scores(q, k, reach).softmax(-1), v.double())
        )

    def from_the_stored_output(q, k, v):
        """The backward kernel takes each row's Σ P·dP as Σ dO·O, where O has been rounded."""
        found = scores(q, k, window[0])
        own = torch.einsum("hqk,khd->qhd", found.softmax(-1), v.double())
        return own + (own - own.to(BF16)).detach() * found.logsumexp(-1).T[..., None]

    ends, (output, *gradients) = torch.tensor(starts, dtype=torch.int32), written_out(window[0])
    kept = scores(*sides[:2], window[0]).logsumexp(-1).float(), *torch.zeros(3, 2, dtype=torch.int64)
    return Case(
        lambda: outputs(lambda *x: varlen.varlen_attn(*x, *ends, 40, 40, window_size=window)),
        (output, *gradients),
        (output, *written_out(window[0] + 1)[1:]),
        {
            "_flash_attention_forward": (output.to(BF16), *kept),
            "_flash_attention_backward": outputs(from_the_stored_output)[1:],
        },
    )
