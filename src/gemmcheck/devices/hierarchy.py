"""The typed units and memories of a valid device file, with defaults applied."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TypeVar

from gemmcheck.devices.document import member
from gemmcheck.devices.finding import Json

UNITS = ("CoreSubsystem", "UnitTypes")
MEMORIES = ("MemorySubsystem", "MemoryTypes")
_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True)
class Throughput:
    rate: float
    unit: str
    source: str
    precision: str | None
    mode: str | None
    accumulator: str | None
    discrepancy: str | None  # why it differs from the chip's peak

    @property
    def labels(self) -> tuple[str, ...]:
        """What tells this rate from the entry's others."""
        accumulation = self.accumulator and f"{self.accumulator} accumulation"
        return tuple(label for label in (self.precision, self.mode, accumulation) if label)

    @property
    def sparse(self) -> bool:
        return "spars" in (self.mode or "").lower()

    @property
    def vector(self) -> bool:
        """Whether the work bypasses the matrix units."""
        return (self.mode or "").lower() in ("vector", "non-tensor")


@dataclass(frozen=True)
class MemoryType:
    size_kib: int | None
    bandwidth_gbs: float | None


@dataclass(frozen=True)
class Unit:
    count: int  # per parent
    total: int  # per chip: the counts multiplied out
    size: int
    own_clock_mhz: float | None
    clock_mhz: float | None  # its own, or else that of the nearest unit above it
    subunits: tuple[str, ...]
    memories: tuple[str, ...]
    throughput: tuple[Throughput, ...]  # of one instance


@dataclass(frozen=True)
class Hierarchy:
    chip: str | None
    core: str | None
    units: Mapping[str, Unit]  # parents before their subunits
    memories: Mapping[str, MemoryType]

    def instances(self, memory: str) -> int | None:
        """How many of a memory the chip has; None unless exactly one unit lists it."""
        totals = [unit.total for unit in self.units.values() if memory in unit.memories]
        return totals[0] if len(totals) == 1 else None


def read_hierarchy(document: Json) -> Hierarchy:
    core = document.get("CoreSubsystem", {})
    memories = {
        name: MemoryType(_optional(int, entry, "Size"), _optional(float, entry, "MaxMemoryBandwidth"))
        for name, entry in member(document, dict, *MEMORIES).items()
    }
    return Hierarchy(core.get("ChipType"), core.get("CoreType"), _units(core.get("UnitTypes", {})), memories)


def read_throughput(row: Json) -> Throughput:
    optional = (row.get(key) for key in ("Precision", "Mode", "Accumulator", "Discrepancy"))
    return Throughput(float(row["Rate"]), row["Unit"], row["Source"], *optional)


def _units(entries: Json) -> dict[str, Unit]:
    parents: dict[str, list[str]] = {name: [] for name in entries}
    for name, entry in entries.items():
        for subunit in entry.get("Subunits", ()):
            parents[subunit].append(name)
    units: dict[str, Unit] = {}
    for name in TopologicalSorter(parents).static_order():
        entry, above = entries[name], [units[parent] for parent in parents[name]]
        count, performance = int(entry["Count"]), entry.get("Performance", {})
        own_clock = _optional(float, performance, "ClockRate")
        units[name] = Unit(
            count=count,
            total=count * (sum(parent.total for parent in above) or 1),
            size=int(entry.get("Size", 1)),
            own_clock_mhz=own_clock,
            clock_mhz=own_clock or (above[0].clock_mhz if above else None),
            subunits=tuple(entry.get("Subunits", ())),
            memories=tuple(entry.get("Memory", ())),
            throughput=tuple(map(read_throughput, performance.get("Throughput", ()))),
        )
    return units


def _optional(kind: type[_Number], entry: Json, key: str) -> _Number | None:
    return kind(entry[key]) if key in entry else None
