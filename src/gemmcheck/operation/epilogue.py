"""What happens to a sum on its way to D."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import Floats

Index = tuple[Any, ...]  # into [batch, m, n]: slices, or arrays that list elements


@dataclass(frozen=True)
class Epilogue:
    """d = d_scale · activation(factor · sum + c + bias). Arrays broadcast to [batch, m, n]; None is absent.

    A complex output has its parts side by side, so `twist`, the imaginary part of the factor, mixes
    neighbouring columns.
    """

    factor: Floats | None = None  # alpha, and the scales that don't vary along k
    twist: Floats | None = None
    c: Floats | None = None  # times beta
    bias: Floats | None = None
    activation: str | None = None
    activation_args: tuple[float, ...] = ()
    d_scale: Floats | None = None

    def at(self, index: Index) -> "Epilogue":
        parts: dict[str, Any] = {k: v[index] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **parts)

    def scaled(self, sums: Floats) -> Floats:
        scaled = sums if self.factor is None else sums * self.factor
        if self.twist is not None:
            scaled = scaled + self.twist * partners(sums) * np.resize([-1.0, 1.0], sums.shape[-1])
        return scaled

    def linear(self, sums: Floats) -> Floats:
        """The activation's argument."""
        return sum((term for term in (self.c, self.bias) if term is not None), self.scaled(sums))

    def activate(self, x: Floats) -> Floats:
        match self.activation:
            case "relu":
                return np.maximum(x, 0.0)
            case "clamp":
                return np.clip(x, self.activation_args[0], self.activation_args[1])
            case "gelu":  # hipBLASLt's tanh form, since (1 + tanh y) / 2 = logistic(2y)
                return x * _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
            case "swish":
                (steepness,) = self.activation_args or (1.0,)
                return x * _logistic(steepness * x)
        return x

    def apply(self, sums: Floats) -> Floats:
        """The output before it is rounded."""
        with np.errstate(all="ignore"):
            activated = self.activate(self.linear(sums))
            return activated if self.d_scale is None else activated * self.d_scale


def _logistic(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))


def partners(parts: Floats) -> Floats:
    """Each real part swapped with its imaginary part."""
    return parts[..., np.arange(parts.shape[-1]) ^ 1]
