"""Passing an output without its exact reference. docs/explanation/references.md says why that is sound."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from gemmcheck.exact.reference import Reference
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.limits.replay import SAMPLE, spread_out
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.operation import Operation
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import all_to_host, beside, is_by_column, is_on_host
from gemmcheck.screen.certified import Certified, Certifier
from gemmcheck.screen.epilogues import ON_DEVICE
from gemmcheck.screen.least import TYPICAL, Least, Sample
from gemmcheck.screen.multiplying import tiles
from gemmcheck.screen.sides import Side
from gemmcheck.screen.tally import Comparer, Tally

_SAMPLE = 512  # elements, as many as `Thresholds` looks at
_WORTH_FLOAT32 = 2**24  # multiply-adds
_LONG = 256  # steps along k, from which a float32 product errs little enough to judge a float32 output
_CORNER, _WORTH_A_CORNER = 32, 2**27  # rows and columns, and the multiply-adds of the whole
_CORNER_SIZE = 2**18  # elements of an operand in it
_TELLING = 16  # elements of a corner that err, from which it tells of the others' root mean square
_Compared = tuple[Certified | None, Tally]


class Screen:
    """Passes those outputs of one operation that a plain float32 kernel could have made.

    Each `d` is [batch, m, n] and on the operands' device, and `format` has its declared conversion.
    """

    def __init__(self, operation: Operation, arithmetic: Arithmetic) -> None:
        self._least = Least.of(operation, arithmetic)
        self._samples: dict[tuple[Format, bool], Sample] = {}
        self._kept: list[Certified | None] = [None]

    @staticmethod
    def suits(operation: Operation, arithmetic: Arithmetic, on_host: bool = True) -> bool:
        """Whether there can be a screen for this operation."""
        formats = operation.a.format, operation.b.format
        return (
            arithmetic.rounding == "nearest"
            and math.prod(operation.shape) * operation.k > 0
            and not operation.is_complex
            and all(format.bits <= (32 if format.kind == "float" else 16) for format in formats)
            and (on_host or all(step.function.name in ON_DEVICE for step in operation.epilogue().steps))
        )

    def keep_reference(self, reference: Reference) -> None:
        """Takes its sums for `passes`."""
        self._kept = [Certified.of_reference(reference)]

    def keep_product(self, a: Side, b: Side) -> None:
        """Multiplies in float64, for `passes`."""
        with np.errstate(all="ignore"):
            certifier = Certifier(a, b, self._least.weights)
            kept = certifier.settled(lambda: [certifier.certified(x, "float64") for x in tiles(a, b)])
            self._kept = kept or [None]

    def passes(self, d: Tensor, format: Format) -> bool:
        """Whether `d` passes against the sums that it keeps."""
        with np.errstate(all="ignore"):
            kept = self._narrowed if self._may_narrow(format) else self._kept
            compared = (self._compared(certified, d, format, keeps=True) for certified in kept)
            return format.bits <= 32 and self._decide(d, format, compared)

    def _may_narrow(self, format: Format) -> bool:
        """Whether the sums may be rounded to float32, with which an output is compared in half the time."""
        least = self._least
        is_plain = format == least.arithmetic.accumulator == FORMATS["f32"] and not least.epilogue.steps
        return is_plain and least.operation.k >= _LONG

    @cached_property
    def _narrowed(self) -> list[Certified | None]:
        return [x and x.narrowed(self._least.weights[0]) for x in self._kept]

    def passes_once(self, a: Side, b: Side, d: Tensor, format: Format) -> bool:
        """Whether `d` passes against a product that is made and dropped a tile at a time."""
        certifier = Certifier(a, b, self._least.weights, by_column=is_by_column(d))

        def passes() -> bool:
            self._samples.clear()
            return self._decide(d, format, self._by_tile(certifier, d, format, corner))

        with np.errstate(all="ignore"):
            if format.bits > 32 or (corner := self._corner(certifier, d, format)) > 1:
                return False
            return bool(certifier.settled(passes))

    def _corner(self, certifier: Certifier, d: Tensor, format: Format) -> float:
        """The worst ratio of the last few rows and columns, or infinity if they err too much together.

        So little is spent on a fault that is everywhere, or at an edge. A device would gain nothing by it.
        """
        least, side = self._least, min(_CORNER, max(2, _CORNER_SIZE // self._least.operation.k))
        rows, columns = (min(side, -(-length // 16)) for length in d.shape[1:])
        if least.elements * least.operation.k < _WORTH_A_CORNER or not is_on_host(d):
            return 0.0
        batch, down, across = (slice(x - y, x) for x, y in zip(d.shape, (1, rows, columns), strict=True))
        if not (certified := certifier.certified((batch, down, across), "float64")):
            return 0.0 if certifier.is_in_range else math.inf
        tally = Comparer(least, certified, format).tally(d)
        if tally.differing >= _TELLING:
            sampled = _sampled(certified, (1, rows, columns), SAMPLE)
            sampled[:3] += [[x.start] for x in certified.tile]
            sample = self._sample(format, [sampled])
            if not sample.allows(tally.squares * least.elements / (rows * columns), 1.25):
                return math.inf
        return tally.worst

    def _by_tile(self, certifier: Certifier, d: Tensor, format: Format, corner: float) -> Iterator[_Compared]:
        """From a float32 product, for as long as that leaves no doubt."""
        is_single = corner < 0.5 and self._suits_float32(certifier, format)
        for tile in tiles(certifier.a, certifier.b):
            if is_single:
                certified, tally = self._compared(certifier.certified(tile, "float32"), d, format)
                room = 1 - certified.doubt if certified else 0.0
                is_single = bool(certified) and not room < tally.worst < (2 - room) / room
                is_single &= self._suits_float32(certifier, format)
            if not is_single:
                certified = certifier.certified(tile, "float64")
                if certified and self._may_narrow(format) and not is_on_host(d):
                    certified = certified.narrowed(self._least.weights[0])
                certified, tally = self._compared(certified, d, format)
            yield certified, tally

    def _suits_float32(self, certifier: Certifier, format: Format) -> bool:
        """A device's float32 product may be tf32."""
        least, k = self._least, self._least.operation.k
        return (
            is_on_host(certifier.a.values)
            and format.kind == least.arithmetic.accumulator.kind == "float"
            and least.elements * k >= _WORTH_FLOAT32
            and (format.bits <= 16 or (k >= _LONG and not certifier.is_heavy))
        )

    def _compared(self, tile: Certified | None, d: Tensor, format: Format, keeps: bool = False) -> _Compared:
        return tile, Comparer(self._least, tile, format).tally(d, keeps) if tile else Tally()

    def _decide(self, d: Tensor, format: Format, compared: Iterable[_Compared]) -> bool:
        key, total, noise, sampled = (format, format.saturates), Tally(), 0.0, []
        for certified, tally in compared:
            if not (certified and tally.worst <= 1 - certified.doubt):
                return False
            total, noise = total + tally, max(noise, certified.noise)
            if key not in self._samples:
                sampled.append(_sampled(certified, self._least.operation.shape, _SAMPLE))
        if key not in self._samples:
            self._samples[key] = self._sample(format, sampled)
        sample = self._samples[key]
        if 2 * total.saturated > self._least.elements or not sample.is_sharp:
            return False
        if not total.differing:
            return True
        return sample.allows(total.squares, 1 - noise / TYPICAL) and sample.hides_nothing(d, total.differing)

    def _sample(self, format: Format, sampled: list[Floats]) -> Sample:
        table = np.concatenate(sampled, axis=1)
        batch, row, column = table[:3].astype(np.intp)
        return Sample(self._least, format, (batch, row, column), table[3], table[4])


@lru_cache(64)
def _points(shape: tuple[int, int, int], count: int) -> Array:
    return np.array(spread_out(shape, count))


def _sampled(certified: Certified, shape: tuple[int, int, int], count: int) -> Floats:
    """The batch, row, column, sum and spread of those of so many elements all over that are in this tile."""
    listed = within = _points(shape, count)
    if certified.sums.shape != shape:
        first, last = np.array([(x.start, x.stop) for x in certified.tile]).T[..., None]
        listed = listed[:, np.all((first <= listed) & (listed < last), axis=0)]
        within = listed - first
    index = tuple(beside(certified.sums, within))
    sizes = certified.sums[index], certified.spread(index)
    return np.concatenate([listed, all_to_host(*sizes)])
