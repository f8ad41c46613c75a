"""The complementary error function, which NumPy lacks."""

import math

import numpy as np

from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import compiled


def erfc(x: Floats) -> Floats:
    values = np.array(x, np.float64, order="C")
    _in_place(values.reshape(-1))
    return values


@compiled
def _in_place(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = math.erfc(values[i])
