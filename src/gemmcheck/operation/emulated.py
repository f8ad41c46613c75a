"""A product as a device's matrix unit computes it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array, Floats, format_of
from gemmcheck.formats.decoding import decode
from gemmcheck.formats.rounding import encode
from gemmcheck.matrix_units.emulation import accumulate
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.operation.arithmetic import FMA_CHAIN, Arithmetic, multiplied_format
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.keywords import Operation
from gemmcheck.operation.operand import Operand

AFFORDABLE = 2**34  # multiply-adds: a minute or two on one core


def emulated_sums(
    operation: Operation, arithmetic: Arithmetic, c: Array | None = None, splits: int = 1
) -> Array:
    """float32 [batch, m, n], before the epilogue. `c`, of that shape, starts the accumulator."""
    if arithmetic.accumulator.name != "f32":
        raise InputError(f"only units that accumulate in f32 are emulated, not {arithmetic.accumulator.name}")
    if arithmetic.reduction:
        raise InputError(f"a reduction in {arithmetic.reduction.name} is not emulated")
    unit = arithmetic.units[0] if arithmetic.units else FMA_CHAIN
    a, b = converted(operation.a, operation.b, arithmetic.compute)
    sums = np.empty(operation.shape, np.float32)
    for batch in range(len(sums)):
        start = None if c is None else c[batch]
        sums[batch] = on_unit(accumulate, a, b, unit, arithmetic.compute, batch, c=start, splits=splits)
    return sums


def emulated_output(operation: Operation, arithmetic: Arithmetic, output: np.dtype[Any]) -> Array:
    if (work := math.prod(operation.shape) * operation.k) > AFFORDABLE:
        raise InputError(f"{work:,} multiply-adds are too many to emulate; the limit is {AFFORDABLE:,}")
    return finished(operation, emulated_sums(operation, arithmetic), output)


def finished(operation: Operation, sums: Array, output: np.dtype[Any]) -> Array:
    """D as the user sees it. The epilogue's result passes through the accumulator's type."""
    values = operation.epilogue.apply(sums.astype(np.float64))
    with np.errstate(over="ignore"):
        return encode(values.astype(sums.dtype), format_of(output)).reshape(operation.output_shape)


def on_unit(
    product: Callable[..., Array],
    a: Operand,
    b: Operand,
    unit: UnitModel,
    compute: str | None,
    batch: int = 0,
    **keywords: Any,
) -> Array:
    """Call one of the emulator's products on one batch of converted operands."""
    a, b = (
        side.part(slice(batch, batch + 1), slice(None), slice(0, side.values.shape[2])) for side in (a, b)
    )
    if scalings := {scaling for side in (a, b) if (scaling := side.scaling)}:
        names, blocks = zip(*scalings, strict=True)
        block = math.gcd(*blocks)
        keywords |= {
            "a_scale": _scales_every(a, block),
            "b_scale": _scales_every(b, block),
            "scale_format": FORMATS[names[0] if len(set(names)) == 1 else "f32"],
            "block": block,
        }
    formats = (
        multiplied_format(FORMATS["f32"] if s.format.kind == "integer" else s.format, compute) for s in (a, b)
    )
    return product(decode(a.values)[0], decode(b.values)[0], unit, *formats, **keywords)


def _scales_every(operand: Operand, block: int) -> Floats | None:
    if operand.scales is None:
        return None
    count = -(-operand.values.shape[2] // block)
    scales: Floats = operand.scale_values()[0].repeat(operand.block // block, axis=1)
    return scales[:, :count]
