"""The formulas by which an estimate of some elements best matches a tensor's memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from gemmcheck.diagnosis.addressing.formula import Formula, Indices
from gemmcheck.diagnosis.addressing.memory import Memory
from gemmcheck.diagnosis.addressing.window import Spread
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.tiling import round_up

_NEAR, _FAR = 2**17, 2**20  # addresses among which the first lines are sought, and the second tile
_LINES = 4  # after the first, whose places give the stride
_SMALLEST_TILE, _LARGEST_TILE = 16, 256
_KEPT = 3
_SIGMAS = 3
_Spectra = tuple[int, int, Array, Array]


def _size(formula: Formula) -> int:
    return formula.free + bool(formula.tile) + formula.wraps


@dataclass(frozen=True)
class Search:
    """`estimate` and `weights` are matrices, to which `indices` broadcast. The estimate is centred."""

    memory: Memory
    indices: Indices
    estimate: Floats
    weights: Floats
    spread: Spread  # of the tensor's values
    blank: float = np.nan  # a value in memory that says nothing
    _known: dict[Formula, Floats] = field(default_factory=dict)
    _transformed: dict[int, _Spectra] = field(default_factory=dict)

    def formulas(self, axes: list[str]) -> list[Formula]:
        """The best few for these axes, if they do better than the right one; the simplest first."""
        if not (0 < self.spread.bound < np.inf and 0 < self._expected.sum() < np.inf):
            return []
        gains = {formula: self.gain(formula) for axis in axes for formula in self._candidates(axis)}
        margin = 1e-6 * self._expected.sum()
        better = sorted((x for x in gains if gains[x] > gains[x.right] + margin), key=lambda x: -gains[x])
        # Where results overwrite each other, a simpler formula may be the true one although it gains less.
        best_of_size = {_size(x): x for x in better[::-1]}
        kept = dict.fromkeys([*better[:_KEPT], *best_of_size.values()])
        return sorted(kept, key=lambda x: (_size(x), -gains[x]))

    def gain(self, formula: Formula) -> float:
        return float(self._gains(formula).sum())

    @property
    def reach(self) -> int:
        """How many values each number of a formula is chosen from."""
        return min(len(self.memory.values), _FAR)

    def _candidates(self, axis: str) -> Iterator[Formula]:
        right = self.memory.axes[axis]
        untiled = sorted(dict.fromkeys(self._untiled(right)), key=lambda x: -self._holds_for(x)[1])
        for base in dict.fromkeys([right, *untiled[:2]]):
            for formula in (base, *self._tiled(base)):
                yield formula
                if axis != "k" and formula.is_index and formula.free:
                    yield replace(formula, wraps=True)

    def _untiled(self, right: Formula) -> Iterator[Formula]:
        """Where the first line was found gives the start, and where the next few were gives the step."""
        count, holds = self.indices[right.axis].size, self._holds_for(right)[0]
        if holds >= _SMALLEST_TILE // 2:
            return
        of_line = cache(lambda line: self._matches(right, line, line + 1))
        starts = [0, *self._peaks(of_line(0), 1), *self._peaks(self._matches(right, 0, _SMALLEST_TILE), 1)]
        shifts = np.arange(len(of_line(0)), dtype=np.int32)
        for start in (x for x in dict.fromkeys(starts) if abs(x) < self.reach):
            yield from (replace(right, start=start, step=step) for step in (right.stride, 0))
            lines = () if self._starts_elsewhere(replace(right, start=start)) else range(1, count)[:_LINES]
            matches = [of_line(line).take(start + line * shifts, mode="wrap") for line in lines]
            for found in (matches[0], np.sum(matches, axis=0)) if matches else ():
                yield from (replace(right, start=start, step=right.stride + x) for x in self._peaks(found, 1))

    def _tiled(self, base: Formula) -> Iterator[Formula]:
        """A tile ends where the formula stops holding, and where the next was found gives the jump."""
        count, holds = self.indices[base.axis].size, self._holds_for(base)[0]
        if base.step != base.stride and holds:  # the tiles themselves may be where they should
            tiles = range(_SMALLEST_TILE, min(count, _LARGEST_TILE + 1), _SMALLEST_TILE)
            yield from (base.tiled(tile, base.stride * tile) for tile in tiles)
        nearest = [multiple * round(holds / multiple) for multiple in (_SMALLEST_TILE, _SMALLEST_TILE // 2)]
        tiles_seen = [x for x in dict.fromkeys([*nearest, holds]) if 1 < x < count]
        shifts = (
            self._peaks(self._matches(base, tiles_seen[0], 2 * tiles_seen[0], _FAR), 2) if tiles_seen else []
        )
        for tile in tiles_seen:
            jumps = [] if tile % (_SMALLEST_TILE // 2) else [base.step * tile + x for x in shifts]
            tiled = (base.tiled(tile, jump) for jump in (0, *jumps))
            yield from (formula for formula in tiled if self._gains(formula)[tile : 2 * tile].sum() > 0)

    def _starts_elsewhere(self, formula: Formula) -> bool:
        """Whether the first line is plainly not where the formula has it."""
        indices, estimate, weights = self._of_lines(formula.axis, slice(1))
        values = self._centred(self.memory.addresses(indices, formula))
        products, squares = weights * values * estimate, weights * values**2
        noise = _SIGMAS * float(np.linalg.norm(products))
        return bool(products.size > 1 and products.sum() < min(noise, squares.sum() / 2 - noise))

    def _of_lines(self, axis: str, lines: slice) -> tuple[Indices, Floats, Floats]:
        """The indices, estimate and weights of some lines."""
        part = (lines, slice(None)) if self.indices[axis].shape[0] > 1 else (slice(None), lines)
        weights = np.broadcast_to(self.weights, self.estimate.shape)
        return {**self.indices, axis: self.indices[axis][part]}, self.estimate[part], weights[part]

    def _holds_for(self, formula: Formula) -> tuple[int, float]:
        """For how many lines from the first it matches, and what it gains on them."""
        gains = self._gains(formula) - 0.1 * self._expected.sum() / self.indices[formula.axis].size
        totals = np.concatenate([[0], gains.cumsum()])
        return int(totals.argmax()), float(totals.max())

    def _gains(self, formula: Formula) -> Floats:
        """For each line, how much closer to the estimate the values at these addresses are than 0 is."""
        if formula not in self._known:
            values = self._centred(self.memory.addresses(self.indices, formula))
            gains = self.weights * values * (2 * self.estimate - values)
            self._known[formula] = self._by_line(formula.axis, gains)
        return self._known[formula]

    def _matches(self, formula: Formula, first: int, stop: int, reach: int = _NEAR) -> Floats:
        """The gains of some lines together, for each shift of their addresses modulo the result's length."""
        origin, length, values, squares = self._spectra(min(reach, self.reach))
        indices, estimate, weights = self._of_lines(formula.axis, slice(first, stop))
        addresses = self.memory.addresses(indices, formula) - origin
        chosen = np.abs(addresses) < length
        weights, estimate = weights[chosen] / self.weights.max(), estimate[chosen] / self.spread.bound
        places = addresses[chosen] % length
        laid_out = np.array(
            [np.bincount(places, x, length) for x in (weights * estimate, weights)], np.float32
        )
        terms = np.fft.rfft(laid_out).conj()
        return np.fft.irfft(2 * terms[0] * values - terms[1] * squares, length)

    def _peaks(self, matches: Floats, count: int) -> list[int]:
        """The best shifts, each forwards and backwards. Where lines are long, noise alone makes none."""
        best = np.argpartition(matches, -count)[-count:] if count > 1 else np.array([matches.argmax()])
        if self.estimate.shape[1] > 1:
            best = best[matches[best] - matches.mean() > np.sqrt(2 * np.log(len(matches))) * matches.std()]
        return [int(shift) - back for shift in best for back in (0, len(matches))]

    def _by_line(self, axis: str, values: Floats) -> Floats:
        return np.asarray(values.sum(axis=int(self.indices[axis].shape[0] > 1)))

    def _centred(self, addresses: Array) -> Floats:
        values = self.memory.decoded(addresses)
        return self.spread.centred(np.where(values == self.blank, np.nan, values))

    @cached_property
    def _expected(self) -> Floats:
        """What each element gains, on average, by being found."""
        variance = np.square(self._centred(self.memory.addresses(self.indices))).mean()
        return np.asarray(np.broadcast_to(self.weights * variance, self.estimate.shape))

    def _spectra(self, reach: int) -> _Spectra:
        """The first address in reach, a length, and the transforms of the values and of their squares."""
        if reach not in self._transformed:
            first = int(self.memory.addresses(self.indices).min())
            origin = max(0, min(first, len(self.memory.values) - reach))
            values = self._centred(origin + np.arange(reach)) / self.spread.bound
            length = round_up(reach, 2 ** max(1, reach.bit_length() - 3))
            # The squares are padded with their mean, or else nothing would match better than the padding.
            rows = np.array([[0], [np.square(values).mean()]], np.float32).repeat(length, axis=1)
            rows[:, :reach] = values, np.square(values)
            spectra = np.fft.rfft(rows)
            self._transformed[reach] = origin, length, spectra[0], spectra[1]
        return self._transformed[reach]
