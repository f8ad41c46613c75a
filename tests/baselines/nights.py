"""Simulated nightly runs: real float32 sums in varying orders, and the rows that they give."""

from datetime import UTC, datetime, timedelta

import numpy as np

from gemmcheck.runs.rows import Row


def started(night):
    return datetime(2027, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)


def row(night, error=1.0, **changes):
    """An expected row of a large f32 output, whose errors are all proportional to `error`."""
    usual = {
        "run_id": f"night-{night}",
        "run_started": started(night),
        "hw": "gfx950",
        "suite": "nightly",
        "problem": "SSS_TN-a1",
        "type": "SSS",
        "kernel": "hipblaslt",
        "origin": "measured",
        "verdict": "expected",
        "library": "hipBLASLt 1.0",
        "output_sha256": f"{night}:{error}",
        "elements": 1 << 20,
        "max_abs_diff": 8e-6 * error,
        "mean_abs_diff": 1e-6 * error,
        "cosine_sim": 1 - 1e-12 * error,
        "error_over_limit": 0.08 * error,
        "rms_error_over_limit": 0.01 * error,
    }
    return Row(**usual | changes)


def run(night, error=1.0, **changes):
    return [row(night, error, **changes)]


class Gemm:
    """One problem with fixed inputs, summed in float32 in whatever order is asked for."""

    def __init__(self, m, n, k, seed=0):
        rng = np.random.default_rng([seed, m, n, k])
        self.a, self.b = (rng.uniform(-1, 1, (k, size)).astype(np.float32) for size in (m, n))
        a, b = self.a.astype(float), self.b.astype(float)
        self.reference = a.T @ b
        self.limit = 16 * 2.0**-24 * np.sqrt(k * ((a**2).T @ b**2))

    def summed(self, rng, split=1):
        """The products in a random order, as one chain per slice of k, and then the slices' sum."""
        slices = rng.permutation(len(self.a)).reshape(-1, split)
        partials = np.zeros((split, *self.reference.shape), np.float32)
        for a, b in zip(self.a[slices], self.b[slices], strict=True):
            partials += a[:, :, None] * b[:, None, :]
        return sum(partials)

    def metrics(self, sums, dtype, rise=1.0):
        """The metric columns of these sums as `dtype`, with the accumulator's error multiplied by `rise`."""
        output = (self.reference + rise * (sums - self.reference)).astype(np.float32).astype(dtype)
        value = output.astype(float)
        low, high = (
            (value + np.nextafter(output, dtype(end)).astype(float)) / 2 for end in (-np.inf, np.inf)
        )
        ratio = np.abs(self.reference - np.clip(self.reference, low, high)) / self.limit
        difference = np.abs(value - self.reference)
        assert ratio.max() <= 1
        return {
            "elements": output.size,
            "max_abs_diff": difference.max(),
            "mean_abs_diff": difference.mean(),
            "error_over_limit": ratio.max(),
            "rms_error_over_limit": np.sqrt(np.mean(ratio**2)),
        }
