"""Testing hypotheses on elements that had no part in proposing them.

The witnesses are 32 to 96 random wrong elements, and the worst ones both against the limit and in ulps. A
hypothesis that needs no products must reproduce up to 2,048 more. An element's evidence is log₂ of its
distance from the correct value over its distance from the recomputed one, each plus half an ulp. A fitted
hypothesis earns nothing from its clues, or from copies of them. Where a truncated output would do as well,
any other cause must match 85% of the elements to the bit. Only a factor, an offset or the values of C may be
scattered among right elements, and only if they match to 5 bits each.

Some cheaper arithmetics cannot be replayed. f32 sums in place of f64, and narrow partial sums in an unknown
order, are known by leaving more trailing zero bits than chance gives; partial sums must also err by more than
one rounding to those bits could. Truncated ones resemble any small shortfall, so they must match 85% of the
clues to the bit. An approximate tanh's bound must cover every witness, 16 different elements must need it,
and 8 that it hardly moves must vouch for the sums. Whatever can be replayed wins over it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis, Proposer
from gemmcheck.diagnosis.regions import Region, everything
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.diagnosis.severity import severities
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.rounding import round_to, rounded_range, spacing
from gemmcheck.limits.replay import furthest_out
from gemmcheck.tiling import spans

_PRODUCTS_AT_ONCE = 2**21
_SCREEN, _BROAD, _WORST = 6, 1024, 4
_FINALISTS = 6  # of one proposer
# The evidence that a name needs, in bits. Some hundreds of gross faults are tried, so they need 8 more.
_NEEDED = {"suspicious": 10.0, "likely_bug": 18.0}
_NON_FINITE_BITS = 18.0  # for a NaN or an infinity exactly where one is predicted
_SHARP_BITS = 5.0  # per element: so close a match that no neighbour needs to confirm it
_MOSTLY_OPEN = 0.1  # the share of elements that an address outside its tensor may leave untested
_OUTLIER = 2.0  # times the worst error that a hypothesis accounts for
_FEWEST_VALUES = 4
_SIGMAS = 3.0
_RIVALLING = 0.5  # of the best hypothesis's bits
_TO_THE_BIT = 0.85  # of the witnesses
_ALIKE_BITS = 16  # that two changes share, if they count as one
_MOST_WEIGHT = 8.0  # of a right element against a wrong one, where few are wrong
_SMALL_REGION = 32  # elements, too few to be a part of the output that has its own arithmetic


@dataclass(frozen=True)
class Confirmed:
    hypothesis: Hypothesis
    bits: float
    decisive: bool  # whether no other hypothesis could do much better
    outliers: Array | None  # marks the elements that something worse has happened to
    by_place: dict[int, float]  # what each element adds to `bits`
    halves_mismatches: bool

    def beats(self, other: "Confirmed") -> bool:
        """By a margin and, if it was picked from more alternatives, by more than chance would give it."""
        if not self.bits > other.bits + 3 + 0.02 * other.bits:
            return False
        if self.hypothesis.vague and not other.hypothesis.vague and other.outliers is None:
            return False
        if self.hypothesis.choices <= other.hypothesis.choices:
            return True
        leads = np.array([bits - other.by_place.get(place, 0.0) for place, bits in self.by_place.items()])
        return bool(leads.sum() > _SIGMAS * np.linalg.norm(leads))


@dataclass(frozen=True)
class _Score:
    """For each of some elements, whether a hypothesis reproduces it, and by how many bits it gets closer."""

    places: Array
    reproduced: Array
    bits: Floats
    exact: Array
    identity: Array  # equal for elements with the same output and the same reference
    sums: Floats
    change: Floats  # what the hypothesis adds to the reference

    def __getitem__(self, chosen: Array) -> "_Score":
        return _Score(*(array[chosen] for array in vars(self).values()))


class Holdout:
    """The samples that are drawn from one set of wrong elements, and from the right ones among them."""

    def __init__(self, failure: Failure, mask: Array, region: Region) -> None:
        self._failure, self._mask, self._region = failure, mask, region
        self._rng = np.random.default_rng(0)
        self._affordable = max(8, _PRODUCTS_AT_ONCE // max(1, failure.operation.k)) // 2 * 2
        places = np.flatnonzero(mask)
        drawn = places[self._rng.choice(len(places), min(len(places), 2 * _BROAD), replace=False)]
        self._clue_places, self._held_out = drawn[::2], drawn[1::2]
        close = self._clue_places[: min(self._affordable, 64)]
        self._clues = Clues(failure, region, Sample.at(failure, close), Sample.at(failure, self._clue_places))
        self._screen = Sample.at(failure, drawn[:_SCREEN])
        self._witness_count = int(np.clip(self._affordable, 32, 96))

    def best(self, proposers: Iterable[Proposer]) -> Confirmed | None:
        """The hypothesis with the most evidence, if any has enough. In a near tie, the first stands.

        Chance helped to put marginal mismatches where they are, so the true cause need not halve their
        errors. It is enough that a rival does.
        """
        best, is_named, found = None, False, []
        for proposer in proposers:
            for hypothesis in self._finalists(proposer(self._clues)):
                if confirmed := self._confirmed(hypothesis):
                    best = confirmed if best is None or confirmed.beats(best) else best
                    is_named |= confirmed.halves_mismatches
                    found.append(confirmed)
            if best and best.decisive and is_named:
                break
        if best is None or not is_named:
            return None
        if best.hypothesis.fitted and best.hypothesis.kind == "scale" and not best.decisive:
            return _unless_drift(best, found)
        sums = self._clues.broad.sums
        is_one_sum = len(sums) >= _SMALL_REGION and len(np.unique(sums)) < _FEWEST_VALUES
        if is_one_sum and best.hypothesis.verdict == "suspicious" and not best.hypothesis.hedged:
            return _rivalled(best, [x for x in found if x.hypothesis.kind != best.hypothesis.kind])
        return best

    def _finalists(self, hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
        # A few elements that are left over from another fault have no arithmetic of their own.
        left_over = self._region.count < min(_SMALL_REGION, self._failure.comparison.mismatches)
        tried = [
            (x, x.predict(self._screen))
            for x in hypotheses
            if not (x.fitted and len(self._held_out) < 2) and not (left_over and x.verdict == "suspicious")
        ]
        if not tried:
            return []
        reproduced, gains, _ = _compared(
            np.stack([predicted for _, predicted in tried], axis=1), self._screen
        )
        rows = zip(tried, reproduced.mean(axis=1), gains.sum(axis=1), strict=True)
        passed = [(x, bits) for (x, _), share, bits in rows if share >= 0.5 and (bits > 0 or x.fingerprint)]
        # One that rests on a fingerprint gains no bits, and would lose its place to any lucky guess.
        ranking = np.argsort([-np.inf if x.fingerprint else -bits for x, bits in passed], kind="stable")
        return [passed[index][0] for index in sorted(ranking[:_FINALISTS])]

    def _confirmed(self, hypothesis: Hypothesis) -> Confirmed | None:
        if hypothesis.fingerprint and not hypothesis.fingerprint(self._broad):
            return None
        suspects = self._suspects(hypothesis, self._witnesses)
        explained = suspects[suspects.reproduced]
        if 2 * len(explained.places) < len(suspects.places):
            return None
        if not hypothesis.fingerprint and not self._discriminates(hypothesis, explained):
            return None
        if self._is_no_better_than_truncation(hypothesis):
            return None
        sharp = explained.bits.mean() >= _SHARP_BITS and bool(np.isfinite(explained.identity).any())
        controls = self._spared(hypothesis, explained)
        if controls is None and not (hypothesis.patchy and sharp):
            return None
        if hypothesis.cheap:
            suspects = self._suspects(hypothesis, [*self._witnesses, self._broad])
        outliers = None
        if not suspects.reproduced.all() and (outliers := self._outliers(suspects)) is None:
            return None
        mismatches = explained.bits[self._failure.comparison.ratios.flat[explained.places] > 1]
        halves = bool(hypothesis.fingerprint or mismatches.sum() >= len(mismatches))
        if outliers is not None and not halves:
            return None
        # A rounding that gives most elements to the bit is there, though the kernel's noise tipped the worst.
        halves |= bool(sharp and hypothesis.cheap and not hypothesis.fitted and explained.exact.mean() > 0.5)
        by_place = {} if hypothesis.fingerprint else self._weighed(explained, controls)
        bits = sum(by_place.values()) - math.log2(hypothesis.choices) if by_place else 0.0
        hits = explained.exact | (explained.bits > _SHARP_BITS)
        left_open = ~hits & (explained.bits == 0) & (hypothesis.kind == "indexing")
        faultless = bool((hits | left_open).all() and left_open.mean() < _MOSTLY_OPEN)
        complete = outliers is None and controls is not None and bool(controls.bits.sum() >= 0)
        if _are_copies(explained):
            hypothesis = replace(hypothesis, hedged=True)
        return Confirmed(hypothesis, bits, faultless and complete, outliers, by_place, halves)

    def _is_no_better_than_truncation(self, hypothesis: Hypothesis) -> bool:
        """Any shortfall gives the worst elements of a truncated output, so the others must decide too."""
        if hypothesis.kind == "output_rounding" or not self._failure.looks_truncated:
            return False
        groups = self._witnesses, self._bystanders[0]
        return any(_scored(hypothesis, x).exact.mean() < _TO_THE_BIT for x in groups if len(x[0]))

    def _weighed(self, explained: _Score, controls: _Score | None) -> dict[int, float]:
        """Right elements count by their share of the region: the worst few favour any bias their way."""
        by_place = dict(zip(explained.places.tolist(), explained.bits.tolist(), strict=True))
        if controls is None or not len(controls.places):
            return by_place
        odds = self._region.size / self._region.count - 1
        weight = np.clip(odds * len(explained.places) / len(controls.places), 1, _MOST_WEIGHT)
        return by_place | dict(zip(controls.places.tolist(), (weight * controls.bits).tolist(), strict=True))

    def _suspects(self, hypothesis: Hypothesis, samples: Sequence[Sample]) -> _Score:
        score = _scored(hypothesis, samples)
        return score[self._mask.flat[score.places]]

    def _discriminates(self, hypothesis: Hypothesis, explained: _Score) -> bool:
        """Whether it halves the errors or better, on more elements than chance would."""
        if explained.bits.mean() < 1:
            return False
        needed = _NEEDED[hypothesis.verdict] + math.log2(hypothesis.choices)
        return self._evidence(hypothesis, explained) >= needed

    def _evidence(self, hypothesis: Hypothesis, explained: _Score) -> float:
        """A fit earns nothing from its clues, nor from the copies of them that constant inputs make."""
        if not hypothesis.fitted:
            return float(explained.bits.sum())
        fresh = explained[~np.isin(explained.places, self._clue_places)]
        return float(np.sort(_distinct_bits(fresh))[:-1].sum())

    def _spared(self, hypothesis: Hypothesis, explained: _Score) -> _Score | None:
        """The hypothesis's score on elements that came out right. None if it would spoil one."""
        small = hypothesis.verdict == "suspicious" and self._region.count < _SMALL_REGION
        # Many a fault ends in NaN, so NaNs alone prove nothing unless the elements around them agree.
        featureless = not np.isfinite(explained.identity).any() and hypothesis.kind != "non_finite"
        few, many = self._bystanders if hypothesis.everywhere or small or featureless else self._neighbours
        if featureless and not len(many):
            return None
        ratios = self._failure.comparison.ratios
        scores = [_scored(hypothesis, samples) for samples in ([few, [many]] if hypothesis.cheap else [few])]
        scores = [score[ratios.flat[score.places] <= 1] for score in scores]
        return scores[0] if all(score.reproduced.all() for score in scores) else None

    def _outliers(self, suspects: _Score) -> Array | None:
        """Elements far worse than any that is explained, if all the unexplained ones are such."""
        measures = self._severities.reshape(2, -1)
        bounds = _OUTLIER * measures[:, suspects.places[suspects.reproduced]].max(axis=1, keepdims=True)
        outliers = (measures > bounds).any(axis=0)
        missed = suspects.places[~suspects.reproduced]
        return outliers.reshape(self._mask.shape) if outliers[missed].all() else None

    @cached_property
    def _severities(self) -> Array:
        return severities(self._failure, self._mask)

    @cached_property
    def _witnesses(self) -> list[Sample]:
        """The worst elements and random ones; every one, if there are few."""
        ordinary = np.concatenate([self._held_out, self._clue_places])[: self._witness_count]
        if len(ordinary) == self._region.count:
            return self._in_parts(ordinary)
        worst = [furthest_out(measure, _WORST, above=0) for measure in self._severities]
        places = [np.ravel_multi_index(points, self._mask.shape) for points in worst]
        return self._in_parts(np.unique(np.concatenate([ordinary, *places])))

    @cached_property
    def _broad(self) -> Sample:
        return Sample.at(self._failure, np.concatenate([self._held_out, self._clue_places]))

    @cached_property
    def _neighbours(self) -> tuple[list[Sample], Sample]:
        return self._controls(self._region)

    @cached_property
    def _bystanders(self) -> tuple[list[Sample], Sample]:
        return self._controls(everything(self._mask.shape, 0))

    def _controls(self, region: Region) -> tuple[list[Sample], Sample]:
        """Elements of the region that pass: as many as can be recomputed, and many more."""
        points = region.draw(_BROAD, self._rng)
        passes = self._failure.comparison.ratios[points] <= 1
        places = self._rng.permutation(np.unique(np.ravel_multi_index(points, self._mask.shape)[passes]))
        return self._in_parts(places[: self._witness_count * 2 // 3]), Sample.at(self._failure, places)

    def _in_parts(self, places: Array) -> list[Sample]:
        parts = spans(len(places), self._affordable) or [slice(0)]
        return [Sample.at(self._failure, places[part]) for part in parts]


def _unless_drift(best: Confirmed, found: list[Confirmed]) -> Confirmed | None:
    """The best of those found, with its rival; None if it may be just the unit's drift.

    Where the products have one sign, a fitted factor or offset gains bits by taking up that drift.
    """
    halving = [x for x in found if x.halves_mismatches and not x.hypothesis.fingerprint]
    tails = [x for x in halving if x.hypothesis.kind == "k_range" and not x.hypothesis.fitted]
    return _rivalled(best, tails) if halving else None


def _rivalled(best: Confirmed, others: list[Confirmed]) -> Confirmed:
    """The best, with the first of the others that has comparable evidence as its rival."""
    for other in others:
        if other.outliers is None and other.bits > _RIVALLING * best.bits:
            return replace(best, hypothesis=replace(best.hypothesis, rival=other.hypothesis.claim))
    return best


def _are_copies(score: _Score) -> bool:
    """Whether the elements are a few values over and over, as with constant inputs.

    Different addends tell nothing new of a fault that changes equal sums by an equal amount.
    """
    fractions, exponents = np.frexp(score.change)
    changes = np.ldexp(np.rint(fractions * 2**_ALIKE_BITS), exponents - _ALIKE_BITS)
    values = min(len(np.unique(x)) for x in (score.identity, score.sums + 1j * changes))
    return values < min(_FEWEST_VALUES, len(score.places)) and bool(np.isfinite(score.identity).any())


def _distinct_bits(score: _Score) -> Floats:
    return np.asarray(score.bits[np.unique(score.identity, return_index=True)[1]])


def _scored(hypothesis: Hypothesis, samples: Sequence[Sample]) -> _Score:
    columns = zip(*(_judged(hypothesis, sample) for sample in samples), strict=True)
    return _Score(*map(np.concatenate, columns))


def _judged(hypothesis: Hypothesis, sample: Sample) -> tuple[Array, ...]:
    predicted = hypothesis.predict(sample) if len(sample) else np.empty((3, 0))
    places = np.ravel_multi_index(sample.points, sample.failure.d.shape)
    identity = sample.d + 1j * sample.centre
    return places, *_compared(predicted, sample), identity, sample.sums, predicted[1] - sample.centre


def _compared(predicted: Floats, sample: Sample) -> tuple[Array, Floats, Array]:
    """A score's `reproduced`, `bits` and `exact`, for one prediction or for [3, hypotheses, elements]."""
    format, d = sample.failure.format, sample.d
    rounded = np.where(np.isfinite(predicted), round_to(predicted, format), predicted)
    low, high = np.fmin.reduce(rounded), np.fmax.reduce(rounded)
    if format.rounding == "stochastic":
        low, high = rounded_range(np.fmin.reduce(predicted), np.fmax.reduce(predicted), format)
    within = (low <= d) & (d <= high)
    reproduced = within | (np.isnan(d) & np.isnan(rounded).any(axis=0))
    grain = spacing(np.maximum(np.abs(d), np.abs(sample.correct)), format) / 2
    bits = np.log2((np.abs(d - sample.correct) + grain) / (np.abs(d - rounded[1]) + grain))
    foreseen = (d == rounded[1]) | (np.isnan(d) & np.isnan(rounded[1]))
    is_correct = (d == sample.correct) | (np.isnan(d) & np.isnan(sample.correct))
    surprising = foreseen & ~is_correct & ~np.isnan(sample.centre)
    bits = np.where(np.isfinite(bits), bits, np.where(surprising, _NON_FINITE_BITS, 0.0))
    return reproduced, bits, foreseen
