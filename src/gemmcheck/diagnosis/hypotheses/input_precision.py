"""Inputs that lost bits before they were multiplied."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.sides import changed, either_side, sides_of, was
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import FORMATS, Format, Mode
from gemmcheck.formats.rounding import round_to
from gemmcheck.limits.allowance import allowance
from gemmcheck.matrix_units.compute import CASTS, COMPUTE_MODES, compute_fits
from gemmcheck.operation.arithmetic import Arithmetic, arithmetic_of
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.operand import Operand

_CONVERSIONS: tuple[tuple[str, Mode, str], ...] = (
    ("f32", "nearest", "rounded"),
    ("tf32", "toward_zero", "truncated"),
    ("tf32", "nearest", "rounded"),
    ("tf32", "away", "rounded"),
    ("bf16", "nearest", "rounded"),
    ("bf16", "toward_zero", "truncated"),
    ("f16", "nearest", "rounded"),
)
_FEWEST_TRACKED, _TRACKING = 8, 0.8  # elements, and the correlation of their errors
_Predict = Callable[[Sample], Prediction]
_cheaper = partial(Hypothesis, "input_precision", verdict="suspicious")


def narrowed(clues: Clues) -> Iterator[Hypothesis]:
    operation, arithmetic = clues.failure.operation, clues.failure.limits.arithmetic
    sides, declared = sides_of(clues), arithmetic.mode
    if any(side.whole.stored_format.name == "f32" for side in sides) and arithmetic.accumulator.name == "f32":
        # Narrowed inputs go to a matrix unit, which adds up less exactly than float32 does.
        arithmetic = replace(arithmetic, units=arithmetic_of(operation, None, "tf32").units)
        claim = "the inputs were split into bf16 pairs and multiplied three times (bf16x3, or tf32x3)"
        if not arithmetic.compute:
            yield _cheaper(claim, partial(_three_products, arithmetic), advice=_declaring("tf32x3"))
    multiplied = {side: side.whole.format for side in sides}
    if declared.passes == 1:
        multiplied = {side: declared.multiplied(format) for side, format in multiplied.items()}
    # tf32 and f16 differ only near the ends of f16's range, and then the output's type is the likelier.
    for name, mode, verb in sorted(_CONVERSIONS, key=lambda row: row[0] != clues.failure.format.name):
        wider = (side for side in sides if _loses_bits(multiplied[side], FORMATS[name]))
        rounded = changed(partial(Operand.rounded, format=FORMATS[name], mode=mode))
        for names, predict in either_side(wider, rounded, arithmetic):
            rest = [side.rows(clues.close) for side in sides if side.name not in names.split()]
            is_mode = name == "tf32" or (name in CASTS and mode == "nearest")
            advice = _declaring(name) if is_mode and all(_unmoved(x, name) for x in rest) else ""
            yield _cheaper(
                f"{was(names)} {verb} to {name}", predict, advice=advice if fits(clues, name) else ""
            )


def quantised(clues: Clues) -> Iterator[Hypothesis]:
    """Inputs of 16 or 32 bits that were cast to 8, and so went to a matrix unit of that type."""
    sides, declared = sides_of(clues), clues.failure.limits.arithmetic
    for name in (name for name in CASTS if FORMATS[name].bits == 8 and fits(clues, name)):
        mode = COMPUTE_MODES[name]
        cast = [side for side in sides if mode.multiplied(side.whole.format) != side.whole.format]
        short = replace(declared, units=arithmetic_of(clues.failure.operation, None, name).units)
        reading = changed(partial(Operand.cast, format=FORMATS[name]))
        choices = list(either_side(cast, reading))
        for (names, sharp), (_, loose) in zip(choices, either_side(cast, reading, short), strict=True):
            advice = _declaring(name) if names == choices[-1][0] else ""
            predict = if_tracked(clues, sharp, loose, sharp)
            yield _cheaper(f"{was(names)} rounded to {name}", predict, advice=advice)


def fits(clues: Clues, compute: str) -> bool:
    """Whether the mode could be declared for these inputs."""
    return compute_fits(compute, *(side.whole.stored_format.name for side in sides_of(clues)))


def flushed(clues: Clues) -> Iterator[Hypothesis]:
    subnormal = (side for side in sides_of(clues) if (rows := side.rows(clues.close)).flushed() is not rows)
    for names, predict in either_side(subnormal, changed(Operand.flushed)):
        yield _cheaper(f"subnormal elements of {names} were flushed to zero", predict)


def single_for_double(clues: Clues) -> Iterator[Hypothesis]:
    """The order of a float32 sum is unknown, but it leaves 29 zero bits at the end of a float64."""
    if clues.failure.format.name == "f64":
        single = Arithmetic(FORMATS["f32"])
        yield _cheaper(
            "the product was computed in f32, not f64",
            lambda s: s.finished(s.sums, allowance(s.sizes, single) + 2.0**-21 * s.sizes.running()),
            cheap=True,
            fingerprint=_all_single,
        )


def if_tracked(clues: Clues, trend: _Predict, loose: _Predict, otherwise: _Predict) -> _Predict:
    """`loose` if the clues' errors rise and fall with those of `trend`."""
    return partial(_loose_if, cache(partial(_tracks, clues.close, trend)), loose, otherwise)


def _loose_if(tracks: Callable[[], bool], loose: _Predict, sharp: _Predict, sample: Sample) -> Prediction:
    """It takes time to tell which applies, and that matters only if the loose one gives enough."""
    low, _, high = prediction = loose(sample)
    misses = (sample.d + 2 * sample.half_ulp < low) | (sample.d - 2 * sample.half_ulp > high)
    return prediction if 2 * misses.sum() > len(sample) or tracks() else sharp(sample)


def _tracks(sample: Sample, predict: _Predict) -> bool:
    """Whether the errors rise and fall with the predicted ones. A short unit's limit covers any bias."""
    errors = np.array([sample.d, predict(sample)[1]]) - sample.centre
    errors = errors[:, np.isfinite(errors).all(axis=0)]
    return errors.shape[1] >= _FEWEST_TRACKED and bool(np.asarray(np.corrcoef(errors))[0, 1] > _TRACKING)


def _declaring(compute: str) -> str:
    return f'pass compute="{compute}"'


def _unmoved(rows: Operand, compute: str) -> bool:
    """Whether the mode would leave these rows as they are."""
    format = COMPUTE_MODES[compute].multiplied(rows.format)
    tried = rows.lines(0, slice(1), slice(None)), rows  # as a rule, one row shows that it would not
    return all(np.array_equal(x.rounded(format).elements(), x.elements(), equal_nan=True) for x in tried)


def _loses_bits(stored: Format, narrow: Format) -> bool:
    coarser = narrow.fraction_bits < stored.fraction_bits or narrow.min_exponent > stored.min_exponent
    return stored.kind == "float" and stored.bits >= 16 and coarser


def _three_products(arithmetic: Arithmetic, sample: Sample) -> Prediction:
    return sample.multiplied(*converted(sample.a, sample.b, COMPUTE_MODES["tf32x3"]), arithmetic)


def _all_single(sample: Sample) -> bool:
    found, correct = ((round_to(x, FORMATS["f32"]) == x).all() for x in (sample.d, sample.centre))
    return bool(found and not correct)
