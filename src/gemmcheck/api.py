"""The functions that `import gemmcheck` offers."""

from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.exact.reference import sums_of
from gemmcheck.formats.arrays import as_array, copy_of
from gemmcheck.formats.catalog import Array
from gemmcheck.judge.result import Result
from gemmcheck.judge.stated import judge_of
from gemmcheck.operation.arithmetic import arithmetic_of, require_declared
from gemmcheck.operation.conversion import with_cast_inputs
from gemmcheck.operation.emulated import emulated_sums
from gemmcheck.operation.functions import GATED
from gemmcheck.operation.gated import gated, gated_shape, ungated
from gemmcheck.operation.graph import evaluate
from gemmcheck.operation.keywords import operation_of, statement_of
from gemmcheck.operation.moves import constant
from gemmcheck.operation.terms import Declared, Keywords, Tensor, sorted_keywords, terms_with


def reference(a: Tensor, b: Tensor, **keywords: Unpack[Keywords]) -> Array:
    """The operation's result in float64 (or complex128), before any rounding to an output type."""
    terms, declared = sorted_keywords(keywords)
    statement = statement_of(a, b, **terms)
    is_gated = statement.activation in GATED
    operation = (ungated(statement) if is_gated else statement).operation()
    operation = with_cast_inputs(operation, arithmetic_of(operation, None, **declared).mode)
    values = operation.epilogue().apply(sums_of(operation.a, operation.b))
    if is_gated:
        return evaluate(gated(statement, constant(values)), {}).reshape(gated_shape(statement))
    return operation.unflatten(values)


class Checker:
    """One reference for many candidate outputs. It keeps its own copy of every tensor."""

    def __init__(self, a: Tensor, b: Tensor, hw: str | None = None, **keywords: Unpack[Keywords]) -> None:
        scales = {
            name: copy_of(x) for name, x in keywords.items() if name in terms_with("scale") and x is not None
        }
        judge = judge_of(copy_of(a), copy_of(b), _device(hw), {**keywords, **scales})
        self._check: Callable[[Any], Result] = lambda d: judge.judge(as_array(d))

    @classmethod
    def from_reference(
        cls, reference: Callable[[], Any], hw: str | None = None, **arithmetic: Unpack[Declared]
    ) -> Self:
        """A checker for outputs that should match a PyTorch function of no arguments, which is run now."""
        from gemmcheck.judge.traced import TracedJudge  # which needs PyTorch

        require_declared(**arithmetic)
        checker = cls.__new__(cls)
        checker._check = TracedJudge(reference, _device(hw), **arithmetic).judge
        return checker

    def check(self, d: Tensor) -> Result:
        return self._check(d)


def check(a: Tensor, b: Tensor, d: Tensor, hw: str | None = None, **keywords: Unpack[Keywords]) -> Result:
    """Whether `d` is what the declared arithmetic on `hw` can make of a @ b and, if not, why."""
    d = as_array(d)
    return judge_of(a, b, _device(hw), keywords, d).judge(d)


def assert_gemm(a: Tensor, b: Tensor, d: Tensor, hw: str | None = None, **keywords: Unpack[Keywords]) -> None:
    """As `check`, but raises AssertionError unless the verdict is `expected`."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    _require(check(a, b, d, hw, **keywords))


def matches(
    d: Any, reference: Callable[[], Any], hw: str | None = None, **arithmetic: Unpack[Declared]
) -> Result:
    """Whether `d` is what a kernel on `hw` can make of the PyTorch function `reference` and, if not, why."""
    return Checker.from_reference(reference, hw, **arithmetic).check(d)


def assert_matches(
    d: Any, reference: Callable[[], Any], hw: str | None = None, **arithmetic: Unpack[Declared]
) -> None:
    """As `matches`, but raises AssertionError unless the verdict is `expected`."""
    __tracebackhide__ = True
    _require(matches(d, reference, hw, **arithmetic))


def _require(result: Result) -> None:
    __tracebackhide__ = True
    if not result:
        raise AssertionError(result.explanation())


def emulate(
    a: Tensor,
    b: Tensor,
    hw: str | None = None,
    c: Tensor = None,
    compute: str | None = None,
    *,
    a_scale: Tensor = None,
    b_scale: Tensor = None,
    split_k: int = 1,
) -> Array:
    """c + a @ b in float32, bit for bit as the device's matrix unit adds it. `c` starts the accumulator."""
    operation = operation_of(a, b, a_scale=a_scale, b_scale=b_scale, c=c, beta=None if c is None else 1)
    epilogue = operation.epilogue()
    if epilogue.scaling:
        raise InputError("only block scales enter a matrix unit; multiply the result by other scales")
    arithmetic = arithmetic_of(operation, _device(hw), compute)
    if hw and arithmetic.assumed:
        formats = f"{operation.a.format.name} × {operation.b.format.name}"
        raise InputError(
            f"no model of how {hw} accumulates {formats} is known; measure one with `gemmcheck probe`,"
            " or leave out hw for the loosest known unit"
        )
    start = None if c is None else epilogue.constants["c"].values
    sums = emulated_sums(operation, arithmetic, start, split_k)
    return (sums.view(np.complex64) if operation.is_complex else sums).reshape(operation.output_shape)


def _device(hw: str | None) -> Device | None:
    return None if hw is None else find_device(hw)
