"""Faults that any family can have. None of them, here or in a family, consults gemmcheck."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.traced.case import Case, Fault, changed
from gemmcheck.formats.rounding import round_to

TILE = 32


def times(x: Tensor, where: object, factor: float) -> Tensor:
    """A copy in float32, with one part multiplied."""
    x = x.to(torch.float32, copy=True)
    x[where] *= factor
    return x


def k_faults(stage: str, **operands: Tensor) -> list[Fault]:
    """Steps of k that are lost or repeated, made by scaling the last axis of one operand of each product."""
    steps = {
        "last 32 steps missing": (slice(-TILE, None), 0),
        "last step missing": (slice(-1, None), 0),
        "32 inner steps missing": (slice(TILE, 2 * TILE), 0),
        "32 steps counted twice": (slice(TILE, 2 * TILE), 2),
    }
    return [
        changed(
            f"{name} in {stage}", "k_range", **{k: times(x, (..., part), by) for k, x in operands.items()}
        )
        for name, (part, by) in steps.items()
    ]


def output_faults(rng: random.Random, generator: torch.Generator) -> list[Fault]:
    """Sizes are shares of the root mean square of the row that they are in."""
    down, across = rng.random(), rng.random()

    def fault(name: str, kinds: str, place: str, change: Callable[[Tensor], Tensor | float]) -> Fault:
        def spoil(case: Case, d: Tensor) -> Tensor:
            rows = d.float().reshape(-1, d.shape[-1])
            row, column = int(down * len(rows)), int(across * rows.shape[1])
            tile = slice(row // 16 * 16, row // 16 * 16 + 16), slice(-16, None)
            region = torch.zeros_like(rows, dtype=torch.bool)
            region[{"element": (row, column), "row": row, "tile": tile, "all": ...}[place]] = True
            return torch.where(region, change(rows), rows).reshape(d.shape).to(d.dtype)

        return Fault(name, kinds, spoil)

    def rms(d: Tensor) -> Tensor:
        return d.square().mean(-1, keepdim=True).sqrt()

    def noisy(share: float) -> Callable[[Tensor], Tensor]:
        return lambda d: d + share * rms(d) * torch.randn(d.shape, generator=generator)

    return [
        fault("one NaN", "non_finite", "element", lambda d: torch.nan),
        fault("one element left zero", "unwritten", "element", lambda d: 0.0),
        fault("one element off by 100%", "region", "element", lambda d: d + rms(d)),
        fault("one element off by 10%", "region", "element", lambda d: d + 0.1 * rms(d)),
        fault("a tile left zero", "unwritten", "tile", lambda d: 0.0),
        fault("a tile left stale", "unwritten region", "tile", noisy(1)),
        fault("10% noise in a tile", "region", "tile", noisy(0.1)),
        fault("5% noise in a row", "region", "row", noisy(0.05)),
        fault("a row holds its neighbour", "permutation", "row", lambda d: d.roll(1, 0)),
        fault("a row 10% too small", "scale", "row", lambda d: 0.9 * d),
        fault("doubled", "scale", "all", lambda d: 2 * d),
        fault("3% too large", "scale", "all", lambda d: 1.03 * d),
        Fault("output truncated", "output_rounding", _truncated),
    ]


def _truncated(case: Case, d: Tensor) -> Tensor:
    if case.dtype == torch.float32:
        return d
    wide = case.function(torch.float32, **case.arguments).double().numpy()
    return torch.from_numpy(round_to(wide, case.output, "toward_zero")).to(d.dtype)
