"""A loop along k that ran past its end, and added in whatever follows the operands' rows in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.loads import memory_of
from gemmcheck.diagnosis.hypotheses.sides import Side, sides_of
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.formats.catalog import Array, Floats

_ANCHORS, _SPARE = 192, 12  # lines that the other operand's values are fitted to; how many must be left over
_TRIED = 8  # lines of the other operand, on which the overrun's length is measured
_STANDS_OUT = 8  # times the variance of what is left


@dataclass(frozen=True)
class _Continuation:
    """What follows one operand's lines is known. What follows the other's is fitted to the output."""

    side: Side
    start: int  # the step from which it goes on

    def values(self, batches: Array, lines: Array, steps: int) -> Floats:
        """[..., steps]; NaN where they lie beyond the operand."""
        memory, k = memory_of(self.side), self.start + np.arange(steps)
        indices = {"batch": batches[..., None], self.side.line: lines[..., None], "k": k}
        return memory.decoded(memory.addresses(indices))

    def equations(self, sample: Sample, steps: int) -> tuple[Floats, Floats]:
        """The continuations and residuals of the others in each element's line, over their noise."""
        anchors = np.arange(min(_ANCHORS, self.side.numbers.shape[1]))
        others, is_own = sample.along(self.side.axis, anchors)
        residual, uncertainty = others.residual
        values = self.values(others.points[0], others.points[self.side.axis], steps)
        noise = uncertainty + 2 * others.error + 2.0**-60 * np.abs(residual)
        rows = np.column_stack([values, residual]) / noise[:, None]
        rows[~np.isfinite(rows).all(axis=1) | is_own] = 0
        rows = rows.reshape(len(sample), len(anchors), -1)
        return rows[..., :-1], rows[..., -1]

    def length(self, sample: Sample) -> int:
        """How many steps leave no more than noise, the last of which is needed. 0 if none do."""
        told = np.count_nonzero(self.equations(sample, 1)[1], axis=1)
        if (steps := int(told.min()) - _SPARE) < 1:
            return 0
        values, residuals = self.equations(sample, steps)
        spare = np.count_nonzero(residuals, axis=1).mean() - steps
        squares = np.zeros(steps + 1)  # what each further step explains; then the rest
        for rows in np.dstack([values, residuals]):
            squares += np.square(np.asarray(np.linalg.qr(rows, mode="r"))[:, -1]) / len(sample)
            if spare < _SPARE / 2 or not squares[-1] < spare:
                return 0
        return int(
            np.flatnonzero(np.r_[True, squares[:-1] > _STANDS_OUT * max(squares[-1] / spare, 0.01)])[-1]
        )

    def predict(self, steps: int, sample: Sample) -> Prediction:
        values, residuals = self.equations(sample, steps)
        own = self.values(sample.points[0], sample.points[self.side.axis], steps)
        grams = values.mT @ values
        ridge = 1e-14 * np.trace(grams, axis1=1, axis2=2)[:, None, None] + np.finfo(float).tiny
        solved = np.linalg.solve(grams + ridge * np.eye(steps), np.nan_to_num(own)[..., None])
        shares = (values @ solved)[..., 0]  # of each other element's residual, in this one's
        error = 2 * sample.error + 4 * np.linalg.norm(shares, axis=1)
        prediction = sample.finished(sample.sums + (shares * residuals).sum(axis=1), error)
        unknown = np.isnan(own).any(axis=1) | (np.count_nonzero(residuals, axis=1) < steps + _SPARE / 2)
        return sample.leaving_open(prediction, unknown)


def past_k(clues: Clues) -> Iterator[Hypothesis]:
    failure, k = clues.failure, clues.failure.operation.k
    if failure.width > 1 or k < 2 or clues.in_patches:
        return
    places = np.ravel_multi_index(clues.broad.points, failure.d.shape)[:_TRIED]
    for side in (
        x for x in sides_of(clues) if x.whole.scales is None and x.numbers.strides[2] == x.numbers.itemsize
    ):
        continuation, sample = _Continuation(side, k), Sample.at(failure, places)
        # Where all steps are alike, as in constant or periodic inputs, the first ones fit just as well.
        if (steps := continuation.length(sample)) and not 0 < _Continuation(side, 0).length(
            sample
        ) <= steps + 1:
            added = f"k = {k} was" if steps == 1 else f"steps up to k = {k + steps - 1} were"
            claim = f"the loop ran past the end of k: {added} added in too"
            yield Hypothesis(
                "k_range", claim, partial(continuation.predict, steps), fitted=True, everywhere=True
            )
