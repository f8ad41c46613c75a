"""Carrying an interval of sums through the epilogue, and adding that stage's own roundings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.operation.epilogue import Epilogue, partners

_LINEAR_ROUNDINGS = 6  # alpha, its vector, two scales, and two additions
_ACTIVATION_ROUNDINGS = 8  # an exponential or tanh, a division, and the polynomial before them
_SCALE_ROUNDINGS = 2  # the scale, or its reciprocal, and the product


@dataclass(frozen=True)
class Carrier:
    """How a kernel is taken to work out its epilogue."""

    accumulator: Format
    lost_digits: Mapping[str, float]
    whole: bool  # whether every factor and addend is a whole number
    integer_output: bool = False
    dropped_nan: float | None = None  # the infinity that max and min take a NaN for; None if NaNs spread

    @property
    def register(self) -> Format:
        return FORMATS["f32"] if self.accumulator.kind == "integer" else self.accumulator

    def carry(self, epilogue: Epilogue, sums: Floats, error: Floats) -> tuple[Floats, Floats]:
        """The centre and radius of the unrounded output, if the sums are off by at most `error`."""
        if self.dropped_nan is not None and epilogue.factor is not None and epilogue.twist is None:
            sums, error = (np.where(epilogue.factor == 0, 0.0, part) for part in (sums, error))
        x = epilogue.linear(sums)
        radius = _scaled_size(epilogue, error) + self._linear_rounding(epilogue, sums)
        if epilogue.c is not None and "c" in self.lost_digits:
            radius = radius + self.lost_digits["c"] * np.abs(epilogue.c)
        centre, radius = self._activated(epilogue, x, radius) if epilogue.activation else (x, radius)
        if epilogue.d_scale is not None:
            centre = centre * epilogue.d_scale
            rounding = _SCALE_ROUNDINGS * self.register.unit_roundoff * np.abs(centre)
            radius = radius * np.abs(epilogue.d_scale) + np.where(
                power_of_two(epilogue.d_scale), 0.0, rounding
            )
        if "d" in self.lost_digits:
            radius = radius + self.lost_digits["d"] * np.abs(centre)
        return centre, radius

    def _activated(self, epilogue: Epilogue, x: Floats, radius: Floats) -> tuple[Floats, Floats]:
        smooth = epilogue.activation in ("gelu", "swish")
        radius = np.where(np.isfinite(x), radius, 0.0)
        if self.dropped_nan is not None:  # the smooth ones are −∞ · 0 as written, but tend to 0
            x = np.where(x == -np.inf, 0.0, x) if smooth else np.where(np.isnan(x), self.dropped_nan, x)
        centre = epilogue.activate(x)
        radius = np.maximum(*(np.abs(epilogue.activate(x + side * radius) - centre) for side in (-1, 1)))
        if smooth:
            radius += _ACTIVATION_ROUNDINGS * self.register.unit_roundoff * np.abs(x)
        return centre, radius

    def _linear_rounding(self, epilogue: Epilogue, sums: Floats) -> Floats | float:
        converts = self.accumulator != self.register
        addends = [np.abs(term) for term in (epilogue.c, epilogue.bias) if term is not None]
        only_scales = not (addends or converts) and epilogue.twist is None
        if (only_scales and epilogue.factor is None) or (converts and self.whole and self.integer_output):
            return 0.0
        register = self.register
        size = sum(addends, _scaled_size(epilogue, np.abs(sums)))
        rounds = size != 0
        if self.whole:
            rounds &= (sums != np.rint(sums)) | (size * register.unit_roundoff >= 1)
        if only_scales:
            rounds &= ~power_of_two(epilogue.factor) | (size < 2.0**register.min_exponent)
        roundings = _LINEAR_ROUNDINGS if addends or epilogue.factor is not None else 1
        return np.where(rounds, roundings * (register.unit_roundoff * size + register.smallest), 0.0)


def all_whole(epilogue: Epilogue) -> bool:
    """One whole product proves nothing: 0.1 · 10 is not 1 in float32."""
    terms = (epilogue.factor, epilogue.twist, epilogue.c, epilogue.bias)
    stored = (_stored(term) for term in terms if term is not None)
    return all(np.array_equal(term, np.rint(term), equal_nan=True) for term in stored)


def power_of_two(factor: Floats | None) -> Array:
    """Where multiplying by the factor rounds nothing. That includes zero."""
    return np.asarray(True if factor is None else np.abs(np.frexp(_stored(factor))[0]) <= 0.5)


def _stored(term: Floats) -> Floats:
    """Without the repeats of a broadcast."""
    return np.asarray(term[tuple(slice(None) if stride else slice(1) for stride in term.strides)])


def _scaled_size(epilogue: Epilogue, size: Floats) -> Floats:
    scaled = size if epilogue.factor is None else size * np.abs(epilogue.factor)
    return scaled if epilogue.twist is None else scaled + partners(size) * np.abs(epilogue.twist)
