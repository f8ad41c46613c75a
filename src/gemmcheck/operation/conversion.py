"""How float32 inputs reach a narrower multiplier."""

import numpy as np

from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.rounding import Mode, round_to
from gemmcheck.matrix_units.compute import ComputeMode
from gemmcheck.operation.operand import Operand

_SPLIT_TILE = 16  # steps along k that a split kernel multiplies three times before it moves on


def converted(
    a: Operand, b: Operand, mode: ComputeMode, rounding: Mode | None = None
) -> tuple[Operand, Operand]:
    """Operands whose plain product is what the mode multiplies. Split ones are three times as long."""
    if not (narrow := mode.multiplied_as):
        return a, b
    if mode.passes > 1:
        (a_high, a_low), (b_high, b_low) = _split(a, narrow), _split(b, narrow)
        return _interleaved(narrow, a_low, a_high, a_high), _interleaved(narrow, b_high, b_low, b_high)
    a, b = (
        side
        if mode.multiplied(side.format) == side.format
        else side.rounded(narrow, rounding or mode.roundings[0])
        for side in (a, b)
    )
    return a, b


def _split(operand: Operand, narrow: Format) -> tuple[Floats, Floats]:
    values = operand.dense()
    high = round_to(values, narrow)
    with np.errstate(invalid="ignore"):
        return high, round_to(values - high, narrow)


def _interleaved(format: Format, *pieces: Array) -> Operand:
    batch, rows, k = pieces[0].shape
    tiles = -(-k // _SPLIT_TILE)
    padded = [np.pad(piece, [(0, 0), (0, 0), (0, tiles * _SPLIT_TILE - k)]) for piece in pieces]
    stacked = np.stack([piece.reshape(batch, rows, tiles, _SPLIT_TILE) for piece in padded], axis=3)
    return Operand(stacked.reshape(batch, rows, 3 * tiles * _SPLIT_TILE).astype(format.dtype))
