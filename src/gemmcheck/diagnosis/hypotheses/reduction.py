"""Sums that were kept in fewer bits than declared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from gemmcheck.diagnosis.hypotheses.k_range import TILES, dealt
from gemmcheck.diagnosis.hypotheses.partitions import add_runs, contiguous_partitions
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.formats.rounding import round_to, spacing
from gemmcheck.formats.ulps import grid_of
from gemmcheck.limits.orders import Order
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.matrix_units.emulation import accumulate_pairs
from gemmcheck.matrix_units.model import Rule, UnitModel
from gemmcheck.operation.emulated import on_unit

_SHORT_UNITS = tuple(
    UnitModel(Rule.ALIGN_AND_TRUNCATE, block, 13, 13, every) for every in (None, 128) for block in (32, 16)
)
_STEPS = (1, 2, 4, *TILES[::-1], 512, 1024)
_FIRST_ROUND, _SECOND_ROUND = 8, 24  # elements that every partition is tried on; partitions tried on the rest
_PROMISING = 0.5  # bits an element
_TO_THE_BIT = 0.85  # the share of elements that a truncating replay must hit; a flip spoils a few
_FLIPS = 3  # ulps by which a replay may miss, since the kernel's own noise can tip a rounding the other way
_cheaper = partial(Hypothesis, "reduction_precision", verdict="suspicious")


@dataclass(frozen=True)
class _Rounding:
    format: Format
    parts: bool  # whether each partial sum is rounded
    totals: bool  # whether each running total of them is
    after_alpha: bool
    truncates: bool

    def replayed(self, prefix: Floats, ends: Array, sample: Sample) -> Floats:
        """[partitions, elements], for as many of the sample's elements as `prefix` has."""
        factor = sample.epilogue.factor
        scale = factor[: len(prefix)] if self.after_alpha and factor is not None else np.ones(len(prefix))
        sums, how = np.zeros((len(ends), len(prefix))), (self.truncates, self.parts, self.totals)
        add_runs(prefix, np.array(scale), ends, grid_of(self.format), how, sums)
        return sums / scale

    @property
    def verb(self) -> str:
        return "truncated" if self.truncates else "rounded"

    def claim(self, how_many: str) -> str:
        name = self.format.name
        if self.parts:
            added = f" and added in {name}" if self.totals else ""
            return f"{how_many} partial sums were {self.verb} to {name}{added}"
        return f"{how_many} partial sums were added to a total that was kept in {name}"


def partial_sums(clues: Clues) -> Iterator[Hypothesis]:
    """Split-k with any number of splits, cut in any of the usual ways; and narrow accumulators."""
    sample, width, k = clues.close, clues.failure.width, clues.failure.operation.k
    if k < 2 or not np.isfinite(sample.residual[0]).any():
        return
    products = sample.products()
    prefix, partitions = _prefix(products), contiguous_partitions(k // width) * width
    strided = {order: _prefix(sums) for order, sums in dealt(products, TILES)}
    for rounding in _roundings(clues):
        for step in (step for step in _STEPS if rounding.totals and step * width < k):
            ends = np.minimum(np.arange(1, -(-k // (step * width)) + 1) * step * width, k)[None]
            if _best(rounding, prefix, ends, sample) is not None:
                every = "step" if step == 1 else f"{step} steps"
                claim = f"the accumulator was {rounding.format.name}, {rounding.verb} after every {every}"
                yield _cheaper(f"{claim} along k", partial(_replayed, rounding, None, ends))
        if (best := _best(rounding, prefix, partitions, sample)) is not None:
            claim = rounding.claim(str(len(np.unique(partitions[best]))))
            yield _cheaper(claim, partial(_replayed, rounding, None, partitions[best, None]), fitted=True)
        if order := _best_order(rounding, strided, sample):
            predict = partial(_replayed, rounding, order, _lane_ends(order))
            yield _cheaper(rounding.claim(f"{order.lanes} strided"), predict, fitted=True)


def short_accumulators(clues: Clues) -> Iterator[Hypothesis]:
    operation, units = clues.failure.operation, clues.failure.limits.arithmetic.units
    formats = (operation.a.format, operation.b.format)
    if not operation.k or any(format.kind != "float" or format.bits > 16 for format in formats):
        return
    declared = max((unit.chain or math.inf for unit in units if unit.result_bits <= 13), default=0)
    for unit in (unit for unit in _SHORT_UNITS if (unit.chain or math.inf) > declared):
        promoted = f"promoted every {unit.promote_every}" if unit.promote_every else "never promoted"
        claim = f"the accumulator kept 13 fraction bits, and was {promoted} to f32"
        yield _cheaper(claim, partial(_on, unit))


def unknown_order(clues: Clues) -> Iterator[Hypothesis]:
    """Atomic additions come in any order, and can't be replayed. They still leave a coarse grid behind."""
    for format in (f for f in _narrower(clues) if f.fraction_bits <= clues.failure.format.fraction_bits):
        claim = f"partial sums were rounded to {format.name}, and added in an order that was not found"
        yield _cheaper(claim, partial(_blurred, format), cheap=True, fingerprint=partial(_on_grid, format))


def _narrower(clues: Clues) -> list[Format]:
    arithmetic = clues.failure.limits.arithmetic
    declared = arithmetic.reduction or arithmetic.accumulator
    formats = (FORMATS[name] for name in ("bf16", "f16", "f32"))
    return [format for format in formats if format.fraction_bits < declared.fraction_bits]


def _roundings(clues: Clues) -> Iterator[_Rounding]:
    stages = ((True, True), (True, False), (False, True))
    after_alphas = (False, True) if clues.failure.epilogue.scaling else (False,)
    for format, (parts, totals), after_alpha in product(_narrower(clues), stages, after_alphas):
        yield _Rounding(format, parts, totals, after_alpha, truncates=False)
        if format.name == "bf16":  # the top half of a float32, so it alone tempts a kernel to truncate
            yield _Rounding(format, parts, totals, after_alpha, truncates=True)


def _prefix(terms: Floats) -> Floats:
    prefix = np.zeros((len(terms), terms.shape[1] + 1))
    np.cumsum(terms, axis=1, out=prefix[:, 1:])
    return prefix


def _lane_ends(order: Order) -> Array:
    return np.arange(1, order.lanes + 1)[None]


def _gains(rounding: _Rounding, sums: Floats, sample: Sample) -> Floats:
    """By how many bits an element each row of sums is closer to the kernel's than the exact sums are.

    Truncation comes closer to any output that is a little small, so it gains only by matching to the bit.
    """
    residual, uncertainty = (part[: sums.shape[1]] for part in sample.residual)
    missed = np.abs(sums - sample.sums[: sums.shape[1]] - residual)
    bits = np.log2(np.maximum(np.abs(residual), uncertainty) / np.maximum(missed, uncertainty))
    known = np.isfinite(residual)
    gains = np.where(np.isfinite(bits), bits, -8.0) @ known / max(1, known.sum())
    hits = np.count_nonzero(missed <= uncertainty + sample.error[: sums.shape[1]], axis=1)
    return np.where(rounding.truncates & (hits < _TO_THE_BIT * known.sum()), 0.0, gains)


def _best(rounding: _Rounding, prefix: Floats, partitions: Array, sample: Sample) -> int | None:
    first = _gains(rounding, rounding.replayed(prefix[:_FIRST_ROUND], partitions, sample), sample)
    kept = np.sort(np.argsort(-first, kind="stable")[:_SECOND_ROUND])
    if not (first[kept] > _PROMISING).any():
        return None
    gains = _gains(rounding, rounding.replayed(prefix, partitions[kept], sample), sample)
    return int(kept[gains.argmax()]) if gains.max() > _PROMISING else None


def _best_order(rounding: _Rounding, prefixes: dict[Order, Floats], sample: Sample) -> Order | None:
    if not prefixes:
        return None
    sums = [rounding.replayed(prefix, _lane_ends(order), sample) for order, prefix in prefixes.items()]
    gains = _gains(rounding, np.vstack(sums), sample)
    return list(prefixes)[gains.argmax()] if gains.max() > _PROMISING else None


def _replayed(rounding: _Rounding, order: Order | None, ends: Array, sample: Sample) -> Prediction:
    terms = sample.products()
    if order:
        terms = dict(dealt(terms, (order.group,)))[order]
    prefix = _prefix(terms)
    (sums,) = rounding.replayed(prefix, ends, sample)
    totals = prefix[:, ends[0]]
    largest = np.abs(np.diff(totals, prepend=0) if not rounding.totals else totals).max(axis=1)
    return sample.finished(sums, sample.error + _FLIPS * spacing(largest, rounding.format))


def _on(unit: UnitModel, sample: Sample) -> Prediction:
    """Such units differ in small ways, so this one's noise and a tenth of its loss are left open."""
    sums = on_unit(accumulate_pairs, sample.a, sample.b, unit, compute_mode(None)).astype(np.float64)
    noise = unit.product_cut * math.sqrt(min(unit.chain or math.inf, sample.sizes.k)) * sample.sizes.running()
    return sample.finished(sums, sample.error + 0.1 * np.abs(sums - sample.sums) + noise)


def _blurred(format: Format, sample: Sample) -> Prediction:
    """32 parts and totals, each rounded, have a standard deviation of 2.4 roundoffs at most. Allow 5."""
    return sample.finished(sample.sums, sample.error + 12 * format.unit_roundoff * sample.sizes.running())


def _on_grid(format: Format, sample: Sample) -> bool:
    """Whether small outputs end in more zero bits than chance gives, as differences of rounded numbers do."""
    usable = np.isfinite(sample.half_ulp) & (sample.d != 0) & (sample.correct != 0)
    chosen = np.unique(sample.d + 1j * sample.centre, return_index=True)[1]
    chosen = chosen[usable[chosen]]
    if len(chosen) < 32:
        return False
    found, correct = (_lowest_bit(values[chosen]) for values in (sample.d, sample.correct))
    # One rounding, to however coarse a grid, never errs by more than the last bit that it leaves.
    if (np.abs(sample.d - sample.centre)[chosen] <= 2.0**found + sample.radius[chosen]).all():
        return False
    # What rounding to the format once, at the very end, would leave: that is no sign of partial sums.
    once = _lowest_bit(round_to(sample.centre[chosen], format))
    excess = np.clip(found - np.maximum(correct, once), -3, 3)
    return bool(excess.mean() > max(0.25, 5 * excess.std() / math.sqrt(len(excess))))


def _lowest_bit(values: Floats) -> Floats:
    """The exponent of each value's lowest set bit."""
    fractions, exponents = np.frexp(values)
    whole = np.abs(fractions * 2.0**53).astype(np.int64)
    return np.asarray(np.log2(whole & -whole) + exponents - 53)
