"""The activations of a backward pass: the sum times an activation's slope at E, which is a second input."""

import math
from collections.abc import Callable

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.function import Function
from gemmcheck.resident.places import array_of

_ROUNDINGS = 16  # two polynomials and a tanh; and hipBLASLt's constants, which have only six digits
_FLAT = 6.0  # beyond it, GELU's slope is 0 or 1 in any kernel


def _gelu_slope(e: Floats) -> Floats:
    e = e.clip(-30, 30)
    inner = math.sqrt(2 / math.pi)
    tanh = np.tanh(inner * (e + 0.044715 * e**3))
    return array_of((1 + tanh + e * (1 - tanh * tanh) * inner * (1 + 3 * 0.044715 * e * e)) / 2)


def _gelu_size(_: Floats, x: Floats, e: Floats) -> Floats:
    """1 − tanh² errs by a roundoff of 1, and a cubic multiplies it."""
    return array_of(x * (1 + np.minimum(np.abs(e), _FLAT) ** 2))


def _times_slope(name: str, slope: Callable[[Floats], Floats], **facts: object) -> Function:
    return Function(
        name,
        lambda x, e: x * slope(e),
        lambda _, x, e: x.radius * np.abs(slope(e.centre)),
        arguments=(0,),
        **facts,  # type: ignore[arg-type]
    )


GRADIENTS = {
    "dgelu": _times_slope(
        "dgelu",
        _gelu_slope,
        roundings=_ROUNDINGS,
        size=_gelu_size,
        instructions=dict.fromkeys(("tanh", "exp", "reciprocal"), _gelu_size),
    ),
    "drelu": _times_slope(
        "drelu",
        lambda e: (e > 0).astype(np.float64),
        without_nans=(lambda x, e: np.where(e > 0, x, 0.0),),
    ),
}
