"""The interval that each output element must be a rounding of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np

from gemmcheck.exact.reference import Reference
from gemmcheck.formats.catalog import FORMATS, Array, Floats
from gemmcheck.jit import in_threads
from gemmcheck.limits.allowance import (
    ErrorSource,
    Sizes,
    allowance,
    fits_registers,
    loses_no_bits,
    reduction_underflow,
    sources,
    underflow,
)
from gemmcheck.limits.epilogue_bounds import EpilogueBounds
from gemmcheck.limits.replay import SAMPLE, Points, Replay, replay
from gemmcheck.matrix_units.model import Rule
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.epilogue import Epilogue
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.functions import is_power_of_two
from gemmcheck.operation.graph import Index, Node
from gemmcheck.operation.operation import Operation
from gemmcheck.resident.places import array_of, at_once, place_of
from gemmcheck.tiling import spans

_CHUNK = 2**14  # elements, so that temporaries stay in cache


@dataclass(frozen=True)
class Interval:
    """What each element must be a rounding of: a value within `radius` of `centre`."""

    centre: Floats
    radius: Floats
    may_overflow: Array  # where a correct kernel can give an infinity or NaN in the middle of its work


@dataclass(frozen=True)
class Limits:
    """Those of one of an operation's outputs, in whatever format."""

    operation: Operation
    reference: Reference
    arithmetic: Arithmetic
    lost_digits: Mapping[str, float] = field(default_factory=dict)  # relative, by tensor, in text dumps
    gains: Mapping[str, float] = field(default_factory=dict)  # by source of error, from replays; else 1
    flushed: Floats | None = None  # from flushed_sums
    operand_error: Floats | None = None  # how far operands that were themselves computed may move each sum
    integer_output: bool = False
    nan_reading: int | None = None  # see EpilogueBounds
    output: str = "d"
    # Whether these feed a graph, where no output can suggest other limits. An unknown device may be RDNA3.
    feed_graph: bool = False

    @cached_property
    def epilogue(self) -> Epilogue:
        return self.operation.epilogue(self.output)

    @cached_property
    def everywhere(self) -> Interval:
        shape, like = self.operation.shape, place_of(self.reference.sums)
        whole = Interval(
            np.empty(shape, like=like), np.empty(shape, like=like), np.zeros(shape, bool, like=like)
        )

        def fill(index: Index) -> None:
            part = self.at(index)
            whole.centre[index], whole.radius[index] = part.centre, part.radius
            if part.may_overflow.any():
                whole.may_overflow[index] = part.may_overflow

        in_threads(fill, [*chunks(shape, 4 * _CHUNK)])  # larger, so that threads seldom wait for each other
        return whole

    @cached_property
    def sources(self) -> Mapping[str, ErrorSource]:
        return sources(self.operation.k, self.arithmetic)

    def at(self, index: Index, error: Floats | None = None) -> Interval:
        """The interval of some elements, for the accumulator's allowance or else for a given error."""
        if not self.epilogue.is_paired or any(isinstance(axis, slice) for axis in index):
            return self._at(index, error)
        # A complex alpha mixes each listed part with its partner.
        batch, row, column = (axis[..., None] for axis in np.broadcast_arrays(*index))
        pairs = self._at((batch, row, column & ~1 | [0, 1]), None if error is None else error[..., None])
        return Interval(
            *(np.where(column[..., 0] & 1, part[..., 1], part[..., 0]) for part in vars(pairs).values())
        )

    def replayed(self, points: Points, slots: int = SAMPLE) -> Replay:
        if not (len(points[0]) and self.operation.k) or self.arithmetic.accumulator.kind == "integer":
            return Replay(points, {}, np.zeros(len(points[0])))
        sizes = self.sizes(points)
        return replay(self.operation, self.arithmetic, points, sizes.sums, sizes.start, slots)

    def widened(self, sample: Replay) -> "Limits":
        """These limits with the gains that the sample needs. Only the first sample can lower one."""
        gains, sizes = {}, self.sizes(sample.points)
        for name, errors in self.unexplained(sample).items():
            source = self.sources[name]
            shape = sizes.weighed(source.shape, self.arithmetic)
            largest = errors.max(axis=0)
            # A sum that stalls cannot lose more than everything, so the margin stops half way there.
            needed = np.fmin(source.margin * largest, largest / 2 + sample.gross / 2)
            gain = np.max(needed[shape > 0] / shape[shape > 0], initial=0.0)
            if name == "rounding" and len(largest) < SAMPLE // 2:  # too few to go below the closed form
                gain = max(gain, 1.0)
            gains[name] = max(self.gains.get(name, 0.0), float(gain))
        return replace(self, gains=gains)

    def unexplained(self, sample: Replay) -> dict[str, Floats]:
        """The sizes of a sample's errors, less what is granted apart from their sources."""
        with np.errstate(all="ignore"):
            granted = self.reference_error(sample.points, self.sizes(sample.points)) + self.underflow
            excesses = {name: np.abs(errors) - granted for name, errors in sample.errors.items()}
        return {name: np.nan_to_num(excess, posinf=0.0).clip(min=0) for name, excess in excesses.items()}

    def sizes(self, index: Index) -> Sizes:
        with np.errstate(all="ignore"):
            return self._sizes(index, self.epilogue.at(index))

    def _at(self, index: Index, error: Floats | None) -> Interval:
        epilogue = self.epilogue.at(index)
        with np.errstate(all="ignore"):
            sizes = self._sizes(index, epilogue)
            error = allowance(sizes, self.arithmetic, self.gains) if error is None else error
            error = np.where(self.is_exact(index, sizes, epilogue), 0.0, error + self.underflow)
            error += self.reference_error(index, sizes)
            if self.arithmetic.reduction and epilogue.factor is not None:  # partials may be stored scaled
                lost = reduction_underflow(sizes.k, self.arithmetic)
                error += np.nan_to_num(lost / np.abs(epilogue.factor), posinf=0.0)
            known: dict[Node, Bounds] = {epilogue.product: Bounds(sizes.sums, error)}
            centre, radius = self.epilogue_bounds.carry(epilogue.output, known, index)
            return Interval(centre, array_of(radius), self._may_overflow(index, sizes, epilogue))

    @cached_property
    def underflow(self) -> float:
        return underflow(self.operation.k, self.arithmetic)

    @cached_property
    def epilogue_bounds(self) -> EpilogueBounds:
        accumulator = self.arithmetic.accumulator
        register = FORMATS["f32"] if accumulator.kind == "integer" else accumulator
        approximations = self.arithmetic.approximations
        return EpilogueBounds(
            register, self.lost_digits, self.integer_output, self.nan_reading, approximations
        )

    def _sizes(self, index: Index, epilogue: Epilogue) -> Sizes:
        reference, sums, k = self.reference, self.reference.sums[index], self.operation.k
        start = np.zeros(sums.shape, like=place_of(sums))
        if addends := [step.constants[0].at(index) for step in epilogue.additions]:
            start = np.copysign(sum(map(np.abs, addends)), addends[0])
            if epilogue.scaling:
                start /= reduce(np.hypot, (part.at(index) for part in epilogue.scaling.constants))
            start = np.where(np.isfinite(start), start, 0.0)
        return Sizes(k, sums, reference.peak[index], reference.spread[index], start)

    def is_exact(self, index: Index, sizes: Sizes, epilogue: Epilogue) -> Array:
        """Where no correct kernel rounds a sum. One may apply alpha before it has finished adding."""
        if self.arithmetic.accumulator.kind == "integer" or not sizes.k:
            return np.ones(sizes.sums.shape, bool, like=place_of(sizes.sums))
        exact = (sizes.spread == 0) & (sizes.start == 0)  # a short accumulator cuts its start even so
        if self.reference.exact and not epilogue.is_paired:
            grid = self.reference.grid[index]
            fits = fits_registers(sizes, grid, self.arithmetic)
            if epilogue.factor is not None:
                fits &= is_power_of_two(epilogue.factor)
            if fits.any() and self._may_be_rdna3:
                fits &= self._has_no_negatives & ~np.signbit(sizes.start) & (len(epilogue.additions) < 2)
            if fits.any():
                exact |= fits & loses_no_bits(sizes, grid, self.reference.largest[index], self.arithmetic)
        return array_of(exact)

    @property
    def _may_be_rdna3(self) -> bool:
        arithmetic = self.arithmetic
        is_named = any(unit.rule == Rule.RDNA3 for unit in arithmetic.units)
        return is_named or (self.feed_graph and arithmetic.may_be_rdna3)

    @cached_property
    def _has_no_negatives(self) -> bool:
        """Whether no product can oppose a running sum that is not negative. Zeros have signs too."""
        arrays = (x for side in (self.operation.a, self.operation.b) for x in (side.values, side.scales))
        return not any(np.signbit(x).any() for x in arrays if x is not None)

    def reference_error(self, index: Index, sizes: Sizes) -> Floats | float:
        """What is uncertain about the exact sum itself."""
        error: Floats | float = 0.0
        if not self.reference.exact:
            error = self.reference.error[index] + 2.0**-53 * np.abs(sizes.sums)
        if lost := self.lost_digits.get("a", 0.0) + self.lost_digits.get("b", 0.0):
            error = error + lost * sizes.gross
        if self.flushed is not None:
            error = error + np.abs(self.flushed[index] - sizes.sums)
        return error if self.operand_error is None else error + self.operand_error[index]

    def _may_overflow(self, index: Index, sizes: Sizes, epilogue: Epilogue) -> Array:
        registers = filter(None, [self.arithmetic.accumulator, self.arithmetic.reduction])
        gross = sizes.gross
        if self.arithmetic.reduction and epilogue.factor is not None:
            gross = gross * np.maximum(1.0, np.abs(epilogue.factor))
        overflows = np.isfinite(sizes.sums) & (gross > min(format.largest for format in registers))
        if self.arithmetic.mode.passes > 1:  # the low part of an infinity is NaN
            overflows |= np.isinf(sizes.sums)
        if self.flushed is not None:  # an infinity met a subnormal
            overflows |= np.isnan(self.flushed[index])
        return array_of(overflows)


def chunks(shape: tuple[int, int, int], size: int = _CHUNK) -> Iterator[Index]:
    """Indices that cover the shape in pieces small enough to stay in cache."""
    (batch, m, n), size = shape, at_once(size)
    columns = min(max(n, 1), size)
    rows = min(max(m, 1), size // columns)
    return product(spans(batch, size // (rows * columns)), spans(m, rows), spans(n, columns))
