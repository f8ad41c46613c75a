"""Products with their faults written out in plain NumPy."""

import ml_dtypes
import numpy as np

import gemmcheck

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
E4M3, E4M3_FNUZ, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2
E2M1, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def inputs(m=48, n=64, k=256, dtype=BF16, batch=()):
    return normal(*batch, m, k, seed=1).astype(dtype), normal(*batch, k, n, seed=2).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def product(a, b):
    return wide(a) @ wide(b)


def rounded(x, dtype):
    return wide(np.asarray(x).astype(dtype))


def cut(x, bits):
    """float32 values without the last bits of their mantissas."""
    return (np.ascontiguousarray(x, F32).view(np.uint32) >> bits << bits).view(F32)


def block_scales(*shape, seed=0, spread=3):
    return (2.0 ** np.random.default_rng(seed).integers(-spread, spread + 1, shape)).astype(E8M0)


def scaled_product(a, b, a_scale, b_scale):
    block = a.shape[-1] // a_scale.shape[-1]
    return (wide(a) * wide(a_scale).repeat(block, -1)) @ (wide(b) * wide(b_scale).repeat(block, -2))


def assert_named(result, kind, *words, verdict="likely_bug"):
    assert (result.verdict, [cause.kind for cause in result.causes]) == (verdict, [kind]), str(result)
    for word in words:
        assert word in str(result.causes[0]), str(result)


def named(a, b, d, kind, *words, verdict="likely_bug", **keywords):
    assert_named(gemmcheck.check(a, b, d, **keywords), kind, *words, verdict=verdict)
