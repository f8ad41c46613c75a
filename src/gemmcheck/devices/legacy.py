"""Recognising the forms that came before the current format."""

from collections.abc import Iterator

from gemmcheck.devices.document import member, strings
from gemmcheck.devices.finding import Fault, Json, Location, shown, walk

_UNIT_TYPES = 'write CoreSubsystem.UnitTypes, a map from each unit\'s name to its entry, and add "ChipType"'
_MEMORY_TYPES = "write MemorySubsystem.MemoryTypes, a map from each memory's name to its entry"
_SUBUNITS = 'write "Subunits", a list of UnitTypes keys'
# The last two keys of a path, in lower case, and what has replaced them.
_REPLACED = {
    ("coresubsystem", "subunits"): _UNIT_TYPES,
    ("computeunits", "subunits"): _UNIT_TYPES,
    ("computeunits",): 'write "CoreSubsystem"',
    ("memorysubsystem", "subunits"): _MEMORY_TYPES,
    ("memorysubsystem", "cachehierarchy"): _MEMORY_TYPES,
    ("kernelmodel", "subunits"): 'write "Toolchains"',
    ("shadermodel",): "write KernelModel.Toolchains",
}


def legacy_faults(document: Json) -> Iterator[Fault]:
    for location, value in walk(document):
        tail = tuple(str(step).lower() for step in location[-2:])
        if fix := _SUBUNITS if tail[-1:] == ("subunittype",) else _REPLACED.get(tail):
            yield location, f"{shown(location[-1])} belongs to an older format", fix
        if tail == ("memorysubsystem", "memorytypes") and isinstance(value, list):
            yield location, "a list of memories belongs to an older format", _MEMORY_TYPES
        if tail == ("coresubsystem", "subunits") and isinstance(value, list):
            yield from _dangling(location, value, member(document, list, "MemorySubsystem", "MemoryTypes"))


def _dangling(location: Location, units: list[Json], memories: list[Json]) -> Iterator[Fault]:
    """References in the old lists that would still lead nowhere once they are respelt."""
    unit_names, memory_names = ({member(entry, str, "Type") for entry in of} for of in (units, memories))
    for index, unit in enumerate(units):
        if (subunit := member(unit, str, "SubunitType")) and subunit not in unit_names:
            yield (*location, index, "SubunitType"), f"no unit is named {shown(subunit)}", "define or drop it"
        for memory in strings(unit, "Memory"):
            if memories and memory not in memory_names:
                yield (*location, index, "Memory"), f"no memory is named {shown(memory)}", "define or drop it"
