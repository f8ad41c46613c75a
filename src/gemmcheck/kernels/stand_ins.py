"""The kernels that no device runs."""

from collections.abc import Mapping

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.kernels.host import host_output
from gemmcheck.operation.arithmetic import arithmetic_of
from gemmcheck.operation.emulated import emulated_output
from gemmcheck.operation.keywords import operation_for
from gemmcheck.outputs.output import Output
from gemmcheck.outputs.site import Site
from gemmcheck.problems.problem import Problem


def stand_in_output(
    kind: str, problem: Problem, tensors: Mapping[str, Array], device: Device | None
) -> Output:
    operation = operation_for(problem, tensors)
    arithmetic = arithmetic_of(operation, device, problem.compute, problem.reduction)
    dtype = FORMATS[problem.d_format].dtype
    if kind == "host":
        return Output(host_output(operation, arithmetic, dtype), "host", Site(f"numpy {np.__version__}"))
    return Output(emulated_output(operation, arithmetic, dtype), "emulated", Site(str(arithmetic)))
