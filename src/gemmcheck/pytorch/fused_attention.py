"""The operators of PyTorch's fused attention kernels, forward and backward, each with its own conventions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from gemmcheck.errors import InputError
from gemmcheck.operation.graph import Constant, Node, Shape
from gemmcheck.operation.moves import joined, reshaped, sliced, transposed, unspecified, viewed
from gemmcheck.pytorch.attention_gradients import gradients
from gemmcheck.pytorch.products import Attention, refuse_dropout
from gemmcheck.pytorch.rules import Steps

_TOP_LEFT, _BOTTOM_RIGHT = 1, 2  # as custom_mask_type has them
_DESCALES = ("q_descale", "k_descale", "v_descale")
_UNKNOWN = ("alibi_slopes", "seqused_k", "seqlen_k", "block_table", "window_size", *_DESCALES)
_ALIASES = {
    "grad_out_": "grad_out",
    "attn_bias": "attn_mask",
    "bias": "attn_mask",
    "cu_seqlens_q": "cum_seq_q",
    "cu_seqlens_k": "cum_seq_k",
}
_READ = ("query", "key", "value", "attn_mask", "grad_out", "out", "logsumexp")


@dataclass(frozen=True)
class _Kernel:
    corner: int | None = _TOP_LEFT  # from which it draws a causal mask, if that is known
    tokens_first: bool = False  # whether tokens come before heads, and sequences may be packed along them
    # Whether what it keeps for its backward pass is known. ROCm's logsumexp has been to the base 2.
    has_logsumexp: bool = not torch.version.hip


_FLASH_CORNER = None if torch.version.hip else _BOTTOM_RIGHT
_WHOLE = {
    "_scaled_dot_product_flash_attention": _Kernel(_FLASH_CORNER),
    "_scaled_dot_product_flash_attention_for_cpu": _Kernel(has_logsumexp=True),
    "_scaled_dot_product_efficient_attention": _Kernel(),
    "_scaled_dot_product_cudnn_attention": _Kernel(),
}
_INNER = {
    "_flash_attention": _Kernel(_FLASH_CORNER, tokens_first=True),
    "_efficient_attention": _Kernel(tokens_first=True),
    "_cudnn_attention": _Kernel(),
}
FUSED_ATTENTION = {
    **{f"{name}{end}": kernel for name, kernel in _WHOLE.items() for end in ("", "_backward")},
    **{f"{name}{end}": kernel for name, kernel in _INNER.items() for end in ("_forward", "_backward")},
    "_scaled_dot_product_fused_attention_overrideable": _Kernel(None, has_logsumexp=False),  # any vendor's
}

# These only choose one of those, and call it.
AROUND_ATTENTION = frozenset(("torch_attn._varlen_attn", "torch_attn._varlen_attn_backward"))


class FusedAttention:
    """One call. Making it raises InputError if no rule fits, before the operator uses up random numbers."""

    def __init__(self, name: str, arguments: Mapping[str, Any], read: Callable[[Any], Node]) -> None:
        self._kernel = FUSED_ATTENTION[name]
        self._given = given = {_ALIASES.get(key, key): x for key, x in arguments.items() if x is not None}
        refuse_dropout(given.get("dropout_p", 0.0))
        if unknown := [key for key in _UNKNOWN if key in given]:
            raise InputError(f"gemmcheck has no rule for {name} with {unknown[0]}")
        if given["query"].dim() != 4 and not self._kernel.tokens_first:
            raise InputError(f"gemmcheck has no rule for {name} of packed sequences")
        self._nodes = {key: read(given[key]) for key in _READ if key in given}
        self._is_packed = self._kernel.tokens_first and "cum_seq_q" in given
        ends = (
            given[f"cum_seq_{side[0]}"].tolist() if self._is_packed else [0, self._by_heads(side).shape[2]]
            for side in ("query", "key")
        )
        self._runs = [*zip(*([slice(*pair) for pair in pairwise(x)] for x in ends), strict=True)]
        self._calls = [self._call(*runs) for runs in self._runs]

    def results(self, s: Steps, shapes: list[Shape], is_judged: bool) -> list[Node]:
        """The output and its logsumexp, or the gradients. `shapes` are those of the operator's results.

        `is_judged` says that this call is itself the kernel that is judged.
        """
        steps = [s.in_turn("sequence", number) if self._is_packed else s for number in range(len(self._runs))]
        if "grad_out" not in self._nodes:
            outputs = [call.output(own) for own, call in zip(steps, self._calls, strict=True)]
            output = self._whole(outputs, shapes[0])
            if not math.prod(shapes[1]):
                return [output]
            if not self._kernel.has_logsumexp:  # then whatever depends on it has no limit
                zeros, radius = (np.broadcast_to(x, shapes[1]) for x in (0.0, math.inf))
                return [output, Constant("constant", "the logsumexp", zeros, radius=radius)]
            sums = [call.logsumexp(own) for own, call in zip(steps, self._calls, strict=True)]
            return [output, self._stored_sums(sums, shapes[1])]
        parts = []
        for number, (own, call, (queries, _)) in enumerate(zip(steps, self._calls, self._runs, strict=True)):
            upstream, output = (self._run_of(name, queries) for name in ("grad_out", "out"))
            logsumexp = self._sums_of(number, queries) if self._kernel.has_logsumexp else None
            is_own = is_judged and isinstance(output, Constant)
            parts.append(gradients(own, call, upstream, output, logsumexp, is_own))
        by_side = [*zip(*parts, strict=True)]
        return [*map(self._whole, map(list, by_side[:3]), shapes), *(side[0] for side in by_side[3:])]

    def _call(self, queries: slice, keys: slice) -> Attention:
        given, spare = self._given, (keys.stop - keys.start) - (queries.stop - queries.start)
        is_causal = given.get("is_causal") or given.get("custom_mask_type")
        left, right = (given.get(f"window_size_{side}", -1) for side in ("left", "right"))
        left, right = (math.inf if reach < 0 else reach for reach in (left, 0 if is_causal else right))
        corner = given.get("custom_mask_type") or self._kernel.corner
        if corner is None and spare and min(left, right) < math.inf:
            raise InputError("these kernels differ in how they align a causal mask that is not square")
        if self._is_packed and "attn_mask" in given:
            raise InputError("gemmcheck has no rule for a bias on packed sequences")
        shift = spare if corner == _BOTTOM_RIGHT else 0
        sides = self._run_of("query", queries), self._run_of("key", keys), self._run_of("value", keys)
        band = shift - left, shift + right
        return Attention(*sides, self._nodes.get("attn_mask"), band, given.get("scale"), is_grouped=True)

    def _by_heads(self, name: str) -> Node:
        """As [batch, heads, tokens, head size]."""
        node = self._nodes[name]
        if not self._kernel.tokens_first:
            return node
        return transposed(reshaped(node, (1, *node.shape)[-4:]), (0, 2, 1, 3))

    def _run_of(self, name: str, tokens: slice) -> Node:
        return sliced(self._by_heads(name), 2, tokens) if self._is_packed else self._by_heads(name)

    def _whole(self, parts: list[Node], shape: Shape) -> Node:
        """The inverse of `_run_of`."""
        if not self._kernel.tokens_first:
            return parts[0]
        return reshaped(transposed(_padded(parts, shape[-3]), (0, 2, 1, 3)), shape)

    def _sums_of(self, number: int, queries: slice) -> Node:
        """A sequence's logsumexp as a column. It is [heads, all tokens], or [batch, heads, padded tokens]."""
        node, length = self._nodes["logsumexp"], queries.stop - queries.start
        if len(node.shape) == 2:
            return viewed(node, lambda x: x[None, :, queries, None])
        batches = slice(number, number + 1) if self._is_packed else slice(None)
        return viewed(reshaped(node, node.shape[:3]), lambda x: x[batches, :, :length, None])

    def _stored_sums(self, columns: list[Node], shape: Shape) -> Node:
        """The inverse of `_sums_of`."""
        if len(shape) == 2:
            return reshaped(_padded(columns, shape[1]), shape)
        return reshaped(joined([_padded([column], shape[2]) for column in columns], 0), shape)


def _padded(parts: list[Node], tokens: int) -> Node:
    """Runs of tokens one after another, and then whatever a kernel leaves in the rest."""
    batch, heads, _, size = parts[0].shape
    if rest := tokens - sum(part.shape[2] for part in parts):
        parts = [*parts, unspecified((batch, heads, rest, size))]
    return joined(parts, 2) if len(parts) > 1 else parts[0]
