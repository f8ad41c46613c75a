"""Carrying an interval of sums through the epilogue, and adding that stage's own roundings."""

from collections.abc import Mapping

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.problems.epilogue import Epilogue, partners

_LINEAR_ROUNDINGS = 6  # alpha, its vector, two scales, and two additions
_ACTIVATION_ROUNDINGS = 8  # an exponential or tanh, a division, and the polynomial before them
_SCALE_ROUNDINGS = 2  # the scale, or its reciprocal, and the product


def carried(
    epilogue: Epilogue, sums: Floats, error: Floats, accumulator: Format, lost_digits: Mapping[str, float]
) -> tuple[Floats, Floats]:
    """The centre and radius of the output before it is rounded, if the sums are off by at most `error`."""
    register = FORMATS["f32"] if accumulator.kind == "integer" else accumulator
    x = epilogue.linear(sums)
    radius = _scaled_size(epilogue, error) + _linear_rounding(epilogue, sums, accumulator, register)
    if epilogue.c is not None and "c" in lost_digits:
        radius = radius + lost_digits["c"] * np.abs(epilogue.c)
    centre = epilogue.activate(x)
    if epilogue.activation:
        radius = np.maximum(*(np.abs(epilogue.activate(x + side * radius) - centre) for side in (-1, 1)))
        if epilogue.activation in ("gelu", "swish"):
            radius = radius + _ACTIVATION_ROUNDINGS * register.unit_roundoff * np.abs(x)
    if epilogue.d_scale is not None:
        centre = centre * epilogue.d_scale
        rounding = _SCALE_ROUNDINGS * register.unit_roundoff * np.abs(centre)
        radius = radius * np.abs(epilogue.d_scale) + np.where(power_of_two(epilogue.d_scale), 0.0, rounding)
    if "d" in lost_digits:
        radius = radius + lost_digits["d"] * np.abs(centre)
    return centre, radius


def power_of_two(factor: Floats | None) -> Array:
    """Where multiplying by the factor rounds nothing. That includes zero."""
    return np.asarray(True if factor is None else np.abs(np.frexp(factor)[0]) <= 0.5)


def _linear_rounding(
    epilogue: Epilogue, sums: Floats, accumulator: Format, register: Format
) -> Floats | float:
    terms = [
        term for term in (epilogue.factor, epilogue.twist, epilogue.c, epilogue.bias) if term is not None
    ]
    if not terms:
        return 0.0
    addends = [np.abs(term) for term in (epilogue.c, epilogue.bias) if term is not None]
    size = sum(addends, _scaled_size(epilogue, np.abs(sums)))
    whole = np.logical_and.reduce([term == np.rint(term) for term in (sums, *terms)])
    unrounded = (whole & (size * register.unit_roundoff < 1)) | (size == 0)
    if not addends and epilogue.twist is None and accumulator == register:
        unrounded |= power_of_two(epilogue.factor) & (size >= 2.0**register.min_exponent)
    return np.where(unrounded, 0.0, _LINEAR_ROUNDINGS * (register.unit_roundoff * size + register.smallest))


def _scaled_size(epilogue: Epilogue, size: Floats) -> Floats:
    scaled = size if epilogue.factor is None else size * np.abs(epilogue.factor)
    return scaled if epilogue.twist is None else scaled + partners(size) * np.abs(epilogue.twist)
