"""A product of two nodes, and attention, which is made of two."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.matrix_units.compute import compute_fits
from gemmcheck.operation.graph import Constant, Node, is_step
from gemmcheck.operation.moves import (
    broadcast,
    constant,
    repeated,
    reshaped,
    transposed,
    unspecified,
)
from gemmcheck.operation.precision import matmul
from gemmcheck.pytorch.rules import Steps
from gemmcheck.pytorch.shared_errors import linear_sources, with_shared_errors


def product(s: Steps, a: Node, b: Node, compute: str | None = None) -> Node:
    """[..., m, k] times [..., k, n]. The leading axes broadcast."""
    a, b = _beside_shares(a, b), _beside_shares(b, a)
    batches, m, (k, n) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2:]
    left = reshaped(broadcast(a, (*batches, m, k)), (math.prod(batches), m, k))
    right = reshaped(broadcast(transposed(b), (*batches, n, k)), (math.prod(batches), n, k))
    node = matmul(left, right, compute, s.source)
    if not compute_fits(compute, *(format.name for format in node.formats)):
        node = replace(node, compute=None)
    if s.is_whole and node.formats[0].kind != "integer":  # however wide they are, their sum is exact
        node = replace(node, formats=(FORMATS["i8"],) * 2)
    return reshaped(with_shared_errors(node), (*batches, m, n))


def over_tokens(s: Steps, a: Node, b: Node) -> Node:
    """Fused GPU kernels multiply float32 in three parts, on a unit whose truncation adds up over long sums.

    The scores are short sums. They keep float32's limits, so that plain tf32 is still caught.
    """
    return product(s, a, b, "tf32x3" if s.tensors[0].is_cuda else None)


def half_behind(node: Node) -> Format | None:
    """The 16-bit type in which a matrix unit would take it, if there is one."""
    row = reshaped(node, (1, math.prod(node.shape[:-1]), node.shape[-1]))
    format = matmul(row, row).formats[0]
    return format if format.bits == 16 else None


def _beside_shares(node: Node, other: Node) -> Node:
    """The gradient of a sum is ones in float32, which a kernel gets in the type of its other data."""
    is_single = isinstance(node, Constant) and node.values.dtype == np.float32
    if is_single and any(is_step(x, "softmax") for x in linear_sources(other)):
        assert isinstance(node, Constant)
        if (format := half_behind(other)) and (node.values == 1).all():
            return broadcast(constant(np.ones((), format.dtype)), node.shape)
    return node


@dataclass(frozen=True)
class Attention:
    """Of [..., heads, tokens, head size]. Its scores and shares are wide, but the shares may be rounded."""

    query: Node
    key: Node
    value: Node
    mask: Node | None  # what is visible, or what is added to the scores
    band: tuple[float, float]  # the least and the most by which a visible key may come after its query
    scale: float | None
    is_grouped: bool  # whether several heads of queries may share one of keys

    @classmethod
    def of(
        cls,
        query: Node,
        key: Node,
        value: Node,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> "Attention":
        refuse_dropout(dropout_p)
        return cls(query, key, value, attn_mask, (-math.inf, 0 if is_causal else math.inf), scale, enable_gqa)

    @property
    def sides(self) -> tuple[Node, ...]:
        """The query, and the key and value of each of its heads."""
        query, others = self.query, (self.key, self.value)
        return query, *(
            repeated(x, query.shape[-3] // x.shape[-3], -3) if self.is_grouped else x for x in others
        )

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(self.query.shape[-1]) if self.scale is None else self.scale

    def scores(self, s: Steps, turned: bool = False) -> Node:
        """[..., queries, keys], or `turned` the other way."""

        def laid(mask: Node) -> Node:
            return transposed(reshaped(mask, (1, 1)[len(mask.shape) :] + mask.shape)) if turned else mask

        (query, key, _), (least, most) = self.sides, self.band
        left, right = (key, query) if turned else (query, key)
        scores = product(s.named("Q·Kᵀ"), left, transposed(right))
        scores = s.named("the scale")("multiply", scores, self.factor)
        if least > -math.inf or most < math.inf:
            # Every row is a window on one line, so the mask takes no memory.
            queries, keys = query.shape[-2], key.shape[-2]
            after = np.arange(queries + keys) - (queries - 1)
            rows = np.lib.stride_tricks.sliding_window_view((least <= after) & (after <= most), keys)
            role = "the causal mask" if least == -math.inf else "the window"
            scores = s.named(role)("where", scores, -math.inf, laid(constant(rows[:queries][::-1])))
        if isinstance(self.mask, Constant) and self.mask.values.dtype == bool:
            return s.named("the mask")("where", scores, -math.inf, laid(self.mask))
        return scores if self.mask is None else s.named("the mask")("add", scores, laid(self.mask))

    def shares(self, s: Steps) -> Node:
        return s.named("the softmax")("softmax", self.scores(s), parameters=(0.0,))

    def output(self, s: Steps) -> Node:
        return over_tokens(s.named("P·V"), self.shares(s), self.sides[2])

    def logsumexp(self, s: Steps) -> Node:
        """As a column. Kernels differ in what they give for a row that is hidden whole."""
        scores, s = self.scores(s), s.named("the logsumexp")
        top = s("max", scores)
        found = s("add", top, s("log", s("sum", s("exp", s("subtract", scores, top)))))
        return s("where", unspecified(()), found, s("equal", top, -math.inf))


def refuse_dropout(chance: float) -> None:
    if chance:
        raise InputError("attention with dropout is random, so it has no one expected value")


def attention(s: Steps, **arguments: Any) -> Node:
    """scaled_dot_product_attention."""
    return Attention.of(**arguments).output(s)
