"""Terms of the epilogue that were left out, applied twice or indexed along the wrong axis."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample, around
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.operation.epilogue import Epilogue

_Change = Callable[[Sample], dict[str, Any]]
_NAMES = {
    "factor": "alpha (with any tensor or vector scales)",
    "c": "beta · C",
    "bias": "the bias",
    "d_scale": "d_scale",
}
_MULTIPLIERS: dict[str, Callable[[Floats], Floats | None]] = {
    "was left out": lambda _: None,
    "was applied twice": np.square,
    "divided instead of multiplying": np.reciprocal,
}
_ADDENDS: dict[str, Callable[[Floats], Floats | None]] = {
    "was left out": lambda _: None,
    "was added twice": lambda term: 2 * term,
    "was subtracted": np.negative,
}
# Which of an element's row and column (or else the first) index a term's rows, and which its columns.
_INDEXINGS = {
    "was indexed along the wrong axis": [("column", "row"), ("column", "column"), ("row", "row")],
    "was taken from its first row or column": [("first", "first"), ("first", "column"), ("row", "first")],
}


def misused_c(clues: Clues) -> Iterator[Hypothesis]:
    operation = clues.failure.operation
    ignored = operation.ignored_c
    if (c := operation.epilogue.c if ignored is None else ignored) is None:
        return
    if ignored is not None:
        claim = "C was read although beta is 0: the NaNs coincide with the NaNs and infinities in C"
        yield Hypothesis(
            "non_finite", claim, lambda s: around(s.centre + 0 * c[s.points], s.radius), cheap=True
        )
    claim = "D was never written, and holds the values of C"
    yield Hypothesis("unwritten", claim, partial(_copied, c), cheap=True, patchy=True)
    if ignored is not None:
        yield _changed("C was added although beta is 0", lambda s: {"c": c[s.points]})


def terms(clues: Clues) -> Iterator[Hypothesis]:
    epilogue = clues.failure.operation.epilogue
    if epilogue.twist is not None:
        yield _changed("alpha was left out", lambda _: {"factor": None, "twist": None})
        yield _changed("alpha's imaginary part was left out", lambda _: {"twist": None})
        yield _changed("alpha was conjugated", partial(_altered, "twist", np.negative))
    for field, name in _NAMES.items():
        if (term := getattr(epilogue, field)) is None:
            continue
        for what, change in (_ADDENDS if field in ("c", "bias") else _MULTIPLIERS).items():
            yield _changed(f"{name} {what}", partial(_altered, field, change))
        for what, indexings in _INDEXINGS.items() if any(term.strides[1:]) else ():
            for axes in indexings:
                yield _changed(f"{name} {what}", partial(_reindexed, field, term, axes))
        if field in ("c", "bias") and epilogue.factor is not None:
            yield _changed(f"{name} was multiplied by alpha too", partial(_times_factor, field))
    yield from _activations(epilogue)


def _activations(epilogue: Epilogue) -> Iterator[Hypothesis]:
    declared = epilogue.activation
    for other in (None, "relu", "gelu", "swish"):
        if other != declared:
            claim = f"{other} was applied in place of {declared or 'no activation'}"
            fields = {"activation": other, "activation_args": ()}
            yield _changed(claim if other else f"{declared} was left out", partial(_always, fields))
    for field in ("c", "bias"):
        if declared and getattr(epilogue, field) is not None:
            claim = f"{_NAMES[field]} was added after {declared}, not before"
            yield Hypothesis("scale", claim, partial(_added_last, field), cheap=True)


def _changed(claim: str, change: _Change) -> Hypothesis:
    return Hypothesis(
        "scale", claim, lambda s: s.finished(s.sums, epilogue=replace(s.epilogue, **change(s))), cheap=True
    )


def _copied(c: Array, sample: Sample) -> Prediction:
    return around(c[sample.points])


def _always(fields: dict[str, Any], _: Sample) -> dict[str, Any]:
    return fields


def _altered(field: str, change: Callable[[Floats], Floats | None], sample: Sample) -> dict[str, Any]:
    return {field: change(getattr(sample.epilogue, field))}


def _times_factor(field: str, sample: Sample) -> dict[str, Any]:
    return {field: getattr(sample.epilogue, field) * sample.epilogue.factor}


def _reindexed(field: str, term: Array, axes: tuple[str, str], sample: Sample) -> dict[str, Any]:
    (batch, row, column), width = sample.points, sample.failure.width
    indices = {"row": row, "column": column // width, "first": 0 * row}
    _, m, n = term.shape
    return {field: term[batch, indices[axes[0]] % m, indices[axes[1]] * width % n + column % width]}


def _added_last(field: str, sample: Sample) -> Prediction:
    epilogue = sample.epilogue
    without: dict[str, Any] = {field: None}
    term = getattr(epilogue, field) * (1.0 if epilogue.d_scale is None else epilogue.d_scale)
    low, middle, high = sample.finished(sample.sums, epilogue=replace(epilogue, **without))
    return around(middle + term, high - low + 2.0**-22 * np.abs(term))
