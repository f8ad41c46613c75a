"""Which of the cheaper kernels an output came from, and how sure that is.

The kernel is chosen on some elements that err, and tested on others. The evidence is:

- `bits`: it gives 85% of them to the bit, and misses a third as many as the declared arithmetic does, with or
  without a factor.
- `either`: it gives 98% of them, but a factor does nearly as well. Constants and coarse outputs do that.
- `trend`: the errors rise and fall with its own, beyond a factor, an offset and the declared unit's errors. A
  product's rounding depends on little but the running sum's exponent, so another order leaves much of it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from gemmcheck.diagnosis.cheaper.kernels import (
    Instruction,
    Kernel,
    declared_instruction,
    kernels_of,
    orders_of,
)
from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.rounding import rounded_range, spacing
from gemmcheck.limits.orders import CHAIN, Order
from gemmcheck.limits.replay import spread_out
from gemmcheck.limits.residuals import Controls, dot

Strength = Literal["bits", "either", "trend"]
_STRENGTHS = get_args(Strength)

_TELLING = 0.25  # of a limit, which few elements of a correct output reach
_FIRST, _CLUES, _WITNESSES, _FEWEST = 8, 32, 192, 16  # elements
_PRODUCTS = 2**22  # of the witnesses
_FINALISTS = 6
_REACH = 6  # times what a kernel errs by as one chain or in many runs, beyond which no order is tried
_MISSED, _HARDLY_MISSED, _LEAD = 0.15, 0.02, 6
_CORRELATION, _SIGMAS = 0.35, 4.5


@dataclass(frozen=True)
class Match:
    kernel: Kernel
    strength: Strength


@dataclass(frozen=True)
class _Elements:
    sample: Sample

    def outputs(self, sums: Floats) -> Floats:
        """Before their last rounding."""
        return self.sample.epilogue.apply(sums)

    def misses(self, sums: Floats) -> Array:
        """Narrow partial sums often add up to an exact tie, which must not pass for both neighbours."""
        outputs, d, format = self.outputs(sums), self.sample.d, self.sample.failure.format
        is_tie = (outputs / spacing(outputs, format) % 1 == 0.5) & (format.bits <= 16)
        slack = np.where(is_tie, 0.0, self._slack)
        low, high = rounded_range(outputs - slack, outputs + slack, format)
        return np.asarray(~((low <= d) & (d <= high)))

    def distance(self, sums: Floats) -> Floats:
        """For each row of sums, the mean logarithm of how far it is from giving the output; 0 if it does."""
        grain = self._slack + self.sample.half_ulp / 16
        beyond = np.abs(self.outputs(sums) - self.sample.d) - self.sample.half_ulp
        bits = np.nan_to_num(np.log2(2 + np.maximum(beyond, 0) / grain), nan=64.0, posinf=64.0)
        return np.asarray((self.misses(sums) * bits).mean(axis=-1))

    @cached_property
    def excess(self) -> Floats:
        """The least error that gives each output."""
        error = self.sample.d - self.sample.centre
        return np.asarray(np.sign(error) * np.maximum(np.abs(error) - self.sample.half_ulp, 0))

    @cached_property
    def _slack(self) -> Floats:
        """What the epilogue, and another order of f32 partial sums, may change."""
        sample = self.sample
        low, _, high = sample.finished(sample.sums, 2.0**-22 * sample.sizes.running())
        return np.asarray((high - low) / 2)


class Evidence:
    """The elements of one output that may bear the mark of a cheaper kernel."""

    def __init__(self, failure: Failure) -> None:
        self._failure, ratios = failure, failure.comparison.ratios.reshape(-1)
        stride = max(1, ratios.size // 2**16) | 1
        places = np.flatnonzero(ratios[::stride] > _TELLING) * stride
        count = _CLUES + int(np.clip(_PRODUCTS // failure.operation.k, _WITNESSES // 2, _WITNESSES))
        places = np.random.default_rng(0).choice(places, min(len(places), count), replace=False)
        drawn = Sample.at(failure, places)
        self._places = places = places[np.isfinite(drawn.half_ulp + drawn.centre)]
        clues = min(_CLUES, len(places) // 3)
        # Any strong bias gives the elements that erred its way, so ordinary ones have a say too.
        ordinary = np.ravel_multi_index(spread_out(failure.d.shape, 3 * _CLUES), failure.d.shape)
        parts = places[: min(_FIRST, clues)], np.r_[places[:clues], ordinary[::3]], places[clues:], ordinary
        self._first, self._clues, self._witnesses, self._ordinary = (
            _Elements(Sample.at(failure, x)) for x in parts
        )

    def best(self, instructions: list[Instruction]) -> Match | None:
        """The kernel with one of these instructions that the output is most like, if it is like any.

        One with a narrow merge is the larger claim, and wins only by stronger evidence.
        """
        if len(self._places) < _FEWEST:
            return None
        plain: dict[float, Kernel] = {}
        merging: dict[float, Kernel] = {}
        for distance, kernel in self._finalists(instructions):
            (merging if "reduction" in kernel.keywords else plain).setdefault(distance, kernel)
            if not distance and (0 in plain or not any(x.keywords for x in instructions)):
                break
        matches = (self._match(kernels[min(kernels)]) for kernels in (plain, merging) if kernels)
        return min(filter(None, matches), key=lambda x: _STRENGTHS.index(x.strength), default=None)

    def _finalists(self, instructions: list[Instruction]) -> Iterator[tuple[float, Kernel]]:
        """Each with its distance from the clues: those that give the first few, then the nearest others."""
        others: list[tuple[float, Kernel]] = []
        tries = [(x, order) for x in filter(self._is_within_reach, instructions) for order in self._orders(x)]
        for instruction, order in sorted(tries, key=lambda pair: pair[1] != CHAIN):
            if kernels := kernels_of(instruction, order, self._failure):
                first = self._distances(kernels, self._first)
                others += [(distance, x) for distance, x in first if distance]
                yield from self._distances([x for distance, x in first if not distance], self._clues)
        for _, kernel in sorted(others, key=lambda pair: pair[0])[:_FINALISTS]:
            yield from self._distances([kernel], self._clues)

    @staticmethod
    def _distances(kernels: list[Kernel], elements: _Elements) -> list[tuple[float, Kernel]]:
        distances = elements.distance(_sums(kernels, elements.sample)).tolist() if kernels else []
        return [*zip(distances, kernels, strict=True)]

    def _orders(self, instruction: Instruction) -> list[Order]:
        """Converted inputs leave their trend in any order, but equal sums have no trend."""
        if instruction.rounding and len(np.unique(self._clues.sample.sums)) > 1:
            return [CHAIN]
        return orders_of(instruction, self._failure)

    def _is_within_reach(self, instruction: Instruction) -> bool:
        elements, orders = self._first, orders_of(instruction, self._failure)
        kernels = (
            kernels_of(instruction, x, self._failure) for x in {CHAIN, max(orders, key=lambda x: x.lanes)}
        )
        sums = [_sums(each, elements.sample) for each in kernels if each]
        if not sums:
            return False
        errors = np.abs(elements.outputs(np.vstack(sums)) - elements.sample.centre)
        return bool(np.median(np.abs(elements.excess)) <= _REACH * np.nanmax(np.median(errors, axis=1)))

    def _match(self, kernel: Kernel) -> Match | None:
        elements, sample = self._witnesses, self._witnesses.sample
        sums, declared = kernel.sums(sample), Kernel(declared_instruction(self._failure)).sums(sample)
        missed = int(elements.misses(sums).sum())
        if missed <= _MISSED * len(sample) and self._spares_the_rest(kernel):
            gain = dot(sums, declared) / (dot(declared, declared) or 1)
            plain = int(elements.misses(np.array([declared, gain * declared])).sum(axis=1).min())
            if plain >= max(3 * missed, missed + _LEAD):
                return Match(kernel, "bits")
            # With a narrow merge to choose as well, some split gives nearly any value.
            is_close = "reduction" not in kernel.keywords and missed <= _HARDLY_MISSED * len(sample)
            if is_close and elements.misses(declared).mean() > 0.5:
                return Match(kernel, "either")
        return Match(kernel, "trend") if self._follows(sums, declared) else None

    def _spares_the_rest(self, kernel: Kernel) -> bool:
        elements, declared = self._ordinary, Kernel(declared_instruction(self._failure))
        own, usual = (elements.misses(x.sums(elements.sample)).mean() for x in (kernel, declared))
        return bool(own <= min(_MISSED, usual / 2))

    def _follows(self, sums: Floats, declared: Floats) -> bool:
        elements, sample = self._witnesses, self._witnesses.sample
        own, usual, scaled = (
            elements.outputs(x) - sample.centre for x in (sums, declared, 1.001 * sample.sums)
        )
        rows = np.array([elements.excess, own, usual, scaled, sample.centre, np.ones(len(sample))])
        rows = (rows / (sample.radius + sample.half_ulp))[:, np.unique(sample.sums, return_index=True)[1]]
        rows = rows[:, np.isfinite(rows).all(axis=0)]
        if rows.shape[1] < _FEWEST:
            return False
        found, predicted = Controls.of(*rows[2:]).removed_from(rows[:2])
        terms = found * predicted
        least = _CORRELATION * math.sqrt(dot(found, found) * dot(predicted, predicted))
        return bool(terms.sum() > max(least, _SIGMAS * math.sqrt(dot(terms, terms))))


def _sums(kernels: list[Kernel], sample: Sample) -> Floats:
    """[kernels, elements], of kernels that differ only in their merges."""
    parts = kernels[0].instruction.parts(sample, kernels[0].order)
    return np.array([kernel.sums(sample, parts) for kernel in kernels])
