"""What TensileLite's own validation would say of an output. It is shown, and never decides a verdict.

An element passes if a == b or |a − b| < tolerance · (|a| + |b| + 1), with the reference rounded to D's type.
The figures are those of Reference.hpp (16d2463) and ReferenceValidator.cpp (0096bbe) in ROCm/rocm-libraries.
"""

import math
from dataclasses import dataclass

import numpy as np

from gemmcheck.exact.blocks import Scratch
from gemmcheck.formats.catalog import Array, Floats, Format, format_of
from gemmcheck.formats.decoding import decode
from gemmcheck.jit import compiled
from gemmcheck.limits.limits import Limits, chunks

_EXPONENT = np.int64(0x7FF << 52)
_Grid = tuple[float, float, float, float, bool]


@dataclass(frozen=True)
class TensileLiteRule:
    passed: bool  # at every element; the client itself samples 128 by default
    tolerance: float
    vacuous: bool  # whether any finite output would pass


def tensilelite_rule(limits: Limits, d: Array) -> TensileLiteRule | None:
    """`d` is as the user gave it. None for an output type that TensileLite has no rule for."""
    format = format_of(d.dtype)
    if (tolerance := format.tolerance) is None:
        return None
    if format.name == "f32" and (per_root_k := limits.arithmetic.mode.tensilelite_per_root_k):
        tolerance = per_root_k * math.sqrt(limits.operation.k)
    d, centre = limits.operation.flatten(d), limits.everywhere.centre
    grid, scratch = _grid(format.component), Scratch()
    passed = not any(
        _failures(
            decode(d[index], scratch.shaped(d[index].shape)).reshape(-1),
            centre[index].reshape(-1),
            grid,
            tolerance,
        )
        for index in chunks(limits.operation.shape)
    )
    return TensileLiteRule(passed, tolerance, vacuous=tolerance >= 1)


def _grid(format: Format) -> _Grid:
    """Adding 1.5 · 2^52 ulps and taking them away again rounds to nearest, in a loop that vectorises."""
    shift = 0.0 if format.name == "f64" else 1.5 * 2.0**52
    relative = 0.0 if format.kind == "integer" else 2.0**-format.fraction_bits
    return shift * relative, shift * format.smallest, format.lowest, format.largest, format.saturates


@compiled
def _failures(values: Floats, references: Floats, grid: _Grid, tolerance: float) -> int:
    relative_shift, least_shift, lowest, largest, saturates = grid
    below, above = (lowest, largest) if saturates else (-math.inf, math.inf)
    failures = 0
    for i in range(len(values)):
        value, exact = values[i], references[i]
        binade = np.int64(np.float64(exact).view(np.int64) & _EXPONENT).view(np.float64)
        shift = max(min(binade, largest) * relative_shift, least_shift)
        rounded = exact + shift - shift
        rounded = above if rounded > largest else below if rounded < lowest else rounded
        close = abs(value - rounded) < tolerance * (abs(value) + abs(rounded) + 1)
        failures += not (close | (value == rounded))
    return failures
