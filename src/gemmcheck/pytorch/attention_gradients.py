"""Attention's backward pass, as fused kernels work it out. See docs/explanation/derivation.md.

They take δ = Σ P·dP, which is subtracted from a whole row of dP, as Σ dO·O from the 16-bit output.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Format
from gemmcheck.limits.product_bounds import NOISE
from gemmcheck.operation.graph import Constant, Matmul, Move, Node, Shape, step, walk
from gemmcheck.operation.moves import broadcast, constant, reshaped, sliced, transposed
from gemmcheck.operation.plain_moves import Add
from gemmcheck.operation.precision import held, held_in, matmul, summed
from gemmcheck.operation.source import Source
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.products import Attention, half_behind, over_tokens, product
from gemmcheck.pytorch.recorder import Recorder
from gemmcheck.pytorch.rules import Steps, sum_along
from gemmcheck.pytorch.schemas import format_of_dtype
from gemmcheck.pytorch.shared_errors import linear_sources, response, shared_error
from gemmcheck.tiling import spans

_DIFFERENTIABLE = ("query", "key", "value", "attn_mask")
# On a CPU, PyTorch adds each tile's part to the stored gradients. The queries' tile grows with their number.
_KEY_TILE, _QUERY_TILES = 512, ((768, 256), (192, 64), (0, 32))


def softmax_gradient(s: Steps, gradient: Node, shares: Node, dim: int = -1, input_dtype: Any = None) -> Node:
    """dS from dP and P. If dP is a product, and P comes from 16-bit data, this may be attention."""
    if (stored := held_in(gradient)) and stored.bits == 16:  # on a GPU, PyTorch stores P·dP in that type too
        gradient = s("hold", gradient, parameters=(stored,))
    weighted = s("multiply", shares, gradient)
    delta = sum_along(s, weighted, dim, True)
    for source in linear_sources(gradient):
        if isinstance(source, Matmul) and (format := half_behind(shares)):
            terms = _output_squares(s, source, gradient, shares, dim)
            delta = s("add", delta, _delta_error(s, format, terms, weighted, dim))
            shares = held(shares, format, s.source)
            break
    return s("multiply", shares, s("subtract", gradient, delta))


def _squared(x: Node) -> Node:
    return step("multiply", x, x)


def _output_squares(s: Steps, source: Matmul, gradient: Node, shares: Node, dim: int) -> Node:
    """Σ(dO·O)² of each row; or, if dP was rearranged, Σ P·(dO·V)², which is no smaller."""
    is_reshaped = all(x.by_rows for x in walk([gradient], [source]) if isinstance(x, Move))
    if is_reshaped and dim in (-1, len(shares.shape) - 1) and _rows(shares) == _rows(source):
        upstream, value = source.inputs
        output = matmul(reshaped(shares, source.shape), transposed(value))
        return reshaped(s("sum", _squared(s("multiply", upstream, output))), (*shares.shape[:-1], 1))
    squares = response(gradient, source, replace(source, inputs=(*map(_squared, source.inputs),)))
    return sum_along(s, s("multiply", shares, s("abs", squares)), dim, True)


def _rows(node: Node) -> tuple[int, int]:
    return math.prod(node.shape[:-1]), node.shape[-1]


def _delta_error(s: Steps, format: Format, output_squares: Node, weighted: Node, dim: int = -1) -> Node:
    """The roundings of O, and of P on the way to it: as noise, and one that all of them share."""
    noise = s(
        "power", s("add", output_squares, sum_along(s, _squared(weighted), dim, True)), parameters=(0.5,)
    )
    size = s("add", s.times(noise, NOISE), s("abs", sum_along(s, weighted, dim, True)))
    return shared_error(s.times(size, format.unit_roundoff))


def gradients(
    s: Steps,
    call: Attention,
    upstream: Node,
    output: Node | None = None,
    logsumexp: Node | None = None,
    is_kernels_own: bool = False,
) -> tuple[Node, ...]:
    """Those of the query, key, value and any mask. `logsumexp` is a column.

    With it, the transposed scores are a product of their own, so that no whole square is kept in memory.
    `is_kernels_own` says that the kernel which is judged was given this very `output`.
    """
    query, key, value = call.sides
    format = half_behind(query)
    in_place = (
        format_of_dtype(first.dtype) if (first := s.tensors[0]).is_cpu and first.itemsize == 2 else None
    )

    def rounded(x: Node) -> Node:
        return held(x, format, s.named("an operand").source) if format else x

    def shares_of(turned: bool) -> Node:
        if logsumexp is None:
            return transposed(shares) if turned else call.shares(s)
        scores, named = call.scores(s, turned), s.named("the softmax")
        found = named("exp", named("subtract", scores, transposed(logsumexp) if turned else logsumexp))
        is_finite = isinstance(logsumexp, Constant) and bool((logsumexp.values > -math.inf).all())
        return found if is_finite else named("where", 0, found, named("equal", scores, -math.inf))

    shares = shares_of(turned=False)
    of_shares, named = product(s.named("dO·Vᵀ"), upstream, transposed(value)), s.named("dS")
    turned = shares_of(turned=True)
    if output is None:
        of_scores = softmax_gradient(named, of_shares, shares)
        of_turned = transposed(of_scores)
    else:
        terms = s.named("dO·O")("multiply", upstream, output)
        delta = s.named("Σ dO·O")("sum", terms)
        if format and not is_kernels_own:
            weighted = s("multiply", shares, of_shares)
            delta = named("add", delta, _delta_error(s, format, s("sum", _squared(terms)), weighted))
        of_scores = named("multiply", rounded(shares), named("subtract", of_shares, delta))
        centred = named("subtract", product(s.named("dO·Vᵀ"), value, transposed(upstream)), transposed(delta))
        of_turned = named("multiply", rounded(turned), centred)
    left, right = (rounded(s.named("the scale").times(x, call.factor)) for x in (of_scores, of_turned))
    tile = next(tile for fewest, tile in _QUERY_TILES if query.shape[-2] >= fewest)
    products = (
        (call.query, "dS·K", left, key, _KEY_TILE),
        (call.key, "dSᵀ·Q", right, query, tile),
        (call.value, "Pᵀ·dO", rounded(turned), upstream, tile),
    )
    found = []
    for given, role, a, b, tile in products:
        own = s.named(role)
        if in_place and a.shape[-1]:
            runs = spans(a.shape[-1], tile)
            parts = [
                product(own.in_turn("tile", i), sliced(a, -1, x), sliced(b, -2, x))
                for i, x in enumerate(runs)
            ]
            whole: Node = reduce(lambda x, y: summed([x, y], in_place, own.source), map(rounded, parts))
        else:
            whole = over_tokens(own, a, b)
        found.append(_gathered(own, whole, given.shape, format, in_place))
    return (*found, _gathered(named, of_scores, call.mask.shape, format)) if call.mask else (*found,)


def _gathered(s: Steps, x: Node, shape: Shape, stored: Format | None, sums_in: Format | None = None) -> Node:
    """Summed over the heads and batches that share an operand. Each of those may have been stored."""
    if math.prod(x.shape) == math.prod(shape):
        return reshaped(x, shape)
    lengths = zip(x.shape, (1,) * (len(x.shape) - len(shape)) + shape, strict=True)
    split = reshaped(
        held(x, stored, s.source) if stored else x, [n for whole, own in lengths for n in (own, whole // own)]
    )
    shared, kept = range(1, len(split.shape), 2), range(0, len(split.shape), 2)
    if not sums_in:
        return reshaped(sum_along(s, split, shared), shape)
    terms = reshaped(transposed(split, [*shared, *kept]), (math.prod(x.shape) // math.prod(shape), *shape))
    return Move(
        Add(batched=True), (terms, broadcast(constant(0.0), shape)), shape, sums_in=sums_in, source=s.source
    )


def differentiable(tracer: Recorder, source: Source, arguments: dict[str, Any], result: Tensor) -> Tensor:
    """The result of scaled_dot_product_attention, with a backward pass that the tracer follows as a whole.

    PyTorch's own would read what the forward pass kept, which the tracer has not seen being made.
    """
    names = [x for x in _DIFFERENTIABLE if getattr(arguments.get(x), "requires_grad", False)]

    def backward(upstream: Tensor) -> tuple[Tensor, ...]:
        def rule(s: Steps, upstream: Node, **nodes: Any) -> tuple[Node, ...]:
            found = dict(zip(_DIFFERENTIABLE, gradients(s, Attention.of(**nodes), upstream), strict=False))
            return tuple(found[name] for name in names)

        def run() -> Any:
            leaves = {name: arguments[name].detach().requires_grad_() for name in names}
            with torch.enable_grad(), torch._C._DisableAutocast():
                again = torch.nn.functional.scaled_dot_product_attention(**arguments | leaves)
            return torch.autograd.grad(again, [*leaves.values()], upstream)

        with _disable_current_modes(), torch._C.DisableTorchFunction():
            own = replace(source, call=(source.call, "backward"))
            return tracer.by_rule(rule, own, (upstream,), arguments, run)  # type: ignore[no-any-return]

    return _Followed.apply(lambda: result.detach(), backward, *(arguments[name] for name in names))


class _Followed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, result: Callable[[], Tensor], backward: Any, *inputs: Tensor) -> Tensor:
        context.gradients = backward
        return result()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise InputError("fused attention has no second derivative; write it out to use create_graph")
        return None, None, *context.gradients(upstream)
