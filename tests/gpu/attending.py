"""Attention's gradients, from PyTorch's fused kernels and written out."""

import math
from dataclasses import dataclass
from functools import partial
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


def masked(forward, visible, name, results):
    """The output and gradients of `forward`, which takes and gives [1, heads, tokens, head size].

    `visible(reach)` is its mask, or with 1 one that lets in a key too many. `results` makes those of the
    operator `name` and of its backward pass from the output, the logsumexp and the gradients.
    """
    queries, keys = visible(0).shape
    *sides, upstream = (normal(1, 2, tokens, 64) for tokens in (queries, keys, keys, queries))

    def outputs(forward):
        leaves = [x.detach().requires_grad_() for x in sides]
        output = forward(*leaves)
        return output.detach(), *torch.autograd.grad(output, leaves, upstream.to(output.dtype))

    def scores(q, k, reach=0):
        return (q.double() @ k.double().mT / 8).masked_fill(~visible(reach), -math.inf)

    def written_out(q, k, v, reach=0):
        return scores(q, k, reach).softmax(-1) @ v.double()

    def from_the_stored_output(q, k, v):
        """The backward kernel takes each row's Σ P·dP as Σ dO·O, where O has been rounded."""
        own = written_out(q, k, v)
        return own + (own - own.to(BF16)).detach() * scores(q, k).logsumexp(-1, True)

    truth, faulty = outputs(written_out), outputs(partial(written_out, reach=1))
    sums, gradients = scores(*sides[:2]).logsumexp(-1).float(), outputs(from_the_stored_output)[1:]
    names = name, f"{name.removesuffix('_forward')}_backward"
    given = dict(zip(names, results(truth[0].to(BF16), sums, gradients), strict=True))
    return Case(lambda: outputs(forward), truth, (truth[0], *faulty[1:]), given)


def causal(kernel):
    """With more keys than queries. Only flash attention aligns the queries with the last of them."""
    name, seed = f"_scaled_dot_product_{kernel}_attention", torch.zeros((), dtype=torch.int64)
    arguments, shift = ((), 32) if kernel == "flash" else ((None, True), 0)

    def results(output, sums, gradients):
        if kernel == "efficient":  # which pads its sums to a multiple of 32
            return (output, F.pad(sums, (0, 24), value=math.inf), seed, seed), (*gradients, None)
        sums = sums[..., None] if kernel == "cudnn" else sums
        return (output, sums, None, None, 40, 72, seed, seed, None), gradients

    return masked(
        lambda *sides: getattr(torch.ops.aten, name)(*sides, *arguments, is_causal=True)[0],
        lambda reach: torch.ones(40, 72, dtype=torch.bool).tril(shift + reach),
        name,
        results,
    )


def packed(window):
    """Sequences of several lengths, one after another. Queries are aligned with the last of their keys."""
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    starts = (0, 10, 50, 64), (0, 24, 64, 96)
    ends = torch.tensor(starts, dtype=torch.int32)

    def by_tokens(*tensors):
        return tuple(x[0].transpose(0, 1).contiguous() for x in tensors)

    def forward(*sides):
        return varlen.varlen_attn(*by_tokens(*sides), *ends, 40, 40, window_size=window).transpose(0, 1)[None]

    def visible(reach):
        mask = torch.zeros(64, 96, dtype=torch.bool)
        for (first, last), (start, end) in zip(*map(pairwise, starts), strict=True):
            after = torch.arange(start - end, 0) - torch.arange(first - last, 0)[:, None]
            mask[first:last, start:end] = (-window[0] - reach <= after) & (after <= window[1])
        return mask

    def results(output, sums, gradients):
        return (*by_tokens(output), sums[0], *torch.zeros(3, 2, dtype=torch.int64)), by_tokens(*gradients)

    return masked(forward, visible, "_flash_attention_forward", results)


FUSED = {
    **{f"causal {kernel}": partial(causal, kernel) for kernel in ("flash", "efficient", "cudnn")},
    "packed sequences": partial(packed, window=(12, 2)),
}
