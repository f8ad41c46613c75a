"""Every number in a valid device file, with its unit and the words that identify it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gemmcheck.devices.audit.quantities import Quantity, exactly, quantity
from gemmcheck.devices.finding import Json, Location, walk
from gemmcheck.devices.hierarchy import MEMORIES, UNITS, Throughput, read_throughput

# For each numeric key: its unit or noun, and any word that a sentence needs to tell it from a like figure.
_FIELDS = {
    "ClockRate": ("MHz", ""),
    "LaneWidth": ("bits", ""),
    "TransferRate": ("GT/s", ""),
    "Latency": ("cycles", ""),
    "BankCount": ("banks", ""),
    "MaxMemoryBandwidth": ("GB/s", ""),
    "maxBusWidth": ("bits", ""),
    "AlignmentBits": ("alignment bits", ""),
    "ResultBits": ("result bits", ""),
    "PromoteEvery": ("products", "promote"),
    "ReleaseYear": ("", "released"),
    "ProcessNode": ("nm", ""),
    "BaseClock": ("MHz", "base"),
    "BoostClock": ("MHz", "boost"),
    "MaxTDP": ("W", ""),
    "Lanes": ("lanes", "PCIe"),
    "Bandwidth": ("GB/s", "PCIe"),
    "MaxGpus": ("GPUs", ""),
    "InterconnectBandwidth": ("GB/s", "interconnect"),
    "RaysPerSecond": ("rays", ""),
    "fp16TopsPerGPU": ("TOP/s", "FP16"),
    "int8TopsPerGPU": ("TOP/s", "INT8"),
    "maxBitrate": ("Mb/s", ""),
    "maxFPS": ("fps", ""),
}


@dataclass(frozen=True)
class Figure:
    location: Location
    entry: Location  # of the unit, memory or instruction whose sentences speak for it; else the top
    name: str  # as a formula refers to it
    value: float
    unit: str
    words: str  # that a sentence about it has to contain
    source: str
    formula: str | None
    rate: Throughput | None

    @property
    def quantity(self) -> Quantity:
        return quantity(exactly(self.value), self.unit)

    @property
    def stated(self) -> str:
        return f"{self.value:.15g} {self.unit}".rstrip()

    @property
    def of_unit(self) -> str | None:
        """The key in UnitTypes that it belongs to, if any."""
        return str(self.entry[-1]) if self.entry[:2] == UNITS else None


def figures_in(document: Json) -> Iterator[Figure]:
    for location, holder in walk(document):
        for key, value in holder.items() if isinstance(holder, dict) else ():
            if isinstance(value, int | float) and not isinstance(value, bool):
                yield _figure((*location, key), holder)


def _figure(location: Location, holder: Json) -> Figure:
    key = str(location[-1])
    in_map = location[:2] in (UNITS, MEMORIES)
    entry = location[: 3 if in_map else 2 if location[0] in ("MatrixUnits", "Approximations") else 0]
    rate = read_throughput(holder) if key == "Rate" else None
    if rate:
        unit, words = rate.unit, " ".join(rate.labels)
        name = f"{entry[-1]}.{words or key}"
    elif key == "Value":
        unit, words = holder["Unit"], str(location[-2])
        name = f"{entry[-1]}.{words}"
    else:
        unit, words = _FIELDS.get(key) or _meaning(location, holder)
        name = ".".join(map(str, (entry[-1], key) if in_map else location))
    formula = holder.get("Derivations", {}).get(key)
    source = holder.get("Source", "Published" if formula is None else "Derived")
    return Figure(location, entry, name, holder[key], unit, words, source, formula, rate)


def _meaning(location: Location, holder: Json) -> tuple[str, str]:
    """The unit and words of the keys whose meaning depends on where they stand."""
    key = location[-1]
    if key == "Block":
        return "products", f"rule {holder['Rule']}"
    if key == "Accuracy":
        return holder["Unit"], ""
    if key == "Size":
        return "lanes" if location[:2] == UNITS else "KiB", ""
    if location[:2] == UNITS:
        return str(location[2]), "total" if key == "Total" else ""
    return holder.get("Name", "accelerators"), ""
