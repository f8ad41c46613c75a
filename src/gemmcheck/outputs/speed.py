"""A kernel's time as a rate, and as a share of its device's peak."""

from dataclasses import dataclass

from gemmcheck.devices.device import Device
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.problems.problem import Problem


@dataclass(frozen=True)
class Speed:
    """The fields are columns of comparisons.parquet."""

    median_seconds: float
    tflops: float
    peak_tflops: float | None = None  # None unless the audit vouches for it
    share_of_peak: float | None = None
    above_peak: bool | None = None


def speed_of(problem: Problem, seconds: float, device: Device) -> Speed:
    """The speed of a launch that took this long."""
    per_product = 8 if problem.format_of("a").kind == "complex" else 2
    rate = per_product * problem.batch * problem.m * problem.n * problem.k / seconds
    peak = _peak(problem, device)
    if not peak:
        return Speed(seconds, rate / 1e12)
    return Speed(seconds, rate / 1e12, peak / 1e12, rate / peak, rate > peak)


def multiplied_as(problem: Problem, device: Device) -> tuple[list[tuple[str, bool]], int]:
    """Each input's format in the unit and whether it is block-scaled; and the products taken for each."""
    mode = compute_mode(device.xf32 if problem.compute == "tf32" else problem.compute)
    formats = [mode.multiplied(format.component).name for format in problem.input_formats]
    scaled = [bool(s and s.is_in_hardware) for s in (problem.a_scale, problem.b_scale)]
    return list(zip(formats, scaled, strict=True)), mode.passes


def _peak(problem: Problem, device: Device) -> float:
    """The slower input's audited peak, in operations per second; 0 if either has none."""
    inputs, passes = multiplied_as(problem, device)
    return min(device.peak_flops(*input) or 0.0 for input in inputs) / passes
