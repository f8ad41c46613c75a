"""Compiled forms of the screen's passes over large host arrays, which take NumPy several passes each.

Every array is [batch, rows, columns], with any strides. A loop runs along whichever axis is contiguous.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format
from gemmcheck.formats.decoding import move_bits, rules_of
from gemmcheck.jit import compiled, compiled_products

_FEWEST = 2**14  # elements of an array
_WORTH_COMPILING = 2**21  # elements of earlier checks
_Layout = tuple[int, int, int, int, int]  # batches, lines and their length; the pitches of the first two


@dataclass
class Demand:
    """What this process has checked. The loops wait for it, so that a first check compiles nothing."""

    elements: int = 0


DEMAND = Demand()


def suit(x: object) -> bool:
    """Whether to use them on this array."""
    return DEMAND.elements >= _WORTH_COMPILING and isinstance(x, np.ndarray) and x.size >= _FEWEST


def is_by_column(x: Array) -> bool:
    return x.shape[1] > 1 and (x.shape[2] == 1 or abs(x.strides[1]) < abs(x.strides[2]))


def _lines(x: Array, writeable: bool = False) -> tuple[Array, _Layout]:
    """The memory that holds its rows, and where they lie in that. It is a copy if they are not contiguous."""
    size = x.itemsize
    if x.strides[2] != size or min(x.strides) < 0 or not x.flags.aligned:
        assert not writeable
        x = x.copy()
    (batches, lines, length), (far, near, _) = x.shape, x.strides
    extent = ((batches - 1) * far + (lines - 1) * near) // size + length
    memory = x.reshape(-1) if x.flags.c_contiguous else as_strided(x, (extent,), (size,))
    if not writeable:
        memory.flags.writeable = False  # so that one compiled signature serves every array
    return memory, (batches, lines, length, far // size, near // size)


@compiled
def _line(memory: Array, layout: _Layout, batch: int, line: int) -> Array:
    start = batch * layout[3] + line * layout[4]
    return memory[start : start + layout[2]]


def widen(stored: Array, out: Array) -> None:
    """Writes values of up to 16 bits as float32."""
    if is_by_column(out):
        stored, out = stored.mT, out.mT
    codes = _lines(stored.view(f"u{stored.itemsize}"))
    if stored.dtype == FORMATS["bf16"].dtype:
        _shift(*codes, *_lines(out.view(np.uint32), writeable=True))
    else:
        _widen(*codes, *rules_of(stored.dtype), *_lines(out, writeable=True))


@compiled
def _shift(codes: Array, layout: _Layout, out: Array, own: _Layout) -> None:
    for batch in range(layout[0]):
        for line in range(layout[1]):
            source, target = _line(codes, layout, batch, line), _line(out, own, batch, line)
            for i in range(len(target)):
                target[i] = source[i] << 16


@compiled
def _widen(codes: Array, layout: _Layout, table: Floats, fields: Array, out: Array, own: _Layout) -> None:
    for batch in range(layout[0]):
        for line in range(layout[1]):
            source, target = _line(codes, layout, batch, line), _line(out, own, batch, line)
            if not (len(fields) and move_bits(source, fields, target)):
                for i in range(len(target)):
                    target[i] = table[source[i]]


def moments(x: Array) -> Array:
    """As `arrays.moments`, of float32."""
    totals, across = np.zeros((len(x), 2, x.shape[1]), np.float32), is_by_column(x)
    _moments(*_lines(x.mT if across else x), across, totals)
    return totals.mT


@compiled_products
def _moments(memory: Array, layout: _Layout, across: bool, totals: Array) -> None:
    for batch in range(layout[0]):
        seconds, fourths = totals[batch, 0], totals[batch, 1]
        for line in range(layout[1]):
            values, second, fourth = _line(memory, layout, batch, line), np.float32(0), np.float32(0)
            if across:
                for i in range(len(values)):
                    square = values[i] * values[i]
                    seconds[i] += square
                    fourths[i] += square * square
            else:
                for i in range(len(values)):
                    square = values[i] * values[i]
                    second += square
                    fourth += square * square
                seconds[line], fourths[line] = second, fourth


def times(x: Array, pair: Floats) -> Floats:
    """As `arrays.times`, of float32."""
    totals, across = np.zeros((len(x), 2, x.shape[1])), is_by_column(x)
    _times(*_lines(x.mT if across else x), across, pair.mT.copy(), totals)
    return totals.mT


@compiled_products
def _times(memory: Array, layout: _Layout, across: bool, pair: Floats, totals: Floats) -> None:
    for batch in range(layout[0]):
        u, v, by_u, by_v = pair[batch, 0], pair[batch, 1], totals[batch, 0], totals[batch, 1]
        for line in range(layout[1]):
            values, first, second = _line(memory, layout, batch, line), 0.0, 0.0
            if across:
                first, second = u[line], v[line]
                for i in range(len(values)):
                    value = values[i]
                    by_u[i] += value * first
                    by_v[i] += value * second
            else:
                for i in range(len(values)):
                    first += values[i] * u[i]
                    second += values[i] * v[i]
                by_u[line], by_v[line] = first, second


def grids(x: Array) -> Array:
    """As `arrays.grids`, of finite float32."""
    least, across = np.full(x.shape[:2], np.inf, np.float32), is_by_column(x)
    _grids(*_lines((x.mT if across else x).view(np.int32)), across, least.view(np.int32))
    return least


@compiled
def _grid(code: np.int32) -> np.int32:
    """Positive floats are ordered as their codes are."""
    size = np.int32(code & 0x7FFFFFFF)
    rest = np.int32(size & (size - 1) if size & 0x7FFFFF else 0)
    grid = np.float32(size.view(np.float32) - rest.view(np.float32)).view(np.int32)
    return np.int32(grid if size else 0x7F800000)


@compiled
def _grids(memory: Array, layout: _Layout, across: bool, totals: Array) -> None:
    for batch in range(layout[0]):
        least = totals[batch]
        for line in range(layout[1]):
            codes = _line(memory, layout, batch, line)
            if across:
                for i in range(len(codes)):
                    least[i] = min(least[i], _grid(codes[i]))
            else:
                own = least[line]
                for i in range(len(codes)):
                    own = min(own, _grid(codes[i]))
                least[line] = own


def unlike(found: Array, values: Array, fraction_bits: int) -> Array:
    """Where float32 values are not the others' rounding to so many bits, or are not finite."""
    if is_by_column(values) and not is_by_column(values.mT):
        return unlike(found.mT, values.mT, fraction_bits).mT
    flags = np.empty(found.shape, np.bool_)
    _unlike(*_lines(found), *_lines(values), fraction_bits, flags)
    return flags


@compiled
def _unlike(
    found: Array, layout: _Layout, values: Array, own: _Layout, fraction_bits: int, flags: Array
) -> None:
    """By Veltkamp's splitting, as in `arrays.rounded`."""
    factor = 2.0 ** (52 - fraction_bits) + 1
    for batch in range(layout[0]):
        for line in range(layout[1]):
            stored, exact = _line(found, layout, batch, line), _line(values, own, batch, line)
            differs = flags[batch, line]
            for i in range(len(differs)):
                scaled = exact[i] * factor
                differs[i] = stored[i] != scaled - (scaled - exact[i])


def tally(
    found: Array, sums: Array, spreads: tuple[Array, Array], weights: Floats, format: Format
) -> tuple[int, float, float]:
    """As a `Tally`, where no sum is exact. `found` is float32, and spreads are by row and column."""
    left, right = ((x.clip(max=2.0**127) * (x > 2.0**-126)).astype(np.float32, order="C") for x in spreads)
    if is_by_column(sums):
        found, sums, left, right = found.mT, sums.mT, right, left
    least_reach = max(0, int(np.float32(format.smallest / 2).view(np.int32)) - 1)
    single, bits = weights.astype(np.float32), format.fraction_bits
    differing, worst, squares = _tally(*_lines(found), *_lines(sums), left, right, single, bits, least_reach)
    return differing, worst if squares < np.inf else np.inf, squares


@compiled_products
def _tally(
    found: Array,
    layout: _Layout,
    sums: Array,
    own: _Layout,
    left: Array,
    right: Array,
    weights: Array,
    fraction_bits: int,
    least_reach: int,
) -> tuple[int, float, float]:
    """Half an ulp and the maximum are taken on bit patterns, all in 32 bits, so that it vectorises.

    An odd value reaches a little less far, since it loses a tie. A limit is held within float32's range.
    """
    running, by_spread, by_sum = weights[0], weights[3], weights[4]
    halving, last, least = np.int32(fraction_bits + 1 << 23), (23 - fraction_bits) & 31, np.int32(least_reach)
    zero, tiny, huge = np.float32(0), np.float32(2.0**-149), np.float32(2.0**100)
    differing, worst, squares = 0, np.int32(0), 0.0
    for batch in range(layout[0]):
        for line in range(layout[1]):
            values, centres = _line(found, layout, batch, line), _line(sums, own, batch, line)
            factor, factors, total, count = left[batch, line], right[batch], zero, zero
            for i in range(len(values)):
                value, size, spread = abs(values[i]), np.float32(abs(centres[i])), factor * factors[i]
                radius = (
                    running * (size if size > spread else spread) + by_spread * spread + by_sum * size + tiny
                )
                power = np.float32(size if size < value else value).view(np.int32) & 0x7F800000
                odd = np.uint32(np.float32(value).view(np.uint32) >> last) & 1
                reach = np.int32(max(np.int32(power - halving - np.int32(odd)), least)).view(np.float32)
                excess = np.float32(abs(values[i] - centres[i])) - reach
                excess = zero if excess < zero else excess
                ratio = excess / (radius if radius < huge else huge)
                count += np.float32(excess > zero)
                total += ratio * ratio
                worst = max(worst, np.float32(ratio).view(np.int32))
            differing, squares = differing + int(count), squares + float(total)
    return differing, float(np.int32(worst).view(np.float32)), squares
