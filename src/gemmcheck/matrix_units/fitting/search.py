"""Searching the family for a model that reproduces every observed output.

The trials are taken shortest first, since a short sum depends on few parameters. When the model at hand
gets outputs wrong, some of them become a lesson, and parameters are changed one at a time until the model
passes every lesson so far. Where that leads nowhere, the search starts again from each rule in turn.
"""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import cycle

import numpy as np
from numpy.random import Generator

from gemmcheck.matrix_units.fitting.family import PARAMETERS, starting_points, varied
from gemmcheck.matrix_units.fitting.trials import Inputs, Trial
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.matrix_units.steps import Indices

_SAMPLE = 32  # outputs that join a lesson at a time
_MOST_REVISIONS = 60
_LEAPS = 2  # per parameter
_LEAPING_SUMMITS = 4

Standing = tuple[int, float]  # lessons from the first failed one on, and the misfit on that; less is better
_PERFECT = (0, 0.0)


def fit(inputs: Inputs, trials: Sequence[Trial], rng: Generator, guess: UnitModel | None) -> UnitModel | None:
    """A model that gives every output of every trial, if one is found."""
    ordered = sorted(trials, key=lambda trial: trial.reach)
    model = guess or starting_points(inputs)[0]
    chosen: dict[int, Indices] = {}
    turns = cycle(enumerate(ordered))
    index, trial = next(turns)
    for _ in range(_MOST_REVISIONS):
        for _ in ordered:
            chosen.setdefault(index, rng.permutation(trial.d.size)[:_SAMPLE])
            if len(missed := np.flatnonzero(trial.missed_by(model))):
                break
            index, trial = next(turns)
        else:
            return model
        chosen[index] = np.union1d(chosen[index], rng.permutation(missed)[:_SAMPLE])
        lessons = _Lessons(inputs, [ordered[number].pairs(outputs) for number, outputs in chosen.items()])
        if (revised := lessons.passed_by(model)) is None:
            break
        model = revised
    return None


class _Lessons:
    """A few outputs of each trial, on which a model is quickly tried."""

    def __init__(self, inputs: Inputs, lessons: list[Trial]) -> None:
        self._inputs, self._lessons = inputs, lessons
        self._misfits: dict[tuple[UnitModel, int], float] = {}

    def passed_by(self, guess: UnitModel) -> UnitModel | None:
        return next((model for model in self._summits(guess) if self._standing(model) == _PERFECT), None)

    def _summits(self, guess: UnitModel) -> Iterator[UnitModel]:
        """Where climbs end, the likeliest first."""
        summits = [self._climb(guess)]
        yield summits[0]
        yield from map(self._climb, self._leaps(summits[0]))
        for start in starting_points(self._inputs):
            summits.append(self._climb(start))
            yield summits[-1]
        for summit in sorted(dict.fromkeys(summits), key=self._standing)[:_LEAPING_SUMMITS]:
            yield from map(self._climb, self._leaps(summit))

    def _climb(self, model: UnitModel) -> UnitModel:
        """Takes the best change of any one parameter, for as long as that helps."""
        while (standing := self._standing(model)) != _PERFECT:
            failed, best = self._first_failed(model), model
            for parameter in PARAMETERS:
                for other in varied(model, parameter, self._lessons[failed].reach, self._inputs):
                    if self._misfit(other, failed) < standing[1]:
                        best = min(best, other, key=self._standing)
                    if self._standing(best) == _PERFECT:
                        return best
            if best == model:
                break
            model = best
        return model

    def _leaps(self, model: UnitModel) -> Iterator[UnitModel]:
        """The changes that suit the failed lesson best, whatever they do to earlier ones.

        They get out of a dead end in which two parameters have to change together.
        """
        failed = self._first_failed(model)
        for parameter in PARAMETERS:
            others = set(varied(model, parameter, self._lessons[failed].reach, self._inputs)) - {model}
            yield from nsmallest(_LEAPS, others, key=lambda other: (self._misfit(other, failed), str(other)))

    def _first_failed(self, model: UnitModel) -> int:
        return len(self._lessons) - self._standing(model)[0]

    def _standing(self, model: UnitModel) -> Standing:
        count = len(self._lessons)
        misfits = ((count - index, self._misfit(model, index)) for index in range(count))
        return next((standing for standing in misfits if standing[1]), _PERFECT)

    def _misfit(self, model: UnitModel, index: int) -> float:
        """1 for each wrong output, and up to 1 more by how many of its bits are wrong."""
        if (model, index) not in self._misfits:
            lesson = self._lessons[index]
            ours, theirs = lesson.predicted(model).astype(np.float64), lesson.d
            wrong = ours != theirs
            gaps = np.abs(ours[wrong] - theirs[wrong]) / (np.abs(ours[wrong]) + np.abs(theirs[wrong]))
            self._misfits[model, index] = float(np.sum(2 + np.log2(gaps) / 26))
        return self._misfits[model, index]
