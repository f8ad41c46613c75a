"""A formula for one element serves both a compiled loop and whole arrays on a device.

It may branch only with `pick`, and may call `math`, `min`, `max`, `abs`, ufuncs and other such formulas.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from gemmcheck.jit import compiled


@compiled
def pick(condition: Any, x: float, y: float) -> float:
    return x if condition else y


@compiled
def bits_of(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


@compiled
def of_bits(bits: np.int64) -> float:
    return float(np.int64(bits).view(np.float64))


_FOR_ARRAYS = {
    "pick": np.where,
    "bits_of": lambda values: values.view(np.int64),
    "of_bits": lambda bits: bits.view(np.float64),
    "math": np,
    "min": np.minimum,
    "max": np.maximum,
}


@cache
def on_arrays(formula: Any) -> Callable[..., Any]:
    """The compiled formula as a function of arrays, which broadcast."""
    source = getattr(formula, "py_func", formula)
    known = source.__globals__
    called = (name for name in source.__code__.co_names if name not in _FOR_ARRAYS)
    others = {name: on_arrays(known[name]) for name in called if _is_formula(known.get(name))}
    return FunctionType(source.__code__, known | others | _FOR_ARRAYS)


def _is_formula(x: object) -> bool:
    return isinstance(getattr(x, "py_func", x), FunctionType)
