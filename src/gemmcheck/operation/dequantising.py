"""The ways in which kernels turn a quantised operand into its partner's 16-bit type."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from gemmcheck.formats.catalog import Format
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.places import at_once, place_of
from gemmcheck.tiling import spans


def dequantised(operand: Operand, codes: Operand | None, format: Format) -> Iterator[tuple[str, Operand]]:
    """Each with a clause that tells it from the first. `codes` are its integers, if it has zero points.

    Most kernels round (q − z) · s once. Machete and CUTLASS's mixed-input kernels get z · s ready rounded.
    Fractional zero points, such as HQQ's, may be taken off in 16 bits.
    """

    def once(own: Operand) -> Operand:
        return times_scales(own).cast(format)

    def less_offsets(rounds_both: bool, own: Operand, whole: Operand) -> Operand:
        offsets = once(replace(own, values=whole.values.astype(np.float32) - own.values)).values
        first = (once if rounds_both else times_scales)(replace(own, values=whole.values)).values
        with np.errstate(all="ignore"):
            return Operand(first.astype(np.float32) - offsets.astype(np.float32)).cast(format)

    yield "", _by_rows(once, format, operand)
    if codes is None:
        return
    if operand.format.kind == "float":
        yield ", with q − z rounded first", _by_rows(lambda own: once(own.cast(format)), format, operand)
    for rounded, both in (("z · s", False), ("both", True)):
        difference = _by_rows(partial(less_offsets, both), format, operand, codes)
        yield f" as q · s − z · s, with {rounded} rounded first", difference


def _by_rows(make: Callable[..., Operand], format: Format, *operands: Operand) -> Operand:
    """What `make` gives for the operands. A device, which may be nearly full, takes a few rows at a time."""
    if (like := place_of(operands[0].values)) is None:
        return make(*operands)
    (batch, rows, k), made = like.shape, np.empty(like.shape, format.dtype, like=like)
    for batches, part in product(spans(batch, 1), spans(rows, max(1, at_once(1) // max(1, k)))):
        made[batches, part] = make(*(x.part(batches, part, slice(0, k)) for x in operands)).values
    return Operand(made)


def times_scales(operand: Operand) -> Operand:
    """In f32, as a kernel multiplies them; or in a narrower type that gives the same."""
    scales, values = operand.spread_scales(), operand.values
    assert scales is not None
    # Only zero points that stand for a float offset need float64, and less would lose the offset's ties.
    wide = np.float64 if operand.stored_as and values.dtype == np.float64 else np.float32
    with np.errstate(all="ignore"):
        return Operand((values.astype(wide) * scales.astype(wide)).astype(np.float32, copy=False))
