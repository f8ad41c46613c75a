"""Operands for tests, and their product in exact fractions."""

from fractions import Fraction

import numpy as np

from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode
from gemmcheck.operation.operand import Operand


def operand(values, name, scales=None, scale_name="e8m0", block=32):
    values = encode(np.asarray(values, np.float64), FORMATS[name])
    values = values.reshape((1,) * (3 - values.ndim) + values.shape)
    if scales is None:
        return Operand(values)
    return Operand(values, encode(np.asarray(scales, np.float64), FORMATS[scale_name])[None], block)


def on_grid(rng, rows, k, largest, name="f32"):
    """Whole numbers up to `largest`, times a different power of two in each row."""
    return operand(
        rng.integers(-largest, largest + 1, (rows, k)) * 2.0 ** rng.integers(-3, 3, (rows, 1)), name
    )


def fp4(rng, rows, k, scale_name="e8m0", block=32):
    shape = rows, -(-k // block)
    scales = 2.0 ** rng.integers(-3, 1, shape) if scale_name == "e8m0" else rng.integers(8, 16, shape) / 8
    return operand(rng.uniform(-6, 6, (rows, k)), "e2m1", scales, scale_name, block)


def fractions(values):
    return np.vectorize(Fraction, [object])(values)


def running_sums(a, b):
    """[batch, m, n, k]"""
    return np.cumsum(fractions(a.dense())[:, :, None] * fractions(b.dense())[:, None], axis=3)


def exact_product(a, b):
    return fractions(a.dense()) @ fractions(b.dense()).swapaxes(1, 2)


def everywhere(outer, like):
    return np.broadcast_to(outer[:, :, :], like.shape)
