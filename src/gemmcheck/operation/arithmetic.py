"""The arithmetic that a kernel declares, on the units that its device has."""

from dataclasses import dataclass, replace

from gemmcheck.devices.device import Device
from gemmcheck.errors import require_one_of
from gemmcheck.formats.catalog import FORMATS, USUAL_BLOCK, Format
from gemmcheck.matrix_units.compute import (
    COMPUTE_MODES,
    REDUCTIONS,
    ComputeMode,
    compute_mode,
    require_compute_fits,
)
from gemmcheck.matrix_units.model import Rule, UnitModel
from gemmcheck.operation.operation import Operation

FMA_CHAIN = UnitModel(Rule.EXACT_BLOCK, 1)
_THIRTEEN_BITS = UnitModel(Rule.ALIGN_AND_TRUNCATE, 16, 13, 13, promote_every=128)
# The loosest units known for each format, in their default modes. They stand in for an unknown one.
_LOOSEST = {
    "f16": (UnitModel(Rule.ALIGN_AND_TRUNCATE, 8, 24), UnitModel(Rule.ALIGN_AND_TRUNCATE, 4, 23)),
    "bf16": (UnitModel(Rule.ALIGN_AND_TRUNCATE, 8, 24),),
    "tf32": (UnitModel(Rule.ALIGN_AND_TRUNCATE, 4, 24),),
}
_FLUSHING = UnitModel(Rule.PAIRWISE, 4)  # no looser than those, but for the subnormals that it drops


@dataclass(frozen=True)
class Arithmetic:
    """An IEEE accumulator is always legitimate; `units` are what else the device may have used."""

    accumulator: Format
    units: tuple[UnitModel, ...] = ()
    assumed: bool = False  # whether the units stand in for a device with no known model
    compute: str | None = None
    reduction: Format | None = None

    @property
    def mode(self) -> ComputeMode:
        return compute_mode(self.compute)

    def __str__(self) -> str:
        units = " or ".join(map(str, self.units)) or f"{self.accumulator.name} accumulation"
        declared = [self.compute, f"{self.reduction.name} reduction" if self.reduction else None]
        return "; ".join(filter(None, [units, *declared]))


def arithmetic_of(
    operation: Operation, device: Device | None, compute: str | None = None, reduction: str | None = None
) -> Arithmetic:
    """The declared arithmetic on the device's units or, with no device or model, on the loosest known."""
    scaling = operation.a.scaling or operation.b.scaling
    return arithmetic_for((operation.a.format, operation.b.format), scaling, device, compute, reduction)


def arithmetic_for(
    formats: tuple[Format, ...],
    scaling: tuple[str, int] | None,
    device: Device | None,
    compute: str | None,
    reduction: str | None,
) -> Arithmetic:
    """As `arithmetic_of`, from the operands' formats, and their scales' format and block length."""
    require_one_of("compute", compute, COMPUTE_MODES)
    require_one_of("reduction", reduction, REDUCTIONS)
    names = [format.name for format in formats]
    require_compute_fits(compute, *names)
    partial_sums = FORMATS[reduction] if reduction else None
    if "f64" in names:
        return Arithmetic(FORMATS["f64"], reduction=partial_sums)
    if all(format.kind == "integer" for format in formats):
        return Arithmetic(FORMATS["i32"])
    mode = compute_mode(compute)
    a, b = map(mode.multiplied, formats)
    in_hardware = scaling if scaling and scaling[0] in USUAL_BLOCK else None
    known = device.unit_for(a.name, b.name, in_hardware) if device else None
    units = (known,) if known else _loosest(a, b)
    if not mode.promotes:
        units = tuple(replace(unit, promote_every=None) for unit in units)
    assumed = bool(units) and not known
    return Arithmetic(
        FORMATS["f32"], tuple(u for u in units if u != FMA_CHAIN), assumed, compute, partial_sums
    )


def with_flushing(operation: Operation, arithmetic: Arithmetic) -> Arithmetic | None:
    """An assumed arithmetic with the unit that flushes subnormals, if that unit takes the same inputs."""
    takes_them = {operation.a.format.name, operation.b.format.name} <= {"f16", "bf16"}
    if not (arithmetic.assumed and takes_them) or operation.is_complex:
        return None
    return replace(arithmetic, units=(*arithmetic.units, _FLUSHING))


def _loosest(a: Format, b: Format) -> tuple[UnitModel, ...]:
    """Mixed inputs are multiplied in the wider of their formats."""
    wider = max(a, b, key=lambda format: (format.bits, format.kind == "float"))
    return (_THIRTEEN_BITS,) if wider.bits <= 8 else _LOOSEST.get(wider.name, ())
