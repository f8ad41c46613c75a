"""The complementary error function, which NumPy lacks."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import compiled
from gemmcheck.resident.places import array_of, is_on_device


def erfc(x: Floats) -> Floats:
    if is_on_device(x):
        return array_of(x.erfc())  # type: ignore[attr-defined]
    values = np.array(x, np.float64, order="C")
    _in_place(values.reshape(-1))
    return values


@compiled
def _in_place(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = math.erfc(values[i])
