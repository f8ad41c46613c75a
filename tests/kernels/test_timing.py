"""A timed output is a judged one, and timed launches take turns. No test here runs on a real GPU."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from gemmcheck.files.locks import locked
from gemmcheck.kernels import calls, turns
from gemmcheck.kernels.backends import NumpyBackend
from gemmcheck.kernels.function import runner_of
from gemmcheck.kernels.launches import launch_all
from gemmcheck.kernels.running import Kernel
from gemmcheck.kernels.spec import parse_kernel
from gemmcheck.outputs.output import read_output
from gemmcheck.problems.recipes.inputs import generate


@pytest.mark.parametrize("lazy", [None, 7, 21])  # after two decoys, the repeat and three to warm up
def test_a_kernel_that_skips_one_timed_launch_on_a_gpu_fails(kit, lazy, tmp_path):
    from tests.kernels.pretended import MI355X, backend_of

    def gemm(a, b, d):
        if next(launches) != lazy:
            d.copy_(a.double() @ b.double())

    launches, problem, path = count(1), kit.problem(), tmp_path / "d.safetensors"
    kit.run_here(runner_of(gemm, backend_of(MI355X)), problem).write(path)
    output = read_output(path, problem, None)
    assert (output.evidence.seconds, len(output.launches), len(output.results)) == (8e-3, 1, 1)
    kinds = [cause.kind for cause in kit.judged(problem, output).causes]
    assert kinds == (["intermittent", "unwritten"] if lazy else [])


@pytest.mark.parametrize("on_the_host", [4e-6, 40e-6, 300e-6])
def test_the_hosts_way_to_a_launch_is_not_timed(on_the_host):
    from tests.kernels.pretended import H100, backend_of

    now = SimpleNamespace(host=0.0, gpu=0.0)  # the GPU's is when its queue will be empty

    def queue(seconds):
        now.gpu = max(now.gpu, now.host) + seconds
        return now.gpu

    class Event(SimpleNamespace):
        def record(self):
            self.at = queue(0)

        def elapsed_time(self, end):
            return 1000 * (end.at - self.at)

    def call():
        now.host += on_the_host
        queue(5e-6)

    backend = backend_of(H100)
    vars(backend.torch.cuda).update(Event=Event, _sleep=lambda cycles: queue(cycles / 2e9))
    assert [seconds for _, seconds in backend.times(call, [call] * 15)] == pytest.approx([5e-6] * 15)


def in_this_process(function):
    runner = runner_of(function, NumpyBackend())
    worker = SimpleNamespace(start=lambda: runner.site, ask=lambda request: launch_all(runner, request))
    return Kernel(parse_kernel("k.py:gemm+numpy"), None, 1, True, worker, ranked=True)


def test_on_a_cpu_the_judged_launches_are_timed_and_compiling_does_not_count(kit, monkeypatch):
    def gemm(a, b, d):
        clock.append(clock[-1] + next(seconds))
        d[...] = a @ b

    clock, seconds, problem = [0], iter([100, 2, 1] * 2), kit.problem()
    monkeypatch.setattr(calls, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    output = (kernel := in_this_process(gemm)).run(problem, generate(problem))
    assert (output.origin, output.evidence.seconds) == ("host", 2)
    assert replace(kernel, ranked=False).run(problem, generate(problem)).evidence.seconds is None


def test_the_device_is_locked_during_each_launch(kit, monkeypatch, tmp_path):
    def gemm(a, b, d):
        with pytest.raises(BlockingIOError), locked(tmp_path / "lock", wait=False):
            pass
        d[...] = a @ b

    monkeypatch.setattr(turns, "_lock_file", lambda is_cpu: tmp_path / "lock")
    assert in_this_process(gemm).run(kit.problem(), generate(kit.problem())).evidence.seconds


def test_each_gpu_has_one_lock(monkeypatch):
    def lock(visible):
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", visible)
        return turns._lock_file.__wrapped__(False)

    assert lock("") == lock("0") == lock("0,1") != lock("1")
