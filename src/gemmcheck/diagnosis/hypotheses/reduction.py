"""Sums that were kept in fewer bits than declared."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.input_precision import if_tracked
from gemmcheck.diagnosis.hypotheses.k_range import TILES, dealt
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.formats.rounding import round_to, spacing
from gemmcheck.limits.allowance import Sizes
from gemmcheck.limits.orders import Order
from gemmcheck.limits.partitions import (
    Merge,
    contiguous_partitions,
    ends_of,
    equal_runs,
    merges_in,
    prefix_sums,
)
from gemmcheck.limits.replay import spread_out
from gemmcheck.limits.suggested import split_that_gives
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.matrix_units.emulation import accumulate_pairs
from gemmcheck.matrix_units.model import Rule, UnitModel
from gemmcheck.operation.emulated import on_unit

_SHORT_UNITS = tuple(
    UnitModel(Rule.ALIGN_AND_TRUNCATE, block, 13, 13, every)
    for every in (None, 128, 256, 512, 1024, 2048)
    for block in (32, 16)
)
_STEPS = (1, 2, 4, *TILES[::-1], 512, 1024)
_LONGEST_INSTRUCTION = 32  # steps along k
_MOST_RUNS = 64  # but for `_library_split`
_MANY = 4096  # elements
_ORDINARY, _PRODUCTS = (64, 256), 2**22  # elements, and their products
_PROMISING = 0.5  # bits an element
_TO_THE_BIT = 0.85  # the share of elements that a truncating replay must hit; a flip spoils a few
_FLIPS = 3  # ulps by which a replay may miss, since the kernel's own noise can tip a rounding the other way
_TRUNCATING = 2  # times what rounding errs by
BLUR = 12  # roundoffs: 5 standard deviations of 32 parts and their totals, each rounded
_cheaper = partial(Hypothesis, "reduction_precision", verdict="suspicious")


def partial_sums(clues: Clues) -> Iterator[Hypothesis]:
    """Split-k with any number of splits, cut in any of the usual ways; and narrow accumulators."""
    sample, width, k = clues.close, clues.failure.width, clues.failure.operation.k
    if k < 2 or not np.isfinite(sample.residual[0]).any() or _are_strays(clues):
        return
    if _are_beyond(clues, FORMATS["bf16"], _TRUNCATING):
        return
    products = sample.products()
    prefix, strided = prefix_sums(products), _Strided(sample, products)
    steps = [step for step in _STEPS if step * width < k]
    by_step = np.array([equal_runs(k, step * width)[0] for step in steps], np.int64).reshape(-1, 5)
    partitions = contiguous_partitions(k // width, 2, _MOST_RUNS) * [1, width, 1, 1, 1]
    for merge in _merges(clues):
        score = partial(_gains, merge, sample)
        best = partial(merge.best, prefix, epilogue=sample.epilogue, score=score, above=_PROMISING)
        if merge.totals and best(by_step) is not None:
            for step, row in zip(steps, by_step, strict=True):
                if best(row[None]) is not None:
                    yield _accumulator(merge, step, row)
        if (runs := best(partitions)) is not None:
            yield _split(merge, None, runs, len(partitions))
        if order := strided.best(merge):
            yield _split(merge, order, equal_runs(order.lanes, 1)[0], len(strided.orders))
    yield from _library_split(clues)


def _are_strays(clues: Clues) -> bool:
    """Whether too few elements are wrong. A narrow rounding shows in many, unless it is hidden."""
    failure = clues.failure
    are_few = failure.comparison.mismatches in (1, 2, 3) and failure.d.size >= _MANY
    is_hidden = failure.format.bits < 16 or failure.epilogue.steps or failure.limits.reference.exact
    return are_few and not is_hidden


def _library_split(clues: Clues) -> Iterator[Hypothesis]:
    """Any number of partial sums in the output's type, as cuBLASLt keeps them.

    Few elements cannot prove that. But a correct kernel gives them, so they are no sign of a bug either.
    """
    failure, suspects = clues.failure, clues.close.points
    if (
        failure.format.bits != 16
        or failure.format not in _narrower(clues)
        or _are_beyond(clues, failure.format)
    ):
        return
    merges = merges_in(failure.format, failure.epilogue)
    if found := split_that_gives(failure.limits, failure.d, failure.format, suspects, merges, fewest=2):
        merge, runs = found
        k = failure.operation.k
        yield (named := _split(merge, None, runs, len(merges) * len(contiguous_partitions(k, 2, k))))
        claim = f"partial sums may have been rounded to {merge.format.name}: a split-k gives the same values"
        fingerprint = partial(_beats_exact_sums, named)
        yield replace(named, claim=claim, fitted=False, everywhere=True, fingerprint=fingerprint)


def _beats_exact_sums(split: Hypothesis, wrong: Sample) -> bool:
    """Whether it gives as many ordinary elements. Some split tips half of any few that lie near a tie."""
    failure = wrong.failure
    count = int(np.clip(_PRODUCTS // failure.operation.k, *_ORDINARY))
    sample = Sample.at(failure, np.ravel_multi_index(spread_out(failure.d.shape, count), failure.d.shape))
    outputs = round_to(split.predict(sample)[1], failure.format)
    return bool(np.sum(outputs == sample.d) >= np.sum(sample.correct == sample.d))


def _are_beyond(clues: Clues, format: Format, times: float = 1) -> bool:
    """Whether most errors are larger than so many times the format's reach."""
    sample = clues.close
    return bool(np.mean(np.abs(sample.residual[0]) > times * reach_of(format, sample.sizes)) > 0.5)


def reach_of(format: Format, sizes: Sizes) -> Floats:
    """What a rounding after every step would err by: as noise, or by always going one way."""
    return np.asarray(format.unit_roundoff * math.sqrt(sizes.k) * sizes.running() ** 2 / sizes.spread)


def _accumulator(merge: Merge, step: int, runs: Array) -> Hypothesis:
    name, every = merge.format.name, "step" if step == 1 else f"{step} steps"
    claim = f"the accumulator was {name}, {_verb(merge)} after every {every} along k"
    advice = _declaring("accumulator" if step <= _LONGEST_INSTRUCTION else "reduction", merge)
    return _cheaper(claim, partial(_replayed, merge, None, runs), advice=advice)


def _split(merge: Merge, order: Order | None, runs: Array, choices: int) -> Hypothesis:
    name, sums = merge.format.name, f"{runs[0]}{' strided' if order else ''} partial sums"
    claim = f"{sums} were added to a total that was kept in {name}"
    if merge.parts:
        claim = f"{sums} were {_verb(merge)} to {name}{f' and added in {name}' if merge.totals else ''}"
    predict, advice = partial(_replayed, merge, order, runs), _declaring("reduction", merge)
    return _cheaper(claim, predict, fitted=True, choices=choices, advice=advice)


def short_accumulators(clues: Clues) -> Iterator[Hypothesis]:
    operation, units = clues.failure.operation, clues.failure.limits.arithmetic.units
    formats = (operation.a.format, operation.b.format)
    if not operation.k or any(format.kind != "float" or format.bits > 16 for format in formats):
        return
    declared = max((unit.chain or math.inf for unit in units if unit.result_bits <= 13), default=0)
    for unit in _SHORT_UNITS:
        if (unit.chain or math.inf) <= declared or (unit.chain or 0) >= operation.k:
            continue
        promoted = f"promoted every {unit.promote_every}" if unit.promote_every else "never promoted"
        claim = f"the accumulator kept 13 fraction bits, and was {promoted} to f32"
        predict = partial(_on, unit)
        # No known unit is so short for 16-bit inputs, so a shortfall of the right size is not enough there.
        is_usual = max(format.bits for format in formats) <= 8
        yield _cheaper(claim, predict if is_usual else if_tracked(clues, predict, predict, _unchanged))


def unknown_order(clues: Clues) -> Iterator[Hypothesis]:
    """Atomic additions come in any order, and can't be replayed. They still leave a coarse grid behind."""
    for format in (f for f in _narrower(clues) if f.fraction_bits <= clues.failure.format.fraction_bits):
        claim = unordered_claim(format)
        advice, on_grid = _declaring("reduction", Merge(format, True, True)), partial(_on_grid, format)
        yield _cheaper(claim, partial(_blurred, format), cheap=True, fingerprint=on_grid, advice=advice)


def unordered_claim(format: Format) -> str:
    return f"partial sums were rounded to {format.name}, and added in an order that was not found"


def _narrower(clues: Clues) -> list[Format]:
    arithmetic = clues.failure.limits.arithmetic
    declared = arithmetic.reduction or arithmetic.accumulator
    formats = (FORMATS[name] for name in ("bf16", "f16", "f32"))
    return [format for format in formats if format.fraction_bits < declared.fraction_bits]


def _merges(clues: Clues) -> Iterator[Merge]:
    for format in _narrower(clues):
        for merge in merges_in(format, clues.failure.epilogue):
            yield merge
            if format.name == "bf16":  # the top half of a float32, so it alone tempts a kernel to truncate
                yield replace(merge, truncates=True)


def _verb(merge: Merge) -> str:
    return "truncated" if merge.truncates else "rounded"


def _declaring(keyword: str, merge: Merge) -> str:
    return f'pass {keyword}="{merge.format.name}"' if merge.format.bits == 16 and not merge.truncates else ""


def _gains(merge: Merge, sample: Sample, sums: Floats) -> Floats:
    """By how many bits an element each row of sums is closer to the kernel's than the exact sums are.

    Truncation comes closer to any output that is a little small, so it gains only by matching to the bit.
    """
    count = sums.shape[1]
    residual, uncertainty = (part[:count] for part in sample.residual)
    missed = np.abs(sums - sample.sums[:count] - residual)
    bits = np.log2(np.maximum(np.abs(residual), uncertainty) / np.maximum(missed, uncertainty))
    known = np.isfinite(residual)
    gains = np.where(np.isfinite(bits), bits, -8.0) @ known / max(1, known.sum())
    if not (gains > _PROMISING).any():
        return np.zeros(len(gains))
    hits = np.count_nonzero(missed <= uncertainty + sample.error[:count], axis=1)
    is_close = hits >= _TO_THE_BIT * known.sum() if merge.truncates else True
    return np.where(is_close & _beats_one_rounding(merge, sample, missed), gains, 0.0)


def _beats_one_rounding(merge: Merge, sample: Sample, missed: Floats) -> Array:
    """Whether each row of misses leaves under half of the bits that one rounding of the whole sum leaves.

    Any total in a narrow format meets some outputs on its grid by chance, and gains many bits from each.
    """
    exact, residual, uncertainty = (x[: missed.shape[1]] for x in (sample.sums, *sample.residual))
    (once,) = merge.sums(prefix_sums(exact[:, None]), equal_runs(1, 1), sample.epilogue)
    grain = np.maximum(uncertainty, merge.totals * spacing(exact, merge.format) / 2)
    left, before = (
        np.nansum(np.log2(np.maximum(distance / grain, 1)), axis=-1)
        for distance in (missed, np.abs(once - exact - residual))
    )
    return np.asarray(2 * left < before)


class _Strided:
    """The lanes of every strided order side by side, so that one call merges them all. Spare lanes hold 0."""

    def __init__(self, sample: Sample, products: Floats) -> None:
        self._sample, found = sample, dict(dealt(products, TILES))
        self.orders = [*found]
        lanes = np.zeros((len(found), len(sample), max((x.lanes for x in found), default=1)))
        for padded, sums in zip(lanes, found.values(), strict=True):
            padded[:, : sums.shape[1]] = sums
        self._prefix = prefix_sums(lanes.reshape(-1, lanes.shape[2]))
        self._epilogue = sample.failure.epilogue.at(tuple(np.tile(x, len(found)) for x in sample.points))

    def best(self, merge: Merge) -> Order | None:
        if not self.orders:
            return None
        sums = merge.sums(self._prefix, equal_runs(len(self._prefix) - 1, 1), self._epilogue)
        gains = _gains(merge, self._sample, sums.reshape(len(self.orders), -1))
        return self.orders[gains.argmax()] if gains.max() > _PROMISING else None


def _replayed(merge: Merge, order: Order | None, runs: Array, sample: Sample) -> Prediction:
    terms = sample.products()
    if order:
        terms = dict(dealt(terms, (order.group,)))[order]
    prefix = prefix_sums(terms)
    (sums,) = merge.sums(prefix, runs[None], sample.epilogue)
    totals = prefix[ends_of(runs, terms.shape[1])].T
    largest = np.abs(np.diff(totals, prepend=0) if not merge.totals else totals).max(axis=1)
    largest += np.abs(sample.sizes.start) if merge.after == "addends" else 0.0
    return sample.finished(sums, sample.error + _FLIPS * spacing(largest, merge.format))


def _on(unit: UnitModel, sample: Sample) -> Prediction:
    """Such units differ in small ways, so this one's noise and a tenth of its loss are left open."""
    sums = on_unit(accumulate_pairs, sample.a, sample.b, unit, compute_mode(None)).astype(np.float64)
    noise = unit.product_cut * math.sqrt(min(unit.chain or math.inf, sample.sizes.k)) * sample.sizes.running()
    return sample.finished(sums, sample.error + 0.1 * np.abs(sums - sample.sums) + noise)


def _unchanged(sample: Sample) -> Prediction:
    return sample.finished(sample.sums)


def _blurred(format: Format, sample: Sample) -> Prediction:
    return sample.finished(sample.sums, sample.error + BLUR * format.unit_roundoff * sample.sizes.running())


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
