"""Exact rescalings that bring float64 operands, of any range, to magnitudes below 1."""

import numpy as np

from gemmcheck.formats.catalog import Array, Floats


def balanced(a: Floats, b: Floats) -> tuple[Floats, Floats, Array, Array]:
    """Operands [batch, rows, k] below 1, and the exponents by row that restore their product."""
    shift = (_top_exponent(a, axis=1) - _top_exponent(b, axis=1)) // 2
    a, b = np.ldexp(a, -shift), np.ldexp(b, shift)  # each product stays as it was
    a_exponents, b_exponents = _top_exponent(a, axis=2), _top_exponent(b, axis=2)
    return np.ldexp(a, -a_exponents), np.ldexp(b, -b_exponents), a_exponents[..., 0], b_exponents[..., 0]


def leading_bits(values: Floats, bits: int) -> Floats:
    return np.asarray(np.rint(values * 2.0**bits) * 2.0**-bits)


def _top_exponent(values: Floats, axis: int) -> Array:
    largest = np.max(np.abs(values), axis=axis, keepdims=True, where=np.isfinite(values), initial=0.0)
    return np.asarray(np.frexp(largest)[1])
