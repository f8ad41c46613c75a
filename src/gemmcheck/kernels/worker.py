"""The process in which a real kernel runs. It answers each request, and its output is the log."""

import faulthandler
import os
import shutil
import signal
import statistics
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.kernels.bounds import MOST_KEPT_BYTES
from gemmcheck.kernels.buffers import laid_out, placement_of, terms_of
from gemmcheck.kernels.command import CommandRunner
from gemmcheck.kernels.function import function_runner
from gemmcheck.kernels.isolation import STACK_SIGNAL, Refusal, Reply, Request
from gemmcheck.kernels.memories import NumpyMemory, open_torch
from gemmcheck.kernels.pytorch import prepare_environment, torch_runner
from gemmcheck.kernels.runner import Runner, Task
from gemmcheck.kernels.spec import KernelSpec
from gemmcheck.outputs.evidence import Launch
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.output import as_result, tensors_digest
from gemmcheck.outputs.site import CPU, Site


def open_runner(spec: KernelSpec, scratch: Path) -> Runner:
    if not spec.needs_gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1")
    if spec.kind == "command":
        return CommandRunner(
            spec.target, scratch / "files", Site(architecture=None if spec.needs_gpu else CPU)
        )
    if spec.kind == "torch":
        prepare_environment()
        return torch_runner(open_torch())
    source, name = spec.target
    return function_runner(source, name, NumpyMemory() if "numpy" in spec.options else open_torch())


def answer(runner: Runner, request: Request) -> Reply:
    problem, tensors = request.problem, request.tensors
    matrices, d = laid_out(problem, tensors), placement_of(problem, "d")
    launcher = runner.load(Task(problem, matrices, terms_of(problem, tensors), d, request.xf32))
    results: list[Array] = []
    numbers: dict[str, int] = {}
    launches, sites = [], []
    for _ in range(request.repeats):
        written = launcher.launch()
        result = _copy_of(written.d, request)
        number = numbers.setdefault(
            tensors_digest({"d": result}) if request.repeats > 1 else "", len(results)
        )
        if number == len(results):
            if number * result.nbytes > MOST_KEPT_BYTES:
                raise InputError("the repeats differ, and more than 4 GiB of them would have to be kept")
            results.append(result)
        launches.append(Launch(number, written.overrun))
        sites.append(written.site)
    if len({site.architecture for site in sites}) > 1:
        raise KernelError("other_device", "the repeats did not all run on the same device")
    times = launcher.times() if request.timed and sites[0].is_gpu else []
    return Reply(tuple(results), tuple(launches), sites[0], statistics.median(times) if times else None)


def serve(connection: Connection, scratch: Path) -> None:
    spec = connection.recv()
    try:
        runner = open_runner(spec, scratch)
    except Exception as error:
        connection.send(Refusal(_explained(error), fatal=True))
        return
    connection.send(runner.site)
    while True:
        request = connection.recv()
        reply: Reply | Refusal
        try:
            reply = answer(runner, request)
        except Exception as error:
            reply = Refusal(_explained(error), fatal=not runner.is_fit())
        connection.send(reply)


def _copy_of(d: Array, request: Request) -> Array:
    """A function may return the same tensor each time."""
    try:
        return as_result(d, request.problem).copy()
    except InputError as error:
        raise InputError(f"the function returned the wrong output: {error}") from None


def _explained(error: Exception) -> KernelError:
    if isinstance(error, KernelError):
        return error
    if isinstance(error, InputError):
        return KernelError("unsupported", str(error))
    traceback.print_exception(error)
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, NotImplementedError):
        return KernelError(
            "unsupported", f"the kernel declined the problem: {first_line or 'not implemented'}"
        )
    return KernelError("crashed", f"the kernel raised {type(error).__name__}: {first_line}")


def _end_with(parent: int, scratch: Path) -> None:
    """A hung kernel must not hold the GPU once whoever asked for it has been killed."""
    while os.getppid() == parent:
        time.sleep(1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, chain=True)
    descriptor, scratch = int(sys.argv[1]), Path(sys.argv[2])
    threading.Thread(target=_end_with, args=[os.getppid(), scratch], daemon=True).start()
    os.set_inheritable(descriptor, False)
    with suppress(EOFError, ConnectionError):
        serve(Connection(descriptor), scratch)
    shutil.rmtree(scratch, ignore_errors=True)  # a parent that was killed cannot


if __name__ == "__main__":
    main()
