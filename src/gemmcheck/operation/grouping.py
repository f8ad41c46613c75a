"""The front end that builds a GEMM from keywords: dense, grouped, masked, routed to experts, or a list."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.raw import reading
from gemmcheck.operation.arithmetic import require_declared
from gemmcheck.operation.gemm import Gemm, Part
from gemmcheck.operation.keywords import dense_statement, matrices_of, numbers_of, shapes_of, statement_of
from gemmcheck.operation.members import by_member, is_list
from gemmcheck.operation.sizes import MOST_GROUPS, require_checkable_size
from gemmcheck.operation.statement import ALL, Statement
from gemmcheck.operation.terms import TERMS, Tensor, sorted_keywords
from gemmcheck.resident.places import beside

Gemms = dict[int | None, Gemm]  # by member, or else under None
_GROUPINGS = ("offsets", "masked_m", "masked_n", "topk_ids")


def gemms_of(a: Tensor, b: Tensor, **keywords: Any) -> Gemms:
    """The GEMM that the keywords state or, if `a` is a list, one for each of its members."""
    if not is_list(a):
        return {None: gemm_of(a, b, **keywords)}
    _require_few(len(a))
    gemms: Gemms = {}
    for member, own in enumerate(by_member({"a": a, "b": b, **keywords}, len(a))):
        with reading(f"problem {member}"):
            gemms[member] = gemm_of(**own)
    return gemms


def gemm_of(a: Tensor, b: Tensor, **keywords: Any) -> Gemm:
    """The GEMM of one A and one B."""
    terms, declared = sorted_keywords({name: x for name, x in keywords.items() if x is not None})
    require_declared(**declared)
    a, b = matrices_of(a, b, terms)
    given = [name for name in _GROUPINGS if name in terms]
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} exclude each other")
    if "topk_weights" in terms and given != ["topk_ids"]:
        raise InputError("topk_weights needs topk_ids")
    if not given:
        whole = dense_statement(a, b, terms)
        gemm = Gemm(whole, (Part(whole),), whole.shape[:-1], (math.prod(whole.shape[:-2]), whole.shape[-2]))
    elif np.iscomplexobj(a):
        raise InputError(f"a product with {given[0]} cannot be complex")
    elif given == ["topk_ids"]:
        gemm = _routed(a, b, terms)
    else:
        gemm = _split(a, b, terms) if given == ["offsets"] else _masked(a, b, terms, given[0])
    gemm.whole.require_terms_fit()
    return replace(gemm, declared=declared)


def _split(a: Array, b: Array, terms: Mapping[str, Any]) -> Gemm:
    """As `torch._grouped_mm`: the groups divide whichever axis the operands' ranks leave to them."""
    ends = _indices("offsets", terms, "[groups]").tolist()
    axis = {(2, 3): "m", (3, 2): "n", (2, 2): "k"}.get((a.ndim, b.ndim))
    if axis is None:
        forms = "[m, k] and [groups, k, n]; [groups, m, k] and [k, n]; or [m, k] and [k, n]"
        raise InputError(f"{shapes_of(a, b)}, but with offsets they must be {forms}")
    m, n, k, count = a.shape[-2], b.shape[-1], a.shape[-1], len(ends)
    if axis != "k" and count != (held := len(b if axis == "m" else a)):
        raise InputError(
            f"offsets lists {count:,} ends, but there are {held:,} groups; leave out a leading 0"
        )
    starts, length = [0, *ends[:-1]], {"m": m, "n": n, "k": k}[axis]
    if ends and (ends[-1] > length or any(start > end for start, end in zip(starts, ends, strict=True))):
        raise InputError(
            f"offsets must be the groups' cumulative ends, which rise to at most {axis}, {length:,}"
        )
    require_checkable_size(1, m, n, k)
    require_checkable_size(count if axis == "k" else 1, m, n, 0)
    whole = _grouped_statement(a, b, count, terms, {"m": "b", "n": "a"}.get(axis))
    spans = list(enumerate(map(slice, starts, ends)))
    if axis == "k":
        _require_whole_blocks(whole, starts)
        parts = [Part(whole, group, steps=span, place=(group, ALL, ALL)) for group, span in spans]
        return Gemm(whole, (*parts,), (count, m), (count, m))
    return Gemm(whole, _along(whole, axis, spans, is_batched=False), (m,), (1, m))


def _masked(a: Array, b: Array, terms: Mapping[str, Any], name: str) -> Gemm:
    lengths, whole, axis = _indices(name, terms, "[batch]").tolist(), dense_statement(a, b, terms), name[-1]
    if whole.shape[:-2] != (len(lengths),):
        raise InputError(f"{name} lists {len(lengths):,} lengths, but a @ b is {list(whole.shape)}")
    if not all(0 <= own <= (most := whole.shape[1 if axis == "m" else 2]) for own in lengths):
        raise InputError(f"{name} must hold lengths from 0 to {axis}, {most:,}")
    parts = _along(whole, axis, [(group, slice(0, x)) for group, x in enumerate(lengths)], is_batched=True)
    return Gemm(whole, parts, whole.shape[:2], (whole.shape[0], whole.shape[1]))


def _along(whole: Statement, axis: str, spans: list[tuple[int, slice]], is_batched: bool) -> tuple[Part, ...]:
    """A part for each group's rows or columns, unless it has none."""
    if whole.is_gated and axis == "n":
        raise InputError(f"{whole.activation} pairs columns, so groups cannot divide n")
    parts = []
    for group, span in spans:
        rows, columns = (span, ALL) if axis == "m" else (ALL, span)
        if span.stop > span.start:
            parts.append(Part(whole, group, rows, columns, place=(group if is_batched else 0, rows, columns)))
    return (*parts,)


def _routed(a: Array, b: Array, terms: Mapping[str, Any]) -> Gemm:
    """A stage of a mixture of experts. Its parts make a row for each of each token's experts."""
    ids = _indices("topk_ids", terms, "[tokens, topk]")
    (tokens, topk), is_second = ids.shape, a.ndim == 3
    if b.ndim != 3 or a.shape[:-1] != ((tokens, topk) if is_second else (tokens,)):
        forms = "a must be [tokens, k] or [tokens, topk, k], and b [experts, k, n]"
        raise InputError(f"{shapes_of(a, b)}, but with topk_ids of {list(ids.shape)}, {forms}")
    if ids.size and not -1 <= ids.min() <= ids.max() < len(b):
        raise InputError(f"topk_ids must name experts from 0 to {len(b) - 1:,}, or hold -1 for none")
    _require_few(len(b))
    require_checkable_size(1, ids.size, b.shape[2], b.shape[1])
    if is_second:
        if terms.get("activation"):
            raise InputError("the second stage, whose a is [tokens, topk, k], has no activation")
        a = a.reshape(ids.size, a.shape[2])
        terms = {
            name: _by_row(x, ids.shape) if name in ("a_scale", "a_zero") else x for name, x in terms.items()
        }
    whole = _grouped_statement(a, b, len(b), terms, "b")
    whole = replace(whole, weights_role="output_factor" if is_second else "factor")
    weights = None if "topk_weights" not in terms else numbers_of("topk_weights", terms["topk_weights"])
    if weights is not None and (weights.shape != ids.shape or np.iscomplexobj(weights)):
        raise InputError(f"topk_weights must be real and {list(ids.shape)}, as topk_ids is")
    order, parts = np.argsort(ids, axis=None, kind="stable"), []
    bounds = np.searchsorted(ids.ravel()[order], np.arange(len(b) + 1))
    for expert in np.flatnonzero(np.diff(bounds)).tolist():
        own = order[bounds[expert] : bounds[expert + 1]]
        shares = None if weights is None else beside(b, weights.ravel()[own])
        rows = own if is_second else own // topk
        parts.append(Part(whole, expert, rows, place=(0, own, ALL), weights=shares))
    return Gemm(whole, (*parts,), (tokens, topk), (1, ids.size), "expert", sums_slots=is_second)


def _grouped_statement(
    a: Array, b: Array, count: int, terms: Mapping[str, Any], weights: str | None
) -> Statement:
    """A term with a value or a vector for each group may leave out the axes of length 1, as PyTorch's do."""
    terms, m, n = dict(terms), a.shape[-2], b.shape[-1]
    for name in (name for name in terms if TERMS[name].shape in ("scales", "vector") and weights):
        shape, is_own = as_array(terms[name]).shape, name.startswith(f"{weights}_")
        vector = (count, m, 1) if weights == "a" else (count, 1, n)
        if shape == (count, math.prod(vector[1:])) and (is_own or name == "bias"):
            if name == "bias" and shape == (m, n) and count > 1:
                raise InputError(f"bias is {list(shape)}, as D is; give each group's as {list(vector)}")
            terms[name] = as_array(terms[name]).reshape(vector)
        elif shape == (count,) and is_own and count != math.prod(vector[1:]):
            terms[name] = as_array(terms[name]).reshape(count, 1, 1)
    return statement_of(a, b, (count,), terms)


def _by_row(term: Tensor, shape: tuple[int, ...]) -> Array:
    """Scales of [tokens, topk] or [tokens, topk, blocks], with those two axes as one."""
    array = as_array(term)
    if array.shape[:2] != shape:
        return array
    return array.reshape(math.prod(shape), math.prod(array.shape[2:]))


def _indices(name: str, terms: Mapping[str, Any], shape: str) -> Array:
    array = as_array(terms[name])
    if (array.size and array.dtype.kind not in "iu") or array.ndim != shape.count(",") + 1:
        raise InputError(f"{name} must be integers of shape {shape}, not {array.dtype} {list(array.shape)}")
    if array.ndim == 1:
        _require_few(len(array))
    return np.array(array, np.int64)


def _require_few(groups: int) -> None:
    if groups > MOST_GROUPS:
        raise InputError(f"there are {groups:,} groups; the limit is {MOST_GROUPS:,}")


def _require_whole_blocks(whole: Statement, starts: list[int]) -> None:
    k = whole.product.a.values.shape[2]
    for side in (whole.product.a, whole.product.b):
        if any(start % side.block and start < k for start in starts):
            raise InputError(f"groups along k must hold whole blocks of {side.block}, which share a scale")
