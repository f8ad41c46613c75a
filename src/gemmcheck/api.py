"""The functions that `import gemmcheck` offers."""

from typing import Any, Unpack

import numpy as np

from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.exact.reference import reference_of, sums_of
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Array
from gemmcheck.judge.judging import Judge
from gemmcheck.judge.result import Result
from gemmcheck.operation.arithmetic import Arithmetic, arithmetic_of
from gemmcheck.operation.emulated import emulated_sums
from gemmcheck.operation.keywords import Operation, Tensor, Terms, operation_of


def reference(a: Tensor, b: Tensor, **terms: Unpack[Terms]) -> Array:
    """The operation's result in float64 (or complex128), before any rounding to an output type."""
    operation = operation_of(a, b, **terms)
    return operation.unflatten(operation.epilogue.apply(sums_of(operation.a, operation.b)))


class Checker:
    """One reference for many candidate outputs. `a` and `b` must not change while it is in use."""

    def __init__(
        self,
        a: Tensor,
        b: Tensor,
        hw: str | None = None,
        *,
        compute: str | None = None,
        reduction: str | None = None,
        **terms: Unpack[Terms],
    ) -> None:
        operation = operation_of(a, b, **terms)
        arithmetic = _arithmetic(operation, hw, compute, reduction)
        self._judge = Judge(operation, reference_of(operation.a, operation.b), arithmetic)

    def check(self, d: Tensor) -> Result:
        return self._judge.judge(as_array(d))


def check(
    a: Tensor,
    b: Tensor,
    d: Tensor,
    hw: str | None = None,
    *,
    compute: str | None = None,
    reduction: str | None = None,
    **terms: Unpack[Terms],
) -> Result:
    """Whether `d` is what the declared arithmetic on `hw` can make of a @ b and, if not, why."""
    return Checker(a, b, hw, compute=compute, reduction=reduction, **terms).check(d)


def assert_gemm(a: Tensor, b: Tensor, d: Tensor, hw: str | None = None, **keywords: Any) -> None:
    """As `check`, but raises AssertionError unless the verdict is `expected`."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check(a, b, d, hw, **keywords)
    if not result:
        raise AssertionError("\n".join([str(result), *(f"  {mismatch}" for mismatch in result.worst[:4])]))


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
    if operation.epilogue.factor is not None:
        raise InputError("only block scales enter a matrix unit; multiply the result by other scales")
    arithmetic = _arithmetic(operation, hw, compute, None)
    if hw and arithmetic.assumed:
        formats = f"{operation.a.format.name} × {operation.b.format.name}"
        raise InputError(
            f"no model of how {hw} accumulates {formats} is known; measure one with `gemmcheck probe`,"
            " or leave out hw for the loosest known unit"
        )
    sums = emulated_sums(operation, arithmetic, operation.epilogue.c, split_k)
    return (sums.view(np.complex64) if operation.is_complex else sums).reshape(operation.output_shape)


def _arithmetic(
    operation: Operation, hw: str | None, compute: str | None, reduction: str | None
) -> Arithmetic:
    return arithmetic_of(operation, None if hw is None else find_device(hw), compute, reduction)
