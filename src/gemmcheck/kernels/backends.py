"""Where a Python kernel's tensors live: in NumPy, or in PyTorch on a GPU or the CPU."""

import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array, as_torch
from gemmcheck.formats.catalog import Array, Format
from gemmcheck.formats.packing import packed_axis, unpack_along
from gemmcheck.kernels.buffers import Placement
from gemmcheck.kernels.fingerprint import NO_TORCH
from gemmcheck.outputs.site import CPU, Site

_WARM_UPS = 3
_CYCLES_TO_QUEUE = 1_000_000  # of the GPU, about half a millisecond: ample for the host to queue one call
DRIVER_FILES = {"hip": Path("/sys/module/amdgpu/version"), "cuda": Path("/proc/driver/nvidia/version")}


class NumpyBackend:
    """Arrays on the CPU, which are not copied."""

    site = Site(f"numpy {np.__version__}", CPU, platform.machine())

    def put(self, array: Array) -> Array:
        return array

    def view(self, buffer: Array, placement: Placement) -> Array:
        return placement.view(buffer)

    def get(self, tensor: Any, format: Format) -> Array:
        return as_array(tensor)

    def wait(self) -> None:
        """Nothing runs behind NumPy's back."""


class TorchBackend:
    """Tensors on the current GPU, if there is one. ROCm's builds of PyTorch call theirs `cuda` too."""

    def __init__(self, torch: Any) -> None:
        self.torch, self.site = torch, torch_site(torch)
        self.is_cuda = self.site.is_gpu and not torch.version.hip

    def put(self, array: Array) -> Any:
        """In PyTorch's own memory even on a CPU, since kernels count on its alignment."""
        return as_torch(array).to("cuda" if self.site.is_gpu else "cpu", copy=True)

    def view(self, buffer: Any, placement: Placement) -> Any:
        shape, strides, offset = list(placement.shape), list(placement.strides), placement.band
        if placement.format.bits == 4:  # PyTorch counts pairs along the contiguous axis
            axis = len(strides) - 1 if strides[-1] == 1 else len(strides) - 2
            if shape[axis] % 2 or any(stride % 2 for stride in strides[:axis] + strides[axis + 1 :]):
                raise InputError("PyTorch holds 4-bit types in pairs, and these lines don't fill whole bytes")
            shape[axis] //= 2
            strides, offset = [stride // 2 for stride in strides], offset // 2
            strides[axis] = 1
        return buffer.as_strided(shape, strides, offset)

    def get(self, tensor: Any, format: Format) -> Array:
        """The tensor on the host. `format` says whether its bytes are pairs of 4-bit integers."""
        self.wait()
        array = as_array(tensor)
        if (format.kind, format.bits, array.dtype.name) == ("integer", 4, "uint8"):
            return unpack_along(array, format, packed_axis(array.strides))
        return array

    def wait(self) -> None:
        if self.site.is_gpu:
            self.torch.cuda.synchronize()

    def times(
        self, warm_up: Callable[[], Any], calls: Sequence[Callable[[], Any]]
    ) -> list[tuple[Any, float]]:
        """What each call returned, and its seconds on the GPU.

        The GPU spins while they are queued. An idle one would time the host's way to each launch, which is
        longer through some libraries than through others, and longer than a small product.
        """
        pairs, returned = [[self.torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in calls], []
        self.torch.cuda._sleep(_CYCLES_TO_QUEUE * (_WARM_UPS + len(calls)))
        for _ in range(_WARM_UPS):
            warm_up()
        for call, (start, end) in zip(calls, pairs, strict=True):
            start.record()
            returned.append(call())
            end.record()
        self.wait()
        return [(x, start.elapsed_time(end) / 1000) for x, (start, end) in zip(returned, pairs, strict=True)]


Backend = NumpyBackend | TorchBackend


def open_torch() -> TorchBackend:
    try:
        import torch
    except ModuleNotFoundError:
        raise InputError(NO_TORCH) from None
    return TorchBackend(torch)


def torch_site(torch: Any) -> Site:
    """The current GPU, or else the CPU."""
    library = f"torch {torch.__version__}"
    if not torch.cuda.is_available():
        return Site(library, CPU, platform.machine())
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    if torch.version.hip:  # where major and minor imitate NVIDIA's: gfx90a is 9.0
        return Site(f"{library}, HIP {torch.version.hip}", gpu.gcnArchName, gpu.name, _driver("hip"))
    architecture = f"sm_{gpu.major}{gpu.minor}"
    return Site(f"{library}, CUDA {torch.version.cuda}", architecture, gpu.name, _driver("cuda"))


def _driver(vendor: str) -> str | None:
    """The kernel module's version, which PyTorch does not tell."""
    with suppress(OSError):
        if version := re.search(r"\d+(\.\d+)+", DRIVER_FILES[vendor].read_text(errors="replace")):
            return version[0]
    return None
