"""Settling a problem for one device."""

from dataclasses import dataclass, replace

from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import FLAVOURS, FORMATS
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.problems.problem import Problem, Scaling


@dataclass(frozen=True)
class Skipped:
    """A problem whose type the device lacks. It is listed, and fails nothing."""

    problem: Problem
    reason: str


def on_device(problem: Problem, device: Device) -> Problem | Skipped:
    """The problem with its fp8 flavour and the meaning of xf32 decided by the device."""
    if problem.compute == "xf32" and device.xf32 is None:
        return Skipped(problem, f"{device.key} has no xf32 mode")
    settled = replace(
        problem,
        a_format=_flavour(problem.a_format, device),
        b_format=_flavour(problem.b_format, device),
        d_format=_flavour(problem.d_format, device),
        bias=problem.bias and _flavour(problem.bias, device),
        compute=device.xf32 if problem.compute == "xf32" else problem.compute,
    )
    for name, scaling in ((settled.a_format, settled.a_scale), (settled.b_format, settled.b_scale)):
        if lack := _lack(device, name, scaling, settled.compute):
            return Skipped(problem, f"{device.key} has no {lack}")
    return settled


def is_open(problem: Problem) -> bool:
    """Whether the problem leaves anything for a device to settle."""
    formats = {problem.a_format, problem.b_format, problem.d_format, problem.bias}
    return problem.compute == "xf32" or bool(formats & FLAVOURS.keys())


def _flavour(name: str, device: Device) -> str:
    """OCP, unless the device has only FNUZ."""
    if name not in FLAVOURS:
        return name
    ocp, fnuz = FLAVOURS[name]
    return fnuz if fnuz in device.formats and ocp not in device.formats else ocp


def _lack(device: Device, name: str, scaling: Scaling | None, compute: str | None) -> str | None:
    if scaling and scaling.block and scaling.format != "f32":  # f32 block scales are applied in software
        supported = (name, scaling.format, scaling.block) in device.block_scaled
        return None if supported else f"{name} with one {scaling.format} scale per {scaling.block}"
    needed = (compute_mode(compute).multiplied_as or FORMATS[name].component).name
    # Where tf32 is emulated, it is by something more accurate.
    return None if needed in device.formats or (needed == "tf32" and device.xf32) else f"{needed} arithmetic"
