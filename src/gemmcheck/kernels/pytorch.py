"""PyTorch's own GEMMs. Each problem is one call into its library, or else is declined with the reason."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.kernels.calls import Call, CallRunner, arguments_of
from gemmcheck.kernels.memories import TorchMemory
from gemmcheck.kernels.runner import Task
from gemmcheck.kernels.scaled_mm import scaled_call

_REFUSALS = (RuntimeError, ValueError, TypeError)  # how PyTorch rejects arguments; it has no class for that
_LONGEST_REASON = 400
_ADVICE = "run it through a function or a command, or use a suite without it, such as suite=torch"
# These override the switches, so the arithmetic would not be the one declared.
_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")


def torch_runner(memory: TorchMemory) -> CallRunner:
    return CallRunner(memory, partial(_bind, memory), memory.site)


def prepare_environment() -> None:
    """Before PyTorch is imported."""
    for name in _OVERRIDES:
        os.environ.pop(name, None)
    os.environ["HIPBLASLT_ALLOW_TF32"] = "1"  # without it, PyTorch before 2.10 ignores allow_tf32 on ROCm


def _bind(memory: TorchMemory, task: Task) -> Call:
    try:
        return partial(_declining, memory, _call(memory, task))
    except InputError as error:
        raise InputError(f"{error}; {_ADVICE}") from None


def _call(memory: TorchMemory, task: Task) -> Call:
    _set_switches(memory, task)
    formats = (FORMATS[task.problem.a_format], FORMATS[task.problem.b_format])
    if all(format.kind == "integer" for format in formats):
        return _integer_call(memory, task)
    if all(format.bits <= 8 for format in formats):
        return scaled_call(memory, task)
    return _matmul_call(memory, task)


def _set_switches(memory: TorchMemory, task: Task) -> None:
    """PyTorch allows 16-bit reductions by default. Here each switch is on only where the problem says so."""
    problem = task.problem
    tf32 = problem.compute not in (None, "fp8_fast")
    if tf32 and not (memory.site.is_gpu and task.xf32 and problem.compute in ("tf32", task.xf32)):
        where = "this GPU" if memory.site.is_gpu else "a CPU"
        raise InputError(f"PyTorch has no switch for {problem.compute} on {where}")
    switches = memory.torch.backends.cuda.matmul
    switches.allow_tf32 = tf32
    switches.allow_bf16_reduced_precision_reduction = problem.reduction == "bf16"
    switches.allow_fp16_reduced_precision_reduction = problem.reduction == "f16"


def _matmul_call(memory: TorchMemory, task: Task) -> Call:
    problem, torch = task.problem, memory.torch
    task.require_taken(("alpha", "beta", "c", "bias"), "torch.addmm does not take")
    if problem.a_format != problem.b_format:
        raise InputError(f"PyTorch cannot multiply {problem.a_format} by {problem.b_format}")
    if problem.alpha_vector or (problem.bias and (problem.beta or problem.bias != problem.d_format)):
        raise InputError("torch.addmm takes one alpha, and either C or a bias in D's format")
    keywords: dict[str, Any] = {}
    if problem.d_format != problem.a_format:
        if not memory.site.is_gpu:
            raise InputError(
                f"on a CPU, PyTorch has no product from {problem.a_format} to {problem.d_format}"
            )
        keywords["out_dtype"] = getattr(torch, FORMATS[problem.d_format].dtype.name)
    given = arguments_of(task, memory)
    a, b, addend = given["a"], given["b"], given.get("c", given.get("bias"))
    product, fused = (torch.mm, torch.addmm) if problem.batch == 1 else (torch.bmm, torch.baddbmm)
    if addend is None and "alpha" not in given:
        return lambda d: product(a, b, out=d, **keywords)
    keywords |= {"alpha": given.get("alpha", 1), "beta": given.get("beta", int(addend is not None))}
    if addend is not None and "out_dtype" in keywords:  # older releases take D itself for the addend then
        return lambda d: fused(d.copy_(addend), a, b, out=d, **keywords)
    return lambda d: fused(d if addend is None else addend, a, b, out=d, **keywords)


def _integer_call(memory: TorchMemory, task: Task) -> Call:
    task.require_taken((), "torch._int_mm does not take")
    if task.problem.d_format != "i32" or task.problem.batch != 1:
        raise InputError("torch._int_mm gives one matrix of i32")
    given = arguments_of(task, memory)
    return lambda d: memory.torch._int_mm(given["b"].mT, given["a"].mT, out=d.mT)  # it writes row by row


def _declining(memory: TorchMemory, call: Callable[[Any], object], d: Any) -> None:
    try:
        call(d)
    except _REFUSALS as error:
        memory.wait()  # raises again if that was a fault on the GPU
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot run it: {reason[:_LONGEST_REASON].rstrip('.')}; {_ADVICE}"
        ) from None
