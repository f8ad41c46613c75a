"""One result for an output, from those of the parts that make it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.judge.result import Mismatch, Result
from gemmcheck.operation.gemm import Gemm, Part
from gemmcheck.operation.operation import as_matrices
from gemmcheck.resident.places import place_of
from gemmcheck.verdicts import Cause, verdict_of

_NO_METRICS = dict.fromkeys(
    ("elements", "mismatches", "max_abs_diff", "mean_abs_diff", "error_over_limit", "rms_error_over_limit"), 0
)


def pooled(gemm: Gemm, output: Array, results: Mapping[Part, Result], kept: int) -> Result:
    """With no causes yet. Counts add up, means are weighted, and any other metric is the worst part's."""
    ratios = np.zeros((*gemm.layout, output.shape[-1]), np.float32, like=place_of(output))
    mismatches: list[Mismatch] = []
    for part, result in results.items():
        assert result.ratios is not None
        ratios[part.place] = result.ratios[0]
        mismatches += (_placed(x, part, ratios.shape, output.shape) for x in result.worst)
    mismatches.sort(key=lambda mismatch: -mismatch.error_over_limit)
    first = next(iter(results.values()), Result("expected"))
    return replace(
        first,
        metrics=_pooled_metrics([x.metrics for x in results.values() if x.metrics["elements"]]),
        reference_exact=all(result.reference_exact for result in results.values()),
        worst=tuple(mismatches[: None if kept < 0 else kept]),
        ratios=ratios.reshape(as_matrices(output).shape),
    )


def with_causes(result: Result, causes: list[Cause]) -> Result:
    """The result with these causes, the worst first, and their verdict."""
    verdict = verdict_of(causes)
    return replace(result, verdict=verdict, causes=tuple(sorted(causes, key=lambda x: x.verdict != verdict)))


def _pooled_metrics(each: list[dict[str, float]]) -> dict[str, float]:
    if not each:
        return {**_NO_METRICS, "cosine_sim": 1.0, "detectable_abs": 0.0, "detectable_rel": 0.0}
    elements = sum(metrics["elements"] for metrics in each)

    def mean(name: str, power: int) -> float:
        return sum(x["elements"] * x[name] ** power for x in each) / elements

    shared = [name for name in each[0] if all(name in metrics for metrics in each)]
    return {name: max(metrics[name] for metrics in each) for name in shared} | {
        "elements": elements,
        "mismatches": sum(metrics["mismatches"] for metrics in each),
        "mean_abs_diff": mean("mean_abs_diff", 1),
        "rms_error_over_limit": math.sqrt(mean("rms_error_over_limit", 2)),
        "cosine_sim": min(metrics["cosine_sim"] for metrics in each),
    }


def _placed(mismatch: Mismatch, part: Part, layout: tuple[int, ...], shape: tuple[int, ...]) -> Mismatch:
    batch, *lines = part.place
    row, column = (
        own[index] if isinstance(own, np.ndarray) else (own.start or 0) + index
        for own, index in zip(lines, mismatch.index, strict=True)
    )
    flat = np.ravel_multi_index((batch, row, column), layout)
    return replace(mismatch, index=tuple(map(int, np.unravel_index(flat, shape))))
