"""Running a named kernel on a problem's inputs."""

from collections.abc import Mapping

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.kernels.emulated import emulated_output
from gemmcheck.kernels.host import host_output
from gemmcheck.kernels.outputs import Output
from gemmcheck.problems.arithmetic import arithmetic_of
from gemmcheck.problems.operation import operation_for
from gemmcheck.problems.problem import Problem


def run_kernel(
    name: str, problem: Problem, tensors: Mapping[str, Array], inputs_sha256: str, device: Device
) -> Output:
    """Raises InputError if the kernel cannot run this problem."""
    operation = operation_for(problem, tensors)
    arithmetic = arithmetic_of(operation, device, problem.compute, problem.reduction)
    dtype = FORMATS[problem.d_format].dtype
    if name == "host":
        return Output(
            host_output(operation, arithmetic, dtype), "host", f"numpy {np.__version__}", inputs_sha256
        )
    return Output(emulated_output(operation, arithmetic, dtype), "emulated", str(arithmetic), inputs_sha256)
