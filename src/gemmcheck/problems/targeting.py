"""Settling a problem for one device."""

from dataclasses import dataclass, replace
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import FLAVOURS, FORMATS
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.problems.problem import Problem, Scaling

_FORMAT_FIELDS = ("a_format", "b_format", "d_format", "bias")


@dataclass(frozen=True)
class Skipped:
    """A problem whose type the device lacks. It is listed, and fails nothing."""

    problem: Problem
    reason: str


def on_device(problem: Problem, device: Device) -> Problem | Skipped:
    """The problem with its fp8 flavour and the meaning of xf32 decided by the device."""
    if problem.compute == "xf32" and device.xf32 is None:
        return Skipped(problem, f"{device.key} has no xf32 mode")
    formats: dict[str, Any] = {name: _flavour(getattr(problem, name), device) for name in _FORMAT_FIELDS}
    compute = device.xf32 if problem.compute == "xf32" else problem.compute
    settled = replace(problem, compute=compute, **formats)
    for name, scaling in ((settled.a_format, settled.a_scale), (settled.b_format, settled.b_scale)):
        if lack := _lack(device, name, scaling, settled.compute):
            return Skipped(problem, f"{device.key} has no {lack}")
    return settled


def is_open(problem: Problem) -> bool:
    """Whether the problem leaves anything for a device to settle."""
    return problem.compute == "xf32" or any(getattr(problem, name) in FLAVOURS for name in _FORMAT_FIELDS)


def _flavour(name: str | None, device: Device) -> str | None:
    """OCP, unless the device has only FNUZ."""
    if name not in FLAVOURS:
        return name
    ocp, fnuz = FLAVOURS[name]
    return fnuz if fnuz in device.formats and ocp not in device.formats else ocp


def _lack(device: Device, name: str, scaling: Scaling | None, compute: str | None) -> str | None:
    if scaling and scaling.is_in_hardware:
        supported = (name, scaling.format, scaling.block) in device.block_scaled
        return None if supported else f"{name} with one {scaling.format} scale per {scaling.block}"
    mode = compute_mode(compute)
    needed = (mode.multiplied_as or mode.multiplied(FORMATS[name].component)).name
    # Where tf32 is emulated, it is by something more accurate.
    return None if needed in device.formats or (needed == "tf32" and device.xf32) else f"{needed} arithmetic"
