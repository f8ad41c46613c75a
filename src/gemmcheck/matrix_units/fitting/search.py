"""Searching the family for a model that reproduces every observed output.

The trials are taken shortest first, since a short sum depends on few parameters. When the model at hand
gets outputs wrong, some of them join a sample, and parameters are changed one at a time (hill climbing) until
the model passes every sample so far. Where that leads nowhere, it starts again from each rule in turn.
"""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import cycle

import numpy as np
from numpy.random import Generator

from gemmcheck.matrix_units.fitting.family import PARAMETERS, starting_points, varied
from gemmcheck.matrix_units.fitting.trials import Inputs, ProbeTrial
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.matrix_units.steps import Indices

_DRAW = 32  # outputs that join a sample at a time
_MOST_REVISIONS = 60
_JUMPS = 2  # per parameter
_OPTIMA_TO_JUMP_FROM = 4

_Score = tuple[int, float]  # samples from the first failed one on, and the misfit on that; less is better
_PERFECT = (0, 0.0)


def fit(
    inputs: Inputs, trials: Sequence[ProbeTrial], rng: Generator, guess: UnitModel | None
) -> UnitModel | None:
    """A model that gives every output of every trial, if one is found."""
    ordered = sorted(trials, key=lambda trial: trial.reach)
    model = guess or starting_points(inputs)[0]
    chosen: dict[int, Indices] = {}
    turns = cycle(enumerate(ordered))
    index, trial = next(turns)
    for _ in range(_MOST_REVISIONS):
        for _ in ordered:
            chosen.setdefault(index, rng.permutation(trial.d.size)[:_DRAW])
            if len(missed := np.flatnonzero(trial.missed_by(model))):
                break
            index, trial = next(turns)
        else:
            return model
        chosen[index] = np.union1d(chosen[index], rng.permutation(missed)[:_DRAW])
        samples = _Samples(inputs, [ordered[number].pairs(outputs) for number, outputs in chosen.items()])
        if (revised := samples.passing_model(model)) is None:
            break
        model = revised
    return None


class _Samples:
    """A few outputs of each trial, on which a model is quickly tried."""

    def __init__(self, inputs: Inputs, samples: list[ProbeTrial]) -> None:
        self._inputs, self._samples = inputs, samples
        self._misfits: dict[tuple[UnitModel, int], float] = {}

    def passing_model(self, guess: UnitModel) -> UnitModel | None:
        return next((model for model in self._local_optima(guess) if self._score(model) == _PERFECT), None)

    def _local_optima(self, guess: UnitModel) -> Iterator[UnitModel]:
        """Where climbs end, the likeliest first."""
        optima = [self._climb(guess)]
        yield optima[0]
        yield from map(self._climb, self._jumps(optima[0]))
        for start in starting_points(self._inputs):
            optima.append(self._climb(start))
            yield optima[-1]
        for optimum in sorted(dict.fromkeys(optima), key=self._score)[:_OPTIMA_TO_JUMP_FROM]:
            yield from map(self._climb, self._jumps(optimum))

    def _climb(self, model: UnitModel) -> UnitModel:
        """Takes the best change of any one parameter, for as long as that helps."""
        while (score := self._score(model)) != _PERFECT:
            failed, best = self._first_failed(model), model
            for parameter in PARAMETERS:
                for other in varied(model, parameter, self._samples[failed].reach, self._inputs):
                    if self._misfit(other, failed) < score[1]:
                        best = min(best, other, key=self._score)
                    if self._score(best) == _PERFECT:
                        return best
            if best == model:
                break
            model = best
        return model

    def _jumps(self, model: UnitModel) -> Iterator[UnitModel]:
        """The changes that suit the failed sample best, whatever they do to earlier ones.

        They get out of a dead end in which two parameters have to change together.
        """
        failed = self._first_failed(model)
        for parameter in PARAMETERS:
            others = set(varied(model, parameter, self._samples[failed].reach, self._inputs)) - {model}
            yield from nsmallest(_JUMPS, others, key=lambda other: (self._misfit(other, failed), str(other)))

    def _first_failed(self, model: UnitModel) -> int:
        return len(self._samples) - self._score(model)[0]

    def _score(self, model: UnitModel) -> _Score:
        count = len(self._samples)
        misfits = ((count - index, self._misfit(model, index)) for index in range(count))
        return next((score for score in misfits if score[1]), _PERFECT)

    def _misfit(self, model: UnitModel, index: int) -> float:
        """1 for each wrong output, and up to 1 more by how many of its bits are wrong."""
        if (model, index) not in self._misfits:
            sample = self._samples[index]
            ours, theirs = sample.predicted(model).astype(np.float64), sample.d
            wrong = ours != theirs
            gaps = np.abs(ours[wrong] - theirs[wrong]) / (np.abs(ours[wrong]) + np.abs(theirs[wrong]))
            self._misfits[model, index] = float(np.sum(2 + np.log2(gaps) / 26))
        return self._misfits[model, index]
