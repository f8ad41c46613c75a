"""The CPU standing in for a device: NumPy's BLAS, in the declared precision."""

from typing import Any

import numpy as np

from gemmcheck.exact.blocks import k_steps, tiles
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.emulated import finished
from gemmcheck.operation.operation import Operation


def host_output(operation: Operation, arithmetic: Arithmetic, output: np.dtype[Any]) -> Array:
    dtype: Any = np.float32 if arithmetic.accumulator.name == "f32" else np.float64  # which holds any int32
    sums = np.zeros(operation.shape, dtype)
    a, b = operation.a, operation.b
    for batches, rows, columns in tiles(a, b):
        for steps in k_steps(a, b):
            pair = converted(a.part(batches, rows, steps), b.part(batches, columns, steps), arithmetic.mode)
            with np.errstate(all="ignore"):
                x, y = (side.dense().astype(dtype, copy=False) for side in pair)
                sums[batches, rows, columns] += x @ y.swapaxes(1, 2)
    return finished(operation, sums, output)
