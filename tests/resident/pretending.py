"""PyTorch's CPU tensors play a GPU's, and what leaves PyTorch is counted."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gemmcheck.errors import InputError
from gemmcheck.judge import on_device
from gemmcheck.resident.places import NotOnDevice
from gemmcheck.screen import placement


def counted_gpu(monkeypatch):
    """Its `crossed` counts the elements that reach NumPy or Python. `copied` is the most in a whole array.

    Only the errors that are meant to leave an output to the host do so.
    """
    torch = pytest.importorskip("torch")
    from gemmcheck.resident.array import Resident
    from gemmcheck.resident.products import UncertifiedError

    gpu = SimpleNamespace(crossed=0, copied=0)
    monkeypatch.setattr(on_device, "LEFT_TO_HOST", (NotOnDevice, UncertifiedError, InputError))

    def count(kind, name):
        method = getattr(kind, name)

        def counted(x, *values, **named):
            if kind is Resident:
                gpu.copied = max(gpu.copied, x.size)
            else:
                gpu.crossed += x.numel()
            return method(x, *values, **named)

        monkeypatch.setattr(kind, name, counted)

    for name in ("numpy", "tolist", "item", "__float__", "__int__", "__bool__"):
        count(torch.Tensor, name)
    for name in ("__array__", "twin"):
        count(Resident, name)
    return gpu


def pretended_gpu(monkeypatch):
    """As `counted_gpu`. It is an H100 with so many bytes `free` and `cached`."""
    torch, gpu = pytest.importorskip("torch"), counted_gpu(monkeypatch)
    vars(gpu).update(free=2**40, cached=0, major=9, minor=0)
    monkeypatch.setattr(placement, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gpu.free, 2**40))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: gpu.cached)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    def refuse(*_, **__):
        raise TypeError("can't convert a GPU's tensor to numpy")

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    return gpu


def on_host(case, *outputs, hw="sm_90"):
    """The results that the host gives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "DEVICE_TYPES", set())
        checker = case.checker(hw)
        return [checker.check(d) for d in outputs]


def stayed(result):
    """Only a pass of the exact path on a device has metrics, but ratios that are yet to be fetched."""
    return "metrics" in vars(result) and "ratios" not in vars(result)


def assert_alike(found, wanted):
    assert replace(found, metrics={}) == replace(wanted, metrics={})
    assert found.metrics == pytest.approx(wanted.metrics, rel=1e-5)
    assert type(found.ratios) is np.ndarray
    np.testing.assert_allclose(found.ratios, wanted.ratios, 1e-5, 1e-6)
