"""What a unit that flushes subnormal inputs really multiplies."""

from dataclasses import replace

import numpy as np

from gemmcheck.exact.reference import sums_of
from gemmcheck.formats.catalog import Floats
from gemmcheck.problems.arithmetic import Arithmetic
from gemmcheck.problems.operand import Operand
from gemmcheck.problems.operation import Operation


def flushed_sums(operation: Operation, arithmetic: Arithmetic) -> Floats | None:
    """The exact sums once subnormal inputs are zero; None unless the unit flushes and there are some."""
    if not any(unit.flushes for unit in arithmetic.units):
        return None
    a, b = _without_subnormals(operation.a), _without_subnormals(operation.b)
    return None if a is operation.a and b is operation.b else sums_of(a, b)


def _without_subnormals(operand: Operand) -> Operand:
    if operand.format.kind != "float":
        return operand
    # Bit patterns order as their magnitudes do, and are far quicker to compare than narrow floats.
    codes = operand.values.view(f"u{operand.values.itemsize}")
    magnitudes = codes & (2 ** (operand.format.bits - 1) - 1)
    subnormal = (magnitudes > 0) & (magnitudes < 2**operand.format.fraction_bits)
    if not subnormal.any():
        return operand
    return replace(operand, values=np.where(subnormal, 0, codes).view(operand.values.dtype))
