"""The kernels that no device runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.exact.blocks import k_steps, tiles
from gemmcheck.formats.catalog import Array
from gemmcheck.operation.arithmetic import Arithmetic, arithmetic_of
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.emulated import emulated_output, finished
from gemmcheck.operation.keywords import operation_of
from gemmcheck.operation.operation import Operation
from gemmcheck.outputs.output import Output
from gemmcheck.outputs.site import Site
from gemmcheck.problems.problem import Problem


def stand_in_output(kind: str, problem: Problem, tensors: Mapping[str, Any], device: Device | None) -> Output:
    """The output of the kernel `host` or `emulated`."""
    operation = operation_of(**problem.keywords(tensors))
    arithmetic = arithmetic_of(operation, device, problem.compute, problem.reduction)
    dtype = problem.format_of("d").dtype
    if kind == "host":
        return Output(_on_host(operation, arithmetic, dtype), "host", Site(f"numpy {np.__version__}"))
    return Output(emulated_output(operation, arithmetic, dtype), "emulated", Site(str(arithmetic)))


def _on_host(operation: Operation, arithmetic: Arithmetic, output: np.dtype[Any]) -> Array:
    """The CPU standing in for a device: NumPy's BLAS, in the declared precision."""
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
