"""Probing the matrix unit behind a kernel, and what of that may be called a measurement."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.devices.measured import Measurement
from gemmcheck.errors import InputError, require_one_of
from gemmcheck.formats.catalog import BLOCK_FORMATS, FORMATS, Array
from gemmcheck.kernels.bounds import LARGEST_PROBE
from gemmcheck.kernels.running import Kernel
from gemmcheck.matrix_units.chains import Singles
from gemmcheck.matrix_units.compute import CONVERTING
from gemmcheck.matrix_units.fitting.inference import Fit, NoFit, infer
from gemmcheck.matrix_units.fitting.trials import Inputs, ProbeOperand
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.origins import Origin
from gemmcheck.outputs.output import Output, tensors_digest
from gemmcheck.problems.problem import Problem, Scaling
from gemmcheck.tiling import round_up

# The elements and scales that are run for each of a device file's Formats.
_OPERANDS: dict[str, tuple[str, Scaling | None]] = {
    **{name: (name, None) for name, row in FORMATS.items() if row.kind == "float" and row.bits <= 32},
    **{name: (row.elements[0], Scaling(row.scale, 1, row.block)) for name, row in BLOCK_FORMATS.items()},
}
# A GPU's library splits k unless the output has tiles enough for all its cores.
_SIZES_ON_A_GPU, _SIZE_ON_A_CPU = (2048, 4096), 128
_NOT_MEASURED = {
    "emulated": "the emulator gave these outputs",
    "host": "the kernel ran on a CPU",
    "supplied": "the kernel did not show which device it ran on",
}


@dataclass(frozen=True)
class Probe:
    outcome: Fit | NoFit
    origin: Origin  # measured only if every launch was
    output: str  # D's format
    size: int  # of which m and n were multiples
    measurement: Measurement | None  # only of a fit whose origin is measured, and which is not blank


def formats_to_probe(device: Device, wanted: list[str]) -> list[str]:
    """The formats that are wanted, or else all of the device's that accumulate in f32."""
    offered = [name for name in device.document.get("Formats", ()) if name in _OPERANDS]
    if not offered:
        raise InputError(
            f"{device.path}: its Formats list no floats of up to 32 bits, so nothing can be probed"
        )
    names = [part.strip().lower() for text in wanted for part in text.split(",")]
    for name in names:
        require_one_of(f"format to probe on {device.key}", name, offered)
    return list(dict.fromkeys(names)) or offered


def probe_kernel(kernel: Kernel, format: str, size: int | None, seed: int) -> Probe:
    """The model that fits GEMMs whose m and n are multiples of `size`. Raises KernelError if one fails.

    With no size, it is that of the first usual size at which a model fits.
    """
    for each in (size,) if size else _SIZES_ON_A_GPU if kernel.spec.needs_gpu else (_SIZE_ON_A_CPU,):
        found = _probe_at(kernel, format, each, seed)
        if isinstance(found.outcome, Fit) or found.origin == "host":
            break
    return found


def _probe_at(kernel: Kernel, format: str, size: int, seed: int) -> Probe:
    """D is f32, or else bf16, as ROCm's block scales need. Cancelling sums show their last bits in either."""
    multiplier = _Multiplier(kernel, format, size, "f32")
    try:
        outcome = infer(multiplier.multiply, multiplier.inputs, seed)
    except KernelError as failure:
        if failure.kind != "unsupported":
            raise
        multiplier = _Multiplier(kernel, format, size, "bf16")
        outcome = infer(multiplier.multiply, multiplier.inputs, seed)
    origin = min((output.origin for output in multiplier.outputs), key=lambda origin: origin == "measured")
    if origin == "measured" and isinstance(outcome, Fit) and not outcome.blank:
        return Probe(outcome, origin, multiplier.output, size, multiplier.measurement(outcome, seed))
    return Probe(outcome, origin, multiplier.output, size, None)


def report_lines(format: str, found: Probe, path: Path) -> Iterator[str]:
    """What was found for a format, and whether it was written to the device file at `path`."""
    outcome = found.outcome
    if isinstance(outcome, NoFit):
        yield f"{format}: no model fits the {outcome.outputs:,} {found.origin} outputs; nothing was written."
        if outcome.non_finite:
            yield f"{outcome.non_finite:,} are NaN, infinite or unwritten, or differ between equal rows."
        if outcome.non_finite < outcome.outputs:
            errors = f"{outcome.largest_error:.2g} at most, {outcome.rms_error:.2g} rms"
            yield f"Error of the {found.output} D over the sum of the products' magnitudes: {errors}."
            if found.size < LARGEST_PROBE:
                larger = _SIZES_ON_A_GPU[-1] if found.size < _SIZES_ON_A_GPU[-1] else LARGEST_PROBE
                yield f"If the kernel splits k for small outputs, try again with --size {larger}."
        return
    yield f"{format}: {outcome.model}"
    yield from (f"{sentence}." for sentence in _findings(outcome, found.output))
    if outcome.blank:
        yield "Nothing was written, since these inputs are too narrow to make the unit round at all."
    elif found.measurement is None:
        yield f"Nothing was written, since {_NOT_MEASURED[found.origin]}."
    elif found.measurement.default:
        yield f"Written to {path} as Measured."
    else:
        yield f"Written to {path} as Measured, and not as the default, since it is fast accumulation."


def _findings(fit: Fit, output: str) -> list[str]:
    """What stands behind the model, and what it leaves open."""
    sentences = [
        f"It was inferred from {fit.fitted:,} outputs, and then gave all {fit.confirmed:,} outputs"
        " of fresh random inputs bit for bit"
    ]
    if output != "f32":
        sentences.append(f"The kernel gives no f32 D, so those outputs were rounded to {output}")
    if fit.rivals:
        sentences.append(f"These inputs cannot tell it from {'; '.join(map(str, fit.rivals))}")
    return sentences


@dataclass(frozen=True)
class _Multiplier:
    kernel: Kernel
    format: str
    size: int
    output: str
    problems: list[Problem] = field(default_factory=list)  # of each launch
    outputs: list[Output] = field(default_factory=list)  # with one of each repeated row and column

    @property
    def inputs(self) -> Inputs:
        element, scaling = _OPERANDS[self.format]
        plain = Inputs(FORMATS[element], output=FORMATS[self.output])
        return replace(plain, scale=FORMATS[scaling.format], span=scaling.block or 1) if scaling else plain

    def multiply(self, a: ProbeOperand, b: ProbeOperand) -> Singles:
        """The kernel's product of the two. Their rows are repeated to fill its tiles."""
        (m, k), n = a.values.shape, len(b.values)
        problem = self._problem(round_up(m, self.size), round_up(n, self.size), k)
        rows, columns = np.arange(problem.m) % m, np.arange(problem.n) % n
        element, scale = self.inputs.element, self.inputs.scale
        tensors = {"a": a.values.astype(element.dtype)[rows], "b": b.values.astype(element.dtype)[columns].T}
        if scale and a.scales is not None and b.scales is not None:
            tensors["a_scale"] = a.scales.astype(scale.dtype)[rows]
            tensors["b_scale"] = b.scales.astype(scale.dtype)[columns].T
        output = self.kernel.run(problem, tensors)
        d = _folded(output.d, rows, columns, (m, n))
        self.problems.append(problem)
        self.outputs.append(Output({"d": d}, output.origin, output.site))
        return d

    def _problem(self, m: int, n: int, k: int) -> Problem:
        """A problem in layout TN, which is the only one that fp8 and MX kernels all take."""
        element, scaling = _OPERANDS[self.format]
        stored, compute = ("f32", "tf32") if element == "tf32" else (element, None)
        problem = Problem(m=m, n=n, k=k, a_format=stored, b_format=stored, d_format=self.output, layout="TN")
        problem = replace(problem, a_scale=scaling, b_scale=scaling, compute=compute)
        declared = self.kernel.spec.declare(problem, self.kernel.device)
        if declared.compute != compute and declared.compute in CONVERTING:
            raise KernelError("unsupported", f"the kernel multiplies f32 as {declared.compute}")
        return declared

    def measurement(self, fit: Fit, seed: int) -> Measurement:
        site, name = self.outputs[0].site, self.kernel.spec.name
        where = (site.device_name, site.architecture, site.library, site.driver and f"driver {site.driver}")
        shapes = ", ".join(f"{x.m}×{x.n}×{x.k}" for x in self.problems)
        digest = tensors_digest({f"d{number}": output.d for number, output in enumerate(self.outputs)})
        circumstances = (
            f"Kernel {name} on {', '.join(part[:200] for part in where if part)}.",
            f"Run on {datetime.now(UTC):%Y-%m-%d} by gemmcheck {version('gemmcheck')}, with seed {seed}.",
            f"Launches of {shapes}, with {self.inputs.element.name} elements.",
            f"SHA-256 of the outputs: {digest}.",
        )
        # The limits derive fast accumulation from the default mode, which it must not replace.
        unpromoted = fit.model.result_bits < FORMATS["f32"].fraction_bits and not fit.model.promote_every
        is_fast = self.problems[0].compute == "fp8_fast" or (unpromoted and self.inputs.element.bits <= 8)
        notes, source = tuple(_findings(fit, self.output)), " ".join(circumstances)
        return Measurement(f"as used by {name}", self.format, fit.model, not is_fast, notes, source)


def _folded(d: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Singles:
    """One of each output. Where its repeats disagree it is NaN, so that no model passes."""
    folded = np.array(d[: shape[0], : shape[1]], np.float32)
    at_rows, at_columns = np.nonzero(d != folded[rows][:, columns])
    folded[rows[at_rows], columns[at_columns]] = np.nan
    return folded
