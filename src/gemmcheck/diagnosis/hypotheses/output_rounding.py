"""Other ways to convert a result to the output's type."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample, around
from gemmcheck.formats.catalog import FORMATS, Floats, Format, Mode
from gemmcheck.formats.rounding import round_to, spacing
from gemmcheck.verdicts import Verdict

Conversion = Callable[[Floats], Floats]
WAYPOINTS = ("f32", "f16", "tf32", "bf16")
_COARSE_WAYPOINTS = {"i32": "a whole number", "e4m3": "e4m3", "e5m2": "e5m2"}
_VERBS: dict[Mode, str] = {"nearest": "rounded", "toward_zero": "truncated"}
_MODES: dict[Mode, tuple[str, str]] = {  # as what was done to a format, and as what was not
    "toward_zero": ("truncated to {}", "truncated"),
    "nearest": ("rounded to the nearest {}", "rounded to nearest"),
    "away": ("rounded to {} with ties away from zero", "with ties away from zero"),
    "stochastic": ("rounded to {} stochastically", "rounded stochastically"),
}


def conversions(clues: Clues) -> Iterator[Hypothesis]:
    format = clues.failure.format
    name = format.name
    cheaper = partial(Hypothesis, "output_rounding", verdict="suspicious", cheap=True)
    for mode in (mode for mode in _MODES if mode not in (format.rounding, "stochastic")):
        predict = partial(_converted, partial(round_to, format=format, mode=mode))
        yield cheaper(rounding_claim(format, mode), predict, advice=f'pass rounding="{mode}"')
    declared = "to nearest" if format.rounding == "nearest" else _MODES[format.rounding][1]
    others: dict[str, Conversion] = {
        f"rounded down to {name}, not {declared}": partial(_down, format),
        f"rounded up to {name}, not {declared}": lambda x: -_down(format, -x),
    }
    if format.kind == "float":
        others[f"flushed to zero where it is subnormal in {name}"] = partial(_flushed, format)
    for what, convert in others.items():
        yield cheaper(f"the result was {what}", partial(_converted, convert))
    for waypoint, how in product((FORMATS[name] for name in WAYPOINTS), _VERBS):
        if waypoint != format:
            claim, convert = _through(waypoint, how, format)
            yield cheaper(claim, partial(_converted, convert))


def usual_conversions(format: Format) -> list[tuple[str, Conversion, str]]:
    """The cheap ones that kernels really make, each with its claim and how to declare it, if it can be."""
    truncation = partial(round_to, format=format, mode="toward_zero")
    found: list[tuple[str, Conversion, str]] = []
    if format.rounding != "toward_zero" and format.bits < 32:  # a wider one's is lost in a unit's drift
        found.append((rounding_claim(format, "toward_zero"), truncation, 'pass rounding="toward_zero"'))
    narrower = (
        FORMATS[name] for name in ("bf16", "f16") if FORMATS[name].fraction_bits < format.fraction_bits
    )
    return found + [(*_through(waypoint, mode, format), "") for waypoint, mode in product(narrower, _VERBS)]


def _through(waypoint: Format, mode: Mode, format: Format) -> tuple[str, Conversion]:
    claim = f"the result was {_VERBS[mode]} to {waypoint.name} on its way to {format.name}"
    return claim, partial(round_to, format=waypoint, mode=mode)


def rounding_claim(format: Format, mode: Mode) -> str:
    """That the output was rounded in this mode, and not in the format's own."""
    return f"the result was {_MODES[mode][0].format(format.name)}, not {_MODES[format.rounding][1]}"


def coarse_conversions(clues: Clues) -> Iterator[Hypothesis]:
    """No kernel saves anything by these, so they are bugs."""
    format = clues.failure.format
    if format.kind == "float" and format.bits > 8:
        for (name, words), (mode, verb) in product(_COARSE_WAYPOINTS.items(), _VERBS.items()):
            predict = partial(_converted, partial(round_to, format=FORMATS[name], mode=mode))
            claim = f"the result was {verb} to {words} on its way to {format.name}"
            yield Hypothesis("output_rounding", claim, predict, cheap=True, everywhere=True)


def overflow(clues: Clues) -> Iterator[Hypothesis]:
    format = clues.failure.format
    beyond = f"results beyond the range of {format.name}"
    if format.kind == "integer":
        claim = f"{beyond} wrapped around instead of saturating"
        yield Hypothesis("output_rounding", claim, partial(_converted, partial(_wrapped, format)), cheap=True)
    elif format.saturates:
        for spoiled, what in ((np.nan, "NaN"), (np.inf, "infinite")):
            convert = partial(_unsaturated, format, spoiled)
            claim = f"{beyond} became {what} instead of saturating"
            is_usual = format.has_nan and np.isinf(spoiled) == format.has_infinity
            predict, advice = partial(_converted, convert), "pass saturate=False" if is_usual else ""
            verdict = unsaturated_verdict(format) if is_usual else "likely_bug"
            yield Hypothesis("non_finite", claim, predict, verdict, cheap=True, advice=advice)
    else:
        clamp = partial(np.clip, min=format.lowest, max=format.largest)
        claim = f"{beyond} were clamped instead of becoming {'infinite' if format.has_infinity else 'NaN'}"
        predict, advice = partial(_converted, clamp), "pass saturate=True"
        yield Hypothesis("output_rounding", claim, predict, "suspicious", cheap=True, advice=advice)


def unsaturated_verdict(format: Format) -> Verdict:
    """Libraries differ on whether 8-bit floats saturate, so overflow is a bug only against a declaration."""
    return "likely_bug" if format.saturate else "suspicious"


def _converted(convert: Conversion, sample: Sample) -> Prediction:
    return convert(around(sample.centre, sample.radius))


def _down(format: Format, values: Floats) -> Floats:
    gap = spacing(values, format)
    return np.asarray(np.floor(values / gap) * gap)


def _flushed(format: Format, values: Floats) -> Floats:
    return np.where(np.abs(values) < format.smallest_normal, 0.0, values)


def _wrapped(format: Format, values: Floats) -> Floats:
    return np.asarray((np.rint(values) - format.lowest) % 2.0**format.bits + format.lowest)


def _unsaturated(format: Format, spoiled: float, values: Floats) -> Floats:
    """Conversions differ on where in the last half step overflow begins, so the interval is widened by it."""
    half_step = float(spacing(np.array(format.largest), format)) / 2
    nudged = values + np.array([[-half_step], [0.0], [half_step]])
    return np.where(np.abs(nudged) > format.largest + half_step, np.copysign(spoiled, values), values)
