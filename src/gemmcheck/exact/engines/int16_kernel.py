"""A matrix product on x86's multiply-and-add of int16 pairs, which no library that we can rely on offers.

One instruction does four times the work of a float64 multiply-add. Numba's vectoriser does not keep a
tile of sums in registers, so the innermost loops are written in LLVM's own language.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.jit import compiled, processor_has

_LANES, _MULTIPLY_PAIRS = (
    (16, "llvm.x86.avx512.pmaddw.d.512") if processor_has("avx512bw") else (8, "llvm.x86.avx2.pmadd.wd")
)
_VECTORS = 2
ROWS, COLUMNS = 6, _VECTORS * _LANES  # twelve sums and their operands fill AVX2's sixteen registers
_LOW_BITS = 16


def pairs_between_carries(a_largest: float, b_largest: float) -> int:
    """How many pairs of products an int32 can take, on top of the low bits that a carry leaves in it."""
    return int((2**31 - 2**_LOW_BITS) // max(1, 2 * a_largest * b_largest))


@compiled
def pack(values: Floats, units: Floats, panels: Array) -> None:
    """Rows as int16 multiples of their units, in panels of [pairs along k, rows], a pair to an int32."""
    line = np.zeros(2 * panels.shape[1], np.int16)
    pairs, width = line.view(np.int32), panels.shape[2]
    for row in range(len(values)):
        source, target, inverse = values[row], panels[row // width, :, row % width], 1 / units[row]
        for step in range(len(source)):
            line[step] = np.int32(source[step] * inverse)
        for pair in range(len(pairs)):
            target[pair] = pairs[pair]


def _keep_rolled(branch: Any) -> None:
    """Unrolling the loop that this branch closes would spill sums out of their registers."""
    option = branch.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = branch.module.add_metadata([option])
    loop.operands = (loop, option)  # LLVM knows a loop's options by their naming themselves first
    branch.set_metadata("llvm.loop", loop)


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    int32 = ir.IntType(32)
    sums_type, pairs_type = ir.VectorType(int32, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)
    multiply = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(sums_type, [pairs_type] * 2), _MULTIPLY_PAIRS
    )
    a, b, halves = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args[:3], arguments, strict=False)
    )
    pairs, period = arguments[3:]

    def at(base: Any, offset: int, kind: Any = sums_type) -> Any:
        return builder.bitcast(builder.gep(base, [int32(offset)]), kind.as_pointer())

    def add_pair(pair: Any) -> None:
        a_pairs = builder.gep(a, [builder.mul(pair, pair.type(ROWS))])
        b_pairs = builder.gep(b, [builder.mul(pair, pair.type(COLUMNS))])
        right = [builder.load(at(b_pairs, vector * _LANES, pairs_type), align=4) for vector in range(_VECTORS)]
        for row in range(ROWS):
            first = builder.insert_element(sums_type(None), builder.load(at(a_pairs, row, int32)), int32(0))
            left = builder.bitcast(builder.shuffle_vector(first, first, sums_type(None)), pairs_type)
            for vector, total in enumerate(sums[row * _VECTORS : (row + 1) * _VECTORS]):
                products = builder.call(multiply, [left, right[vector]])
                builder.store(builder.add(builder.load(total), products), total)

    def carry() -> None:
        for place, total in enumerate(sums):
            value, high = builder.load(total), at(halves, place * _LANES)
            carried = builder.ashr(value, sums_type([_LOW_BITS] * _LANES))
            builder.store(builder.add(builder.load(high, align=4), carried), high, align=4)
            builder.store(builder.and_(value, sums_type([2**_LOW_BITS - 1] * _LANES)), total)

    sums = [cgutils.alloca_once_value(builder, sums_type(None)) for _ in range(ROWS * _VECTORS)]
    for place in range(len(sums)):
        builder.store(sums_type(None), at(halves, place * _LANES), align=4)
    with cgutils.for_range_slice(builder, pairs.type(0), pairs, period) as (start, _):
        stop = builder.add(start, period)
        stop = builder.select(builder.icmp_signed("<", stop, pairs), stop, pairs)
        with cgutils.for_range_slice(builder, start, stop, pairs.type(1)) as (pair, _):
            add_pair(pair)
            body = builder.block
        _keep_rolled(body.terminator)
        carry()
    for place, total in enumerate(sums, len(sums)):
        builder.store(builder.load(total), at(halves, place * _LANES), align=4)


@intrinsic
def _tile(typing: Any, a: Any, b: Any, halves: Any, pairs: Any, period: Any) -> Any:
    """One panel times another. `halves` gets the sums' high bits and their low bits."""
    return types.void(a, b, halves, pairs, period), _emit_tile


@compiled
def multiply(a: Array, b: Array, period: int, a_units: Floats, b_units: Floats, sums: Floats, top: int, left: int) -> None:
    """Adds the product of packed panels to `sums`, from row `top` and column `left` on."""
    halves = np.empty((2, ROWS, COLUMNS), np.int32)
    for a_panel in range(len(a)):
        for b_panel in range(len(b)):
            _tile(a[a_panel], b[b_panel], halves, a.shape[1], period)
            first_row, first = top + a_panel * ROWS, left + b_panel * COLUMNS
            units = b_units[first : first + COLUMNS]
            for row in range(min(ROWS, len(a_units) - first_row)):
                totals, unit = sums[first_row + row, first:], a_units[first_row + row]
                for column in range(len(units)):
                    whole = halves[0, row, column] * 2.0**_LOW_BITS + halves[1, row, column]
                    totals[column] += whole * unit * units[column]
