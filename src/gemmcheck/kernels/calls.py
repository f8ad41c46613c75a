"""Launching a kernel that is a Python call: PyTorch's own, or the user's function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.kernels.buffers import holds_sentinel
from gemmcheck.kernels.memories import Memory
from gemmcheck.kernels.runner import Task, Written
from gemmcheck.outputs.site import CPU, Site

Call = Callable[[Any], Any]  # given D, it fills it, or else returns an output of its own
Binder = Callable[[Task], Call]


@dataclass(frozen=True)
class CallRunner:
    memory: Memory
    bind: Binder
    site: Site

    def load(self, task: Task) -> "CallLauncher":
        return CallLauncher(self, task, self.bind(task))

    def is_fit(self) -> bool:
        try:
            self.memory.wait()
        except RuntimeError:
            return False
        return True


@dataclass(frozen=True)
class CallLauncher:
    runner: CallRunner
    task: Task
    call: Call

    def launch(self) -> Written:
        memory, placement, site = self.runner.memory, self.task.d, self.runner.site
        buffer = memory.put(placement.blank())
        given = memory.view(buffer, placement)
        returned = self.call(given)
        after = memory.get(buffer)
        d, overrun = placement.view(after), placement.overrun(after)
        if not _is_own_output(returned, given, d):
            return Written(d, overrun, site)
        if not getattr(returned, "is_cuda", False) and site.is_gpu:
            site = replace(site, architecture=CPU, device_name=None, driver=None)
        return Written(memory.get(returned), overrun or None, site)

    def times(self) -> list[float]:
        memory, placement = self.runner.memory, self.task.d
        d = memory.view(memory.put(placement.blank()), placement)
        return memory.times(lambda: self.call(d))


def arguments_of(task: Task, memory: Memory) -> dict[str, Any]:
    """The task's matrices and terms, where the kernel can reach them."""
    matrices = {name: memory.view(memory.put(x.buffer), x.placement) for name, x in task.matrices.items()}
    return matrices | {
        name: memory.put(x) if isinstance(x, np.ndarray) else x for name, x in task.terms.items()
    }


def _is_own_output(returned: Any, given: Any, d: Array) -> bool:
    """What is returned counts only if D was left alone. A Triton launch returns its compiled kernel."""
    return returned is not given and hasattr(returned, "dtype") and bool(holds_sentinel(d).all())
