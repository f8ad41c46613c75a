"""The correct kernels that a device could have run, had a cheaper arithmetic been declared."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.devices.library import find_device
from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array, Floats, Format, Mode
from gemmcheck.limits.allowance import USUAL_SPLITS
from gemmcheck.limits.orders import CHAIN, Order
from gemmcheck.limits.partitions import Merge, equal_runs, merges_in, prefix_sums
from gemmcheck.matrix_units.compute import REDUCTIONS, ComputeMode, compute_fits, compute_mode
from gemmcheck.matrix_units.emulation import accumulate_pairs
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.operation.arithmetic import arithmetic_of
from gemmcheck.operation.conversion import converted
from gemmcheck.operation.emulated import on_unit
from gemmcheck.operation.operand import Operand

_STAND_INS = "sm_90", "sm_89"  # between them they have the usual units of every cheaper instruction
_TILES = 64, 128, 32, 256
_STRIDED = *range(2, 9), 12, 16, 32


@dataclass(frozen=True)
class Instruction:
    """What adds up one run of k. With no unit, the run's sum is exact."""

    keywords: Mapping[str, str]  # that declare it
    unit: UnitModel | None
    mode: ComputeMode
    rounding: Mode | None = None  # of the inputs

    def parts(self, sample: Sample, order: Order) -> Floats:
        """[elements, lanes]: the partial sums."""
        a, b = (_dealt(x, order) for x in converted(sample.a, sample.b, self.mode, self.rounding))
        if self.unit is None:
            return np.asarray(np.vecdot(a.dense(), b.dense())).reshape(len(sample), -1)
        return (
            on_unit(accumulate_pairs, a, b, self.unit, self.mode).astype(np.float64).reshape(len(sample), -1)
        )


@dataclass(frozen=True)
class Kernel:
    """An instruction, a way to deal k out to it, and how the partial sums are added; None is in f32."""

    instruction: Instruction
    order: Order = CHAIN
    merge: Merge | None = None

    def sums(self, sample: Sample, parts: Floats | None = None) -> Floats:
        """`parts` are the instruction's, if they are known."""
        parts = self.instruction.parts(sample, self.order) if parts is None else parts
        if self.merge is None:
            return np.cumsum(parts, axis=1, dtype=np.float32)[:, -1].astype(np.float64)
        return np.asarray(
            self.merge.sums(prefix_sums(parts), equal_runs(self.order.lanes, 1), sample.epilogue)[0]
        )

    @property
    def keywords(self) -> dict[str, str]:
        """Those that declare it. A narrow accumulator's limits cover a merge in its format."""
        own = dict(self.instruction.keywords)
        if self.merge and self.merge.format.name != own.get("accumulator"):
            own["reduction"] = self.merge.format.name
        return own

    def claim(self, k: int, with_order: bool) -> str:
        """What it does that was not declared."""
        instruction, order = self.instruction, self.order if with_order else CHAIN
        unit, claims = instruction.unit, []
        sums = f"{order.lanes} partial sums" if with_order else "partial sums"
        within = f", within each of {sums}" if order.lanes > 1 and not self.merge else ""
        if instruction.rounding and "compute" in instruction.keywords:
            verb = "truncated" if instruction.rounding == "toward_zero" else "rounded"
            claims.append(f"A and B were {verb} to {instruction.keywords['compute']}")
        elif unit and "accumulator" in instruction.keywords:
            claims.append(f"the accumulator was {unit.accumulator.name}{within}")
        elif unit and instruction.keywords:
            when = f"never promoted to f32{within}" if with_order else "promoted to f32 seldom or never"
            if within and order.lanes * order.group >= k:  # the two give the same bits
                when = f"promoted every {order.group} to f32, or k was split into {sums}"
            claims.append(f"the accumulator kept {unit.result_bits} fraction bits, and was {when}")
        if self.merge and (with_order or "reduction" in self.keywords):
            claims.append(f"{sums}, or their total, were kept in {self.merge.format.name}")
        return "; ".join(claims)


def declared_instruction(failure: Failure) -> Instruction:
    """That of a kernel which does as it declared."""
    arithmetic = failure.limits.arithmetic
    return Instruction(
        {}, None if arithmetic.assumed else next(iter(arithmetic.units), None), arithmetic.mode
    )


def cheaper_instructions(failure: Failure, device: Device | None) -> Iterator[Instruction]:
    """Those that one more keyword would declare."""
    operation, declared = failure.operation, failure.limits.arithmetic
    formats = operation.a.format.name, operation.b.format.name

    def units(**keywords: str) -> list[UnitModel]:
        own = arithmetic_of(operation, device, **{"compute": declared.compute} | keywords)
        others = (
            arithmetic_of(operation, find_device(hw), **{"compute": own.compute} | keywords)
            for hw in _STAND_INS
        )
        known = [x for x in others if not x.assumed] if own.assumed else [own]
        return [*dict.fromkeys(unit for x in known for unit in x.units)]

    stored = operation.a.stored_format.name, operation.b.stored_format.name
    if not declared.compute and compute_fits("tf32", *stored):
        mode = compute_mode("tf32")
        for unit in units(compute="tf32"):
            yield from (Instruction({"compute": "tf32"}, unit, mode, x) for x in mode.roundings)
    if not declared.compute and any(
        (unit.promote_every or math.inf) < operation.k for unit in declared.units
    ):
        for unit in units(compute="fp8_fast") if compute_fits("fp8_fast", *stored) else ():
            yield Instruction({"compute": "fp8_fast"}, unit, declared.mode)
    name = "bf16" if "bf16" in formats else "f16"
    if declared.units and not declared.mode.multiplied_as and name in (*formats, failure.format.name):
        for unit in units(accumulator=name):
            if unit.accumulator.name == name:
                yield Instruction({"accumulator": name}, unit, declared.mode)


def reduction_of(failure: Failure) -> Format | None:
    """The format in which a library would keep partial sums, if that is not yet declared: the output's."""
    is_open = failure.format.name in REDUCTIONS and not failure.limits.arithmetic.reduction
    return replace(failure.format, rounding="nearest", saturate=None) if is_open else None


def kernels_of(instruction: Instruction, order: Order, failure: Failure) -> list[Kernel]:
    """One for each way to add up the partial sums, but for one that does nothing undeclared."""
    unit, narrow = instruction.unit, failure.limits.arithmetic.reduction or reduction_of(failure)
    narrow = unit.accumulator if unit and unit.accumulator.bits == 16 else narrow
    merges = merges_in(narrow, failure.epilogue) if narrow and order.lanes > 1 else []
    return [Kernel(instruction, order, x) for x in [None] * bool(instruction.keywords) + merges]


def orders_of(instruction: Instruction, failure: Failure) -> list[Order]:
    """One chain, every split-k into equal runs of whole tiles, and the usual strided ones."""
    operation, k = failure.operation, failure.operation.k
    tiles = [x for x in _TILES if not x % math.lcm(operation.a.block, operation.b.block)]
    most = k if instruction.keywords else USUAL_SPLITS
    asked = np.arange(2, max(2, min(most, k // min(_TILES))) + 1)
    lengths = {int(x) for tile in tiles for x in np.unique(-(-k // (asked * tile))) * tile if x < k}
    runs = [Order(-(-k // length), length) for length in sorted(lengths, reverse=True)]
    return [CHAIN, *runs, *(Order(lanes, tile) for tile in tiles for lanes in _STRIDED if lanes * tile < k)]


def _dealt(rows: Operand, order: Order) -> Operand:
    """One batch, with each row's lanes as rows of their own."""
    if order.lanes == 1:
        return rows
    rows = rows.padded(order.lanes * order.group)

    def moved(array: Array, group: int) -> Array:
        by_lane = array.reshape(array.shape[1], -1, order.lanes, group).swapaxes(1, 2)
        return by_lane.reshape(1, array.shape[1] * order.lanes, -1)

    scales = None if rows.scales is None else moved(rows.scales, order.group // rows.block)
    return replace(rows, values=moved(rows.values, order.group), scales=scales)
