"""A device's float64 product, which is used only once it has passed Freivalds' check.

For a random v, (x · y) · v must equal x · (y · v). Each of v's n elements is at most 1 over its column's
norm, so with k steps the two differ by less than 2^−51 · (k + n) · n · ‖row‖₂. The right side uses no matrix
product.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gemmcheck.resident.storage import Tensor, uploaded


class UncertifiedError(ArithmeticError):
    """The device's product is wrong, or has an infinity or NaN that hides whether it is."""


def certified_product(x: Tensor, y: Tensor) -> Tensor:
    """Of float64 [..., m, k] and [..., k, n]. Neither autocast nor TF32 applies to that type."""
    product, (k, n) = torch.matmul(x, y), y.shape[-2:]
    norms = torch.linalg.vector_norm(y, dim=-2, keepdim=True)
    weights = uploaded(_random(n), x.device) / torch.where(norms > 0, norms, 2.0**-500)
    expected = (x * (y * weights).sum(-1)[..., None, :]).sum(-1, keepdim=True)
    error = (torch.matmul(product, weights.mT) - expected).abs()
    bound = torch.linalg.vector_norm(x, dim=-1, keepdim=True) * (2.0**-51 * (k + n) * n)
    if not ((error <= bound) & bound.isfinite()).all():
        raise UncertifiedError
    return product


@lru_cache(16)
def _random(count: int) -> Any:
    """From ½ to 1, with either sign."""
    signed = np.random.default_rng(0).random(count) - 0.5
    return signed + np.copysign(0.5, signed)
