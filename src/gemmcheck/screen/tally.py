"""An output's elements against a certified product. Most are its rounding, and need no limit."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from gemmcheck.exact.blocks import Tile
from gemmcheck.formats.catalog import FORMATS, Format
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen import loops
from gemmcheck.screen.arrays import (
    cast,
    each,
    is_on_host,
    namespace,
    piece_size,
    places,
    rounded,
    single,
    to_host,
    ulps,
    unlike,
    widened,
)
from gemmcheck.screen.certified import Certified
from gemmcheck.screen.epilogues import applied
from gemmcheck.screen.least import Least, weighed
from gemmcheck.tiling import spans

_F32 = FORMATS["f32"]
_PLAINLY_WITHIN = 0.3  # of a lower bound on a limit
_FINISHED_AT_ONCE = 2**17  # elements: an epilogue is most of the work, so all threads are to share it
_MOST_AT_ONCE = 2**24  # elements, since each may take a dozen temporaries
_LISTED = 1 / 8  # of a piece, beyond which it is quicker to take all of it


@dataclass(frozen=True)
class Tally:
    differing: int = 0  # elements that are not the product's rounding
    worst: float = 0.0  # of their excesses over their least limits; infinite if one is not finite
    squares: float = 0.0  # of those ratios
    saturated: int = 0  # elements that are near the end of the format's range, or beyond it

    def __add__(self, other: "Tally") -> "Tally":
        squares, saturated = self.squares + other.squares, self.saturated + other.saturated
        return Tally(self.differing + other.differing, max(self.worst, other.worst), squares, saturated)


@dataclass(frozen=True)
class Comparer:
    """Compares outputs of one format with one tile."""

    least: Least
    certified: Certified
    format: Format

    def tally(self, d: Tensor, keeps: bool = False) -> Tally:
        """`d` is the whole output. If it `keeps` the tile's rounding, later outputs take less time."""
        d, xp = d[self.certified.tile], namespace(d)
        if keeps and self.format.bits <= 16:
            codes, saturated = self._stored_rounding(d)
            found = [(Tally(saturated=saturated), places(d.view(codes.dtype) != codes) or ())]
        elif (looped := self._looped(d)) is not None:
            return looped
        else:
            found = each(d, lambda piece: self._compared(d, piece), self._pieces())
        total = sum((tally for tally, _ in found), Tally())
        lists = [listed for _, listed in found if listed and len(listed[0])]
        listed = [xp.concatenate(axis) for axis in zip(*lists, strict=True)] if len(lists) != 1 else lists[0]
        for span in spans(len(listed[0]) if listed else 0, min(piece_size(d), _MOST_AT_ONCE) // 8):
            if total.worst > 2:  # whatever the product's own errors
                break
            index = tuple(axis[span] for axis in listed)
            total += self._tally_at(index, widened(d[index], self.format))
        return total

    def _looped(self, d: Tensor) -> Tally | None:
        """In one compiled pass. None if there is an epilogue, or the limits are not a plain float sum's."""
        least, certified, format = self.least, self.certified, self.format
        is_float = format.kind == least.arithmetic.accumulator.kind == "float"
        if least.epilogue.steps or certified.is_heavy or not (is_float and loops.suit(d)):
            return None
        left, right = certified.spreads()

        def tallied(piece: Tile) -> Tally:
            found, spreads = single(d[piece], format), (left[piece[0], piece[1], 0], right[piece[0], 0])
            sums = certified.sums[piece]
            centres = sums.clip(format.lowest, format.largest) if format.saturates else sums
            return Tally(
                *loops.tally(found, centres, spreads, least.weights, format), _saturated(sums, format)
            )

        total = sum(each(d, tallied, self._pieces()), Tally())
        return None if total.differing and total.worst <= 1 and certified.grids() else total

    def _pieces(self) -> list[Tile]:
        (batch, m, n), size = self.certified.sums.shape, min(piece_size(self.certified.sums), _MOST_AT_ONCE)
        if self.least.epilogue.steps and is_on_host(self.certified.sums):
            size = min(size, _FINISHED_AT_ONCE)
        return [*product(spans(batch, max(1, size // (m * n))), spans(m, max(1, size // n)), [slice(0, n)])]

    def _finished(self, piece: Tile, sums: Tensor) -> Tensor:
        """The epilogue of a piece that has these sums."""
        pairs = zip(self.certified.tile, piece, strict=True)
        index = (slice(x.start + y.start, x.start + y.stop) for x, y in pairs)
        return applied(self.least.epilogue.at((*index,)), sums)

    def _stored_rounding(self, d: Tensor) -> tuple[Tensor, int]:
        xp, format, known = namespace(d), self.format, self.certified.roundings
        if (format, format.saturates) not in known:
            stored = xp.empty(d.shape, dtype=d.dtype, device=d.device)

            def store(piece: Tile) -> int:
                values = self._finished(piece, self.certified.sums[piece])
                stored[piece] = nearest = rounded(values, format)
                if not float(abs(nearest).max()) <= max(format.largest, -format.lowest):
                    return self.least.elements  # equal codes would prove nothing
                return _saturated(values, format)

            saturated = sum(each(d, store, self._pieces()))
            known[format, format.saturates] = (
                stored.view(xp.int16 if d.itemsize == 2 else xp.uint8),
                saturated,
            )
        return known[format, format.saturates]

    def _compared(self, d: Tensor, piece: Tile) -> tuple[Tally, tuple[Tensor, ...]]:
        """With the elements that are yet to be tallied."""
        format, sums, xp = self.format, self.certified.sums[piece], namespace(d)
        values = self._finished(piece, sums)
        tally, unequal = Tally(saturated=_saturated(values, format)), unlike(d[piece], values, format)
        is_dense = format == _F32 and not is_on_host(d)  # as a rule, and so not worth a list
        if is_dense or not (listed := places(unequal, _LISTED * math.prod(values.shape))):
            radius = self._allowance(piece, sums)  # first, since reading an operand takes over `found`
            found = single(d[piece], format)
            differs = unequal if format.bits == 32 else found != rounded(values, format)
            if not self.least.epilogue.steps:
                return tally + _tallied(_ratios(found, values, radius, differs, format), differs), ()
            # A limit reaches at least as far as the allowance moves the result. Few elements need more.
            radius = abs(self._finished(piece, sums + radius) - values)
            ratios = _ratios(found, values, radius, differs, format)
            doubtful = ~(ratios <= _PLAINLY_WITHIN)
            tally += _tallied(xp.where(doubtful, 0.0, ratios), differs & ~doubtful)
            listed = places(doubtful) or ()
        return tally, tuple(at + x.start if x.start else at for at, x in zip(listed, piece, strict=True))

    def _allowance(self, index: tuple[Tensor, ...], sums: Tensor) -> Tensor:
        """The accumulator's least, for a piece or for listed elements."""
        least, (spread, grid) = self.least, self.certified.sizes(index)
        spread = cast(spread, f"float{8 * sums.itemsize}")
        radius = weighed(least.weights * self._share, abs(sums), spread)
        if least.arithmetic.accumulator.kind == "integer":
            radius *= 0
        elif grid is not None:  # as in `fits_registers`
            radius *= spread * math.sqrt(least.operation.k) >= grid / _F32.unit_roundoff
        return radius

    @property
    def _share(self) -> float:
        """Of the allowance. No ratio carries the product's own error through a bend."""
        return 1.0 if self.least.is_linear else 1 - self.certified.doubt

    def _tally_at(self, index: tuple[Tensor, ...], found: Tensor) -> Tally:
        """Of listed elements. An epilogue's limits are worked out on the host."""
        least, certified, format = self.least, self.certified, self.format
        centre = certified.sums[index]
        if least.epilogue.steps:
            points = tuple(to_host(axis) + x.start for axis, x in zip(index, certified.tile, strict=True))
            own = centre, *certified.sizes(index)
            sizes = (None if x is None else to_host(cast(x, "float64")) for x in own)
            interval = least.limits(format, points, *sizes, share=self._share).everywhere
            found, centre, radius = to_host(found), interval.centre[0, 0], interval.radius[0, 0]
        else:
            radius = self._allowance(index, centre)
        differs = found != rounded(centre, format)  # stored codes differ in the signs of zeros too
        return _tallied(_ratios(found, centre, radius, differs, format), differs)


def _saturated(values: Tensor, format: Format) -> int:
    if not format.saturates:
        return 0
    near_end = (values > 0.99 * format.largest) | (values < 0.99 * format.lowest)
    return int(namespace(values).count_nonzero(near_end))


def _ratios(found: Tensor, centre: Tensor, radius: Tensor, differs: Tensor, format: Format) -> Tensor:
    """None is less than that of `limits.compare`, and a tie that is lost has an excess."""
    xp = namespace(found)
    if format.saturates:
        centre = centre.clip(format.lowest, format.largest)
    excess = abs(found - centre)
    if format == _F32:  # where an ulp is a small part of most limits, so that a lower bound will do
        reach = abs(found) * (format.unit_roundoff * (0.5 - 2.0**-21))
    else:
        reach = ulps(xp.minimum(abs(found), abs(centre)), format) * (0.5 - 2.0**-21)
    excess -= reach
    excess *= differs & (excess > 0)
    radius += 2.0**-1000 if radius.itemsize == 8 else _F32.smallest
    return excess / radius


def _tallied(ratios: Tensor, differs: Tensor) -> Tally:
    xp = namespace(ratios)
    found = [ratios.max(), xp.linalg.norm(ratios.reshape(-1)), xp.count_nonzero(differs)]
    worst, norm, differing = map(float, found if xp is np else xp.stack([x.double() for x in found]).tolist())
    return Tally(int(differing), worst if worst == worst else math.inf, norm * norm)
