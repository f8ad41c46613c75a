"""PyTorch's CPU tensors play a GPU's, and what leaves PyTorch is counted."""

from types import SimpleNamespace

import pytest

from gemmcheck.errors import InputError
from gemmcheck.judge import on_device
from gemmcheck.resident.places import NotOnDevice
from gemmcheck.screen import placement


def pretended_gpu(monkeypatch):
    """Its `crossed` counts the elements that reach NumPy or Python."""
    torch = pytest.importorskip("torch")
    from gemmcheck.resident.products import UncertifiedError

    gpu = SimpleNamespace(crossed=0, free=2**40, cached=0, major=9, minor=0)
    monkeypatch.setattr(placement, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(on_device, "LEFT_TO_HOST", (NotOnDevice, UncertifiedError, InputError))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gpu.free, 2**40))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: gpu.cached)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    def counting(method):
        def counted(tensor, *values, **named):
            gpu.crossed += tensor.numel()
            return method(tensor, *values, **named)

        return counted

    def refuse(*_, **__):
        raise TypeError("can't convert a GPU's tensor to numpy")

    for name in ("numpy", "tolist", "item", "__float__", "__int__", "__bool__"):
        monkeypatch.setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    return gpu
