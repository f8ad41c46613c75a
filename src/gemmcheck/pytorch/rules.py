"""How each of PyTorch's elementwise operators and reductions becomes steps of the graph.

A rule takes the operator's own arguments, with nodes for its tensors. It ignores dtypes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.operation.graph import Constant, Move, Node, Step, step
from gemmcheck.operation.moves import constant, reshaped, transposed
from gemmcheck.operation.plain_moves import RunningSum
from gemmcheck.operation.source import Source

Rule = Callable[..., Any]  # gives a node, or one for each of several results
Dims = int | Sequence[int] | None


@dataclass(frozen=True)
class Steps:
    """Makes the steps of one call of an operator."""

    source: Source
    is_whole: bool = False  # whether it gives integers
    tensors: Sequence[Any] = ()  # among its arguments, for a rule that depends on their device or strides

    def __call__(self, function: str, *inputs: Any, parameters: tuple[Any, ...] = ()) -> Step:
        """Numbers among the inputs become constants."""
        nodes = (constant(float(x), f"{x:g}") if isinstance(x, int | float) else x for x in inputs)
        return step(function, *nodes, parameters=parameters, source=self.source)

    def named(self, role: str) -> "Steps":
        """For a part of the operator that a diagnosis may speak of by itself."""
        return replace(self, source=replace(self.source, role=role))

    def in_turn(self, counter: str, number: int) -> "Steps":
        """For one of the groups or sequences that the operator works on."""
        source = replace(self.source, counters={counter: number}, call=(self.source.call, number))
        return replace(self, source=source)

    def times(self, x: Any, factor: Any) -> Node:
        return x if isinstance(factor, int | float) and factor == 1 else self("multiply", x, factor)


def _unary(function: str, *parameters: Any) -> Rule:
    return lambda s, x: s(function, x, parameters=parameters)


def _binary(function: str, swapped: bool = False) -> Rule:
    return lambda s, x, y: s(function, y, x) if swapped else s(function, x, y)


def _add(function: str, s: Steps, x: Any, y: Any, alpha: float = 1) -> Node:
    return s(function, x, s.times(y, alpha))


def _divide(s: Steps, x: Any, y: Any, rounding_mode: str | None = None) -> Node:
    return s(rounding_mode, s("divide", x, y)) if rounding_mode else s("divide", x, y)


def _power(s: Steps, x: Any, exponent: Any) -> Node:
    if isinstance(exponent, Constant) and not exponent.shape:
        exponent = exponent.values.item()
    if isinstance(exponent, int | float):
        return s("power", x, parameters=(float(exponent),))
    return s("exp", s("multiply", exponent, s("log", x)))


def _clamp(s: Steps, x: Node, low: Any = None, high: Any = None) -> Node:
    if all(limit is None or isinstance(limit, int | float) for limit in (low, high)):
        return s(
            "clamp", x, parameters=(-math.inf if low is None else low, math.inf if high is None else high)
        )
    x = x if low is None else s("maximum", x, low)
    return x if high is None else s("minimum", x, high)


def _round(s: Steps, x: Node, decimals: int = 0) -> Node:
    return s.times(s("rint", s.times(x, 10**decimals)), 10**-decimals)


def _not(s: Steps, x: Any) -> Node:
    return s("equal", x, 0)


def _logical(function: str) -> Rule:
    """Of two conditions, each taken as 0 or 1."""
    return lambda s, x, y: s(function, _not(s, _not(s, x)), _not(s, _not(s, y)))


def _ignoring_nans(function: str) -> Rule:
    return lambda s, x, y: s("where", y, s("where", x, s(function, x, y), s("isnan", y)), s("isnan", x))


def _equal(s: Steps, x: Any, y: Any) -> Node:
    """Whatever its bounds, a value equals itself unless it is NaN."""
    return _not(s, s("isnan", x)) if x is y else s("equal", x, y)


def _log_add_exp(s: Steps, x: Node, y: Node) -> Node:
    top = s("maximum", x, y)
    finite = s("where", 0, top, s("equal", s("abs", top), math.inf))
    smaller = s("exp", s("subtract", s("minimum", x, y), finite))
    return s("add", top, s("log", s("add", smaller, 1)))


def _along(dims: Dims, x: Node, of_rows: Callable[[Node], Node], keepdim: bool = False) -> Node:
    """A function of rows, applied along these axes. None or an empty list means all."""
    rank = len(x.shape)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    chosen = sorted(dim % rank for dim in listed) if rank else []
    order = [axis for axis in range(rank) if axis not in chosen] + chosen
    moved = transposed(x, order)
    kept = moved.shape[: rank - len(chosen)]
    result = of_rows(reshaped(moved, (*kept, math.prod(moved.shape[len(kept) :]))))
    if isinstance(result, Step) and result.function.name == "softmax":
        return transposed(reshaped(result, moved.shape), np.argsort(order).tolist())
    return reshaped(
        result, [1 if axis in chosen else x.shape[axis] for axis in range(rank)] if keepdim else kept
    )


def sum_along(s: Steps, x: Node, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Node:
    return _along(dim, x, partial(s, "sum"), keepdim)


def _running_sum(s: Steps, x: Node, dim: int, dtype: Any = None) -> Node:
    return Move(RunningSum(dim), (x,), x.shape, sums_in=FORMATS["f32"], source=s.source)


def _mean(s: Steps, x: Node, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Node:
    return _along(dim, x, lambda rows: s("divide", s("sum", rows), rows.shape[-1]), keepdim)


def _amax(s: Steps, x: Node, dim: Dims = None, keepdim: bool = False) -> Node:
    return _along(dim, x, partial(s, "max"), keepdim)


def _amin(s: Steps, x: Node, dim: Dims = None, keepdim: bool = False) -> Node:
    return s("negative", _amax(s, s("negative", x), dim, keepdim))


def _extreme(pairwise: str, reduce: Rule, s: Steps, x: Node, other: Any = None, keepdim: bool = False) -> Any:
    """`max` or `min`: of everything, along an axis, or of two tensors."""
    if other is None or isinstance(other, int):
        return reduce(s, x, other, keepdim)
    return s(pairwise, x, other)


def _variance(
    s: Steps, x: Node, dim: Dims = None, correction: float | None = 1, keepdim: bool = False
) -> Node:
    def of_rows(rows: Node) -> Node:
        centred = s("subtract", rows, _mean(s, rows, -1, True))
        count = rows.shape[-1] - (1 if correction is None else correction)
        return s("divide", s("sum", _power(s, centred, 2)), count)

    return _along(dim, x, of_rows, keepdim)


def _norm(
    s: Steps, x: Node, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    if order == math.inf:
        return _amax(s, s("abs", x), dim, keepdim)
    return _power(s, sum_along(s, _power(s, s("abs", x), order), dim, keepdim), 1 / order)


def _softmax(masked_row: float, s: Steps, x: Node, dim: int, dtype: Any = None) -> Node:
    return _along(dim, x, partial(s, "softmax", parameters=(masked_row,)))


RULES: dict[str, Rule] = {
    **{name: _unary(name) for name in ("abs", "exp", "log", "erf", "sin", "cos", "floor", "ceil", "trunc")},
    **{name: _unary(name) for name in ("relu", "sigmoid", "tanh", "isnan")},
    "neg": _unary("negative"),
    "silu": _unary("swish"),
    "sqrt": _unary("power", 0.5),
    "rsqrt": _unary("power", -0.5),
    "gelu": lambda s, x, approximate="none": s("gelu" if approximate == "tanh" else "gelu_erf", x),
    "reciprocal": lambda s, x: s("divide", 1, x),
    "exp2": lambda s, x: s("exp", s("multiply", x, math.log(2))),
    "expm1": lambda s, x: s("subtract", s("exp", x), 1),
    "log2": lambda s, x: s("divide", s("log", x), math.log(2)),
    "log1p": lambda s, x: s("log", s("add", x, 1)),
    "sign": lambda s, x: s("where", 1, s("negative", s("greater", 0, x)), s("greater", x, 0)),
    "round": _round,
    "add": partial(_add, "add"),
    "sub": partial(_add, "subtract"),
    "rsub": lambda s, x, y, alpha=1: _add("subtract", s, y, x, alpha),
    "mul": _binary("multiply"),
    "div": _divide,
    "pow": _power,
    "maximum": _binary("maximum"),
    "minimum": _binary("minimum"),
    "fmax": _ignoring_nans("maximum"),
    "fmin": _ignoring_nans("minimum"),
    "logaddexp": _log_add_exp,
    "erfc": lambda s, x: s("subtract", 1, s("erf", x)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda s, x, high: _clamp(s, x, None, high),
    "hardtanh": lambda s, x, min_val=-1, max_val=1: _clamp(s, x, min_val, max_val),
    "where": lambda s, condition, x, y: s("where", x, y, condition),
    "masked_fill": lambda s, x, mask, value: s("where", value, x, mask),
    "gt": _binary("greater"),
    "ge": _binary("greater_equal"),
    "lt": _binary("greater", swapped=True),
    "le": _binary("greater_equal", swapped=True),
    "eq": _equal,
    "ne": lambda s, x, y: _not(s, _equal(s, x, y)),
    "isinf": lambda s, x: s("equal", s("abs", x), math.inf),
    "logical_not": _not,
    "logical_and": _logical("minimum"),
    "logical_or": _logical("maximum"),
    "logical_xor": lambda s, x, y: _not(s, _logical("equal")(s, x, y)),
    "sum": sum_along,
    "cumsum": _running_sum,
    "mean": _mean,
    "amax": _amax,
    "amin": _amin,
    "max": partial(_extreme, "maximum", _amax),
    "min": partial(_extreme, "minimum", _amin),
    "var": _variance,
    "var_mean": lambda s, x, dim=None, correction=1, keepdim=False: (
        _variance(s, x, dim, correction, keepdim),
        _mean(s, x, dim, keepdim),
    ),
    "linalg_vector_norm": _norm,
    "_softmax": partial(_softmax, math.nan),
    "_safe_softmax": partial(_softmax, 0.0),
}
# These only pick among their inputs' values, so of exact data they give exact data.
_SELECTING = """
    abs neg relu sign round floor ceil trunc maximum minimum clamp clamp_min clamp_max hardtanh where
    masked_fill amax amin max min
"""
SELECTING = frozenset(_SELECTING.split())
# What the operators of integers mean for booleans.
LOGICAL = {f"bitwise_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")} | {
    "mul": "logical_and",
    "add": "logical_or",
}
