"""Inputs that lost bits before they were multiplied."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gemmcheck.diagnosis.hypotheses.sides import either_side, on_a, on_b
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.formats.rounding import Mode, round_to
from gemmcheck.limits.allowance import allowance
from gemmcheck.matrix_units.compute import COMPUTE_MODES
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
_cheaper = partial(Hypothesis, "input_precision", verdict="suspicious")


def narrowed(clues: Clues) -> Iterator[Hypothesis]:
    operation, arithmetic = clues.failure.operation, clues.failure.limits.arithmetic
    sides, declared = (operation.a, operation.b), arithmetic.mode
    if any(side.format.name == "f32" for side in sides) and arithmetic.accumulator.name == "f32":
        # Narrowed inputs go to a matrix unit, which adds up less exactly than float32 does.
        arithmetic = replace(arithmetic, units=arithmetic_of(operation, None, "tf32").units)
        claim = "the inputs were split into bf16 pairs and multiplied three times (bf16x3, or tf32x3)"
        if not arithmetic.compute:
            yield _cheaper(claim, partial(_three_products, arithmetic))
    for name, mode, verb in _CONVERSIONS:
        change = partial(Operand.rounded, format=FORMATS[name], mode=mode)
        multiplied = (
            side.format if declared.passes > 1 else declared.multiplied(side.format) for side in sides
        )
        a, b = (change if _loses_bits(format, FORMATS[name]) else None for format in multiplied)
        for side, predict in either_side(on_a(a), on_b(b), arithmetic):
            yield _cheaper(f"{side} {'were' if len(side) > 1 else 'was'} {verb} to {name}", predict)


def flushed(clues: Clues) -> Iterator[Hypothesis]:
    a, b = (None if side.flushed() is side else Operand.flushed for side in (clues.close.a, clues.close.b))
    for side, predict in either_side(on_a(a), on_b(b)):
        yield _cheaper(f"subnormal elements of {side} were flushed to zero", predict)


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


def _loses_bits(stored: Format, narrow: Format) -> bool:
    coarser = narrow.fraction_bits < stored.fraction_bits or narrow.min_exponent > stored.min_exponent
    return stored.kind == "float" and stored.bits >= 16 and coarser


def _three_products(arithmetic: Arithmetic, sample: Sample) -> Prediction:
    return sample.multiplied(*converted(sample.a, sample.b, COMPUTE_MODES["tf32x3"]), arithmetic)


def _all_single(sample: Sample) -> bool:
    single = FORMATS["f32"]
    return bool(
        (round_to(sample.d, single) == sample.d).all()
        and (round_to(sample.centre, single) != sample.centre).any()
    )
