"""A kernel's time as a rate, and as a share of its device's peak."""

from dataclasses import dataclass

from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.targeting import MULTIPLIED_AS


@dataclass(frozen=True)
class Speed:
    """The fields are columns of comparisons.parquet."""

    median_seconds: float
    tflops: float
    peak_tflops: float | None = None  # None unless the audit vouches for it
    share_of_peak: float | None = None
    above_peak: bool | None = None


def speed_of(problem: Problem, seconds: float, device: Device) -> Speed:
    per_product = 8 if FORMATS[problem.a_format].kind == "complex" else 2
    rate = per_product * problem.batch * problem.m * problem.n * problem.k / seconds
    peak = _peak(problem, device)
    if not peak:
        return Speed(seconds, rate / 1e12)
    return Speed(seconds, rate / 1e12, peak / 1e12, rate / peak, rate > peak)


def _peak(problem: Problem, device: Device) -> float | None:
    """Mixed inputs run at the slower one's rate, and tf32x3 takes three products for each."""
    compute = device.xf32 if problem.compute == "tf32" else problem.compute
    peaks = []
    for name, scaling in ((problem.a_format, problem.a_scale), (problem.b_format, problem.b_scale)):
        format = FORMATS[name].component.name
        multiplied = MULTIPLIED_AS.get(compute or "", format) if format == "f32" else format
        peak = device.peak_flops(multiplied, bool(scaling and scaling.block and scaling.format != "f32"))
        if peak is None:
            return None
        peaks.append(peak)
    return min(peaks) / (3 if compute == "tf32x3" else 1)
