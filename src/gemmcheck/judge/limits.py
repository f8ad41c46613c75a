"""The interval that each output element must be a rounding of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from gemmcheck.exact.blocks import spans
from gemmcheck.exact.reference import Outer, Reference
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.decoding import decode
from gemmcheck.judge.allowance import LAMBDA, Sizes, allowance, provably_exact, underflow
from gemmcheck.judge.carrying import carried, power_of_two
from gemmcheck.judge.replay import Points, replay
from gemmcheck.problems.arithmetic import Arithmetic
from gemmcheck.problems.epilogue import Epilogue, Index
from gemmcheck.problems.operand import Operand
from gemmcheck.problems.operation import Operation

MARGIN = 4.0  # over the largest error that a replay showed
_FEWEST_DISTINCT = 32  # replayed elements, for their root mean square to say anything of the others
_CHUNK = 2**15  # elements, so that temporaries stay in cache


@dataclass(frozen=True)
class Interval:
    centre: Floats
    radius: Floats
    may_overflow: Array  # where a correct kernel can give an infinity or NaN in the middle of its work


@dataclass(frozen=True)
class Limits:
    operation: Operation
    reference: Reference
    arithmetic: Arithmetic
    lost_digits: Mapping[str, float] = field(default_factory=dict)  # relative, by tensor, in text dumps
    floor: float = 0.0  # the least allowance, as a multiple of the spread: what replays showed to be needed
    rms_limit: float | None = (
        None  # on the root mean square of error over limit; None if there is no such test
    )

    @cached_property
    def everywhere(self) -> Interval:
        shape = self.operation.shape
        whole = Interval(np.empty(shape), np.empty(shape), np.empty(shape, bool))
        for index in chunks(shape):
            part = self.at(index)
            whole.centre[index], whole.radius[index] = part.centre, part.radius
            whole.may_overflow[index] = part.may_overflow
        return whole

    def at(self, index: Index, error: Floats | None = None) -> Interval:
        """The interval of some elements, for the accumulator's allowance or else for a given error."""
        epilogue = self.operation.epilogue.at(index)
        with np.errstate(all="ignore"):
            sizes = self._sizes(index, epilogue)
            exact = self._exact(index, sizes, epilogue)
            if error is None:
                error = np.maximum(allowance(sizes, self.arithmetic), self.floor * sizes.spread)
            error = np.where(exact, 0.0, error + underflow(sizes.k, self.arithmetic)) + self._doubt(
                index, sizes
            )
            centre, radius = carried(
                epilogue, sizes.sums, error, self.arithmetic.accumulator, self.lost_digits
            )
            return Interval(centre, radius, self._may_overflow(sizes))

    def informed_by(self, points: Points) -> "Limits":
        """These limits, widened where replaying the listed elements shows that they must be."""
        if not len(points[0]) or self.arithmetic.accumulator.kind == "integer":
            return self
        epilogue = self.operation.epilogue.at(points)
        with np.errstate(all="ignore"):
            sizes = self._sizes(points, epilogue)
            errors = np.abs(replay(self.operation, self.arithmetic, points, sizes.start) - sizes.sums)
            errors[~np.isfinite(errors)] = 0
            needed = MARGIN * errors.max(axis=0)
            short = (needed > allowance(sizes, self.arithmetic) + underflow(sizes.k, self.arithmetic)) & (
                sizes.spread > 0
            )
            widened = replace(
                self, floor=float(np.max(needed / sizes.spread, where=short, initial=self.floor))
            )
            if (
                epilogue.twist is not None
                or len(np.unique(sizes.sums[np.isfinite(sizes.sums)])) < _FEWEST_DISTINCT
            ):
                return widened
            # Any order that was not replayed has at most the variance of a chain's worst case.
            chain = allowance(sizes, Arithmetic(self.arithmetic.accumulator)) / (LAMBDA * np.sqrt(3))
            # Where roundings are rare the sample may hold none, so each element is granted one.
            least = np.maximum(chain, allowance(sizes, self.arithmetic) / (LAMBDA * np.sqrt(sizes.k)))
            shares = widened.at(points, np.maximum(MARGIN * errors, least)).radius / widened.at(points).radius
            rms = float(np.sqrt(np.mean(np.nan_to_num(shares, posinf=0.0) ** 2, axis=1)).max())
        return replace(widened, rms_limit=max(rms, self.rms_limit or 0.0) or None)

    def _sizes(self, index: Index, epilogue: Epilogue) -> Sizes:
        start = np.asarray(sum(term for term in (epilogue.c, epilogue.bias) if term is not None), np.float64)
        if epilogue.factor is not None and start.any():
            start = start / (
                epilogue.factor if epilogue.twist is None else np.hypot(epilogue.factor, epilogue.twist)
            )
        reference, sums = self.reference, self.reference.sums[index]
        start = np.broadcast_to(np.nan_to_num(start, posinf=0.0, neginf=0.0), sums.shape)
        return Sizes(self.operation.k, sums, reference.peak[index], reference.spread[index], start)

    def _exact(self, index: Index, sizes: Sizes, epilogue: Epilogue) -> Array:
        """Where no correct kernel rounds a sum. One may apply alpha or a scale before it has finished adding."""
        if self.arithmetic.accumulator.kind == "integer":
            return np.ones(sizes.sums.shape, bool)
        if not self.reference.exact or epilogue.twist is not None:
            return np.asarray(sizes.spread == 0)
        fits = provably_exact(
            sizes, self.reference.grid[index], self.reference.largest[index], self.arithmetic
        )
        return np.asarray((fits & power_of_two(epilogue.factor)) | (sizes.spread == 0))

    def _doubt(self, index: Index, sizes: Sizes) -> Floats | float:
        """What is uncertain about the exact sum itself."""
        doubt: Floats | float = 0.0
        if not self.reference.exact:
            doubt = self.reference.error[index] + 2.0**-53 * np.abs(sizes.sums)
        if lost := self.lost_digits.get("a", 0.0) + self.lost_digits.get("b", 0.0):
            doubt = doubt + lost * sizes.gross
        return sum((flushed[index] for flushed in self._flushed), doubt)

    @cached_property
    def _flushed(self) -> list[Outer]:
        """Bounds on the products that vanish if the unit flushes subnormal inputs."""
        if not any(unit.flushes for unit in self.arithmetic.units):
            return []
        (a_all, a_subnormal), (b_all, b_subnormal) = _norms(self.operation.a), _norms(self.operation.b)
        return [Outer.of_rows(a_subnormal, b_all), Outer.of_rows(a_all, b_subnormal)]

    def _may_overflow(self, sizes: Sizes) -> Array:
        registers = filter(None, [self.arithmetic.accumulator, self.arithmetic.reduction])
        overflows = np.isfinite(sizes.sums) & (sizes.gross > min(format.largest for format in registers))
        if self.arithmetic.compute == "tf32x3":  # the low part of an infinity is NaN
            overflows |= np.isinf(sizes.sums)
        return np.asarray(overflows)


def chunks(shape: tuple[int, int, int]) -> Iterator[Index]:
    batch, m, n = shape
    columns = min(max(n, 1), _CHUNK)
    rows = min(max(m, 1), _CHUNK // columns)
    return product(spans(batch, _CHUNK // (rows * columns)), spans(m, rows), spans(n, columns))


def _norms(operand: Operand) -> tuple[Floats, Floats]:
    """The 2-norm of each row, and of its subnormal elements."""
    subnormal = np.abs(decode(operand.values)) < 2.0**operand.format.min_exponent
    squares = np.square(operand.dense())
    return np.sqrt(squares.sum(axis=2)), np.sqrt(squares.sum(axis=2, where=subnormal))
