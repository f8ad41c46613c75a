"""How float32 inputs reach a narrower multiplier."""

from dataclasses import replace

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.formats.rounding import Mode, round_to
from gemmcheck.operation.arithmetic import multiplied_format
from gemmcheck.operation.operand import Operand

# The conversions that each declaration allows. Units truncate tf32, and software may round it first.
MODES: dict[str, tuple[Mode, ...]] = {
    "tf32": ("toward_zero", "away", "nearest"),
    "tf32x1": ("nearest",),
    "tf32x3": ("nearest",),
}
_SPLIT_TILE = 16  # steps along k that a split kernel multiplies three times before it moves on


def converted(
    a: Operand, b: Operand, compute: str | None, mode: Mode | None = None
) -> tuple[Operand, Operand]:
    """Operands whose plain product is what `compute` multiplies. For tf32x3 they are three times as long."""
    if compute == "tf32x3":
        (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
        return _interleaved(a_low, a_high, a_high), _interleaved(b_high, b_low, b_high)
    mode = mode or MODES.get(compute or "", ("nearest",))[0]
    return _narrowed(a, multiplied_format(a.format, compute), mode), _narrowed(
        b, multiplied_format(b.format, compute), mode
    )


def _narrowed(operand: Operand, format: Format, mode: Mode) -> Operand:
    if format == operand.format:
        return operand
    return replace(operand, values=round_to(operand.values, format, mode).astype(format.dtype))


def _split(operand: Operand) -> tuple[Floats, Floats]:
    values = operand.dense()
    high = round_to(values, FORMATS["bf16"])
    with np.errstate(invalid="ignore"):
        return high, round_to(values - high, FORMATS["bf16"])


def _interleaved(*pieces: Array) -> Operand:
    batch, rows, k = pieces[0].shape
    tiles = -(-k // _SPLIT_TILE)
    padded = [np.pad(piece, [(0, 0), (0, 0), (0, tiles * _SPLIT_TILE - k)]) for piece in pieces]
    stacked = np.stack([piece.reshape(batch, rows, tiles, _SPLIT_TILE) for piece in padded], axis=3)
    return Operand(stacked.reshape(batch, rows, 3 * tiles * _SPLIT_TILE).astype(FORMATS["bf16"].dtype))
