"""Writing a case to a safetensors file, reading it back, and judging it again."""

import json
import math
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.devices.finding import Json
from gemmcheck.errors import InputError, printable
from gemmcheck.formats.arrays import copy_of
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.raw import reading
from gemmcheck.formats.tensor_files import TensorFile, write_tensors
from gemmcheck.judge.graph_case import GraphCase
from gemmcheck.judge.judging import WORST_KEPT
from gemmcheck.judge.repeats import judge_launches
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import CASE, SEAL, rests_on_addresses
from gemmcheck.judge.saved.layouts import Layout, taken_apart
from gemmcheck.judge.saved.tables import Case, Table, case_in
from gemmcheck.judge.stated import judge_of
from gemmcheck.judge.tensilelite import TensileLiteRule
from gemmcheck.operation.grouping import gemms_of
from gemmcheck.operation.outputs import as_outputs
from gemmcheck.outputs.output import SUFFIX, Output, tensors_digest

_FORM = 1  # raise it when a file could be misread by an earlier version
_MOST_ELEMENTS = 2**34  # in one array
_MOST_ZEROS = 2**32  # bytes of padding that reading a file may fill in
_LONGEST_TEXT = 2**26  # safetensors limits a header to 100 MB
_MOST_TRIED = 8  # padded arrays whose padding is left out one by one
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, zlib.error)


@dataclass(frozen=True)
class Saved:
    case: Case
    result: str  # the verdict and causes that it had, as text
    version: str  # of the gemmcheck that found them

    def judge(
        self, device: Device | None, declared: Mapping[str, Any], kept: int
    ) -> tuple[Result, TensileLiteRule | None]:
        """As `judge_case`, with any other device or declarations in place of the saved ones."""
        case = replace(self.case, device=device or self.case.device)
        with _as_damage():
            if isinstance(case, GraphCase):
                return judge_case(replace(case, declared={**case.declared, **declared}), kept)
            if device and isinstance(case.output, Output):
                case.output.site.origin_on(device)  # which raises if it ran on another
            return judge_case(replace(case, given={**case.given, **declared}), kept)


def judge_case(case: Case, kept: int = WORST_KEPT) -> tuple[Result, TensileLiteRule | None]:
    """The result, and what TensileLite would say where it has a rule."""
    if isinstance(case, GraphCase):
        return case.judge(kept), None
    output, judge = case.output, judge_of(gemms_of(**case.given), case.device)
    if not isinstance(output, Output):
        output = Output(as_outputs(output))
    worst, result = judge_launches(judge, output, kept)
    return result, judge.tensilelite_rule(worst)


def save_case(path: str | os.PathLike[str], case: Case, result: Result) -> None:
    """Writes the case that gave this result. The file appears whole or not at all."""
    if Path(path).suffix.lower() != SUFFIX:
        raise InputError(f"{path}: the name must end in {SUFFIX}")
    case = case.on_host() if isinstance(case, GraphCase) else case
    table, by_address = Table(case), rests_on_addresses(result)
    arrays = {name: _storable(x, by_address) for name, x in table.arrays.items()}
    tensors, layouts = _stored(arrays, _needed_padding(table.rows, arrays, result) if by_address else ())
    stated = {"form": _FORM, "version": version("gemmcheck"), "result": Result.__str__(result)}
    stated |= {"layouts": {name: astuple(x) for name, x in layouts.items()}, "rows": table.rows}
    metadata = {CASE: json.dumps(stated, separators=(",", ":"))}
    with reading(path):
        _require_within_limits(metadata[CASE], tensors, layouts)
    write_tensors(path, tensors, metadata | {SEAL: tensors_digest(tensors, metadata)})


def saved_in(file: TensorFile) -> Saved:
    """What `save_case` wrote. Raises InputError if it has changed since, or is past a limit."""
    text = file.metadata.get(CASE, "")
    if file.metadata.get(SEAL) != tensors_digest(file.tensors, {CASE: text}):
        raise InputError("was damaged or edited after it was saved: its content does not match its checksum")
    with _as_damage():
        stated = json.loads(text)
        if stated["form"] != _FORM:
            raise InputError(f"was saved by gemmcheck {printable(stated['version'])}; install that version")
        layouts = {name: Layout((*x,), (*y,), z) for name, (x, y, z) in stated["layouts"].items()}
        _require_within_limits(text, file.tensors, layouts)
        result = "\n".join(map(printable, stated["result"].split("\n")))
        return Saved(_case_of(stated["rows"], file.tensors, layouts), result, printable(stated["version"]))


def _storable(array: Array, by_address: bool) -> Array:
    """Packed, if its strides are no whole elements, or leave wide gaps that no cause rests on."""
    is_sparse = Layout.of(array).padding > array.size and not by_address
    return copy_of(array) if is_sparse or any(step % array.itemsize for step in array.strides) else array


def _needed_padding(rows: list[Json], arrays: Mapping[str, Array], result: Result) -> set[str]:
    """The arrays without whose padding the causes would differ. Padding may be any of the user's data."""
    padded = [name for name, x in arrays.items() if Layout.of(x).padding > 0]
    needed = set(padded)
    for dropped in dict.fromkeys(map(frozenset, [padded, *([name] for name in padded[:_MOST_TRIED])])):
        if needed & dropped:
            found, _ = judge_case(_case_of(rows, *_stored(arrays, needed - dropped)), kept=0)
            needed -= dropped if found.causes == result.causes else set()
    return needed


def _stored(
    arrays: Mapping[str, Array], with_padding: Collection[str]
) -> tuple[dict[str, Array], dict[str, Layout]]:
    pairs = {name: taken_apart(x, name in with_padding) for name, x in arrays.items()}
    return {name: x for name, (x, _) in pairs.items()}, {name: x for name, (_, x) in pairs.items()}


def _case_of(rows: list[Json], tensors: Mapping[str, Array], layouts: Mapping[str, Layout]) -> Case:
    return case_in(rows, {name: layout.array(tensors[name]) for name, layout in layouts.items()})


def _require_within_limits(text: str, tensors: Mapping[str, Array], layouts: Mapping[str, Layout]) -> None:
    zeros = sum(max(x.padding, 0) * tensors[name].itemsize for name, x in layouts.items() if not x.is_memory)
    largest = max((math.prod(x.shape) for x in layouts.values()), default=0)
    for what, size, limit in (
        ("characters of description", len(text), _LONGEST_TEXT),
        ("elements in one tensor", largest, _MOST_ELEMENTS),
        ("bytes of padding", zeros, _MOST_ZEROS),
    ):
        if size > limit:
            raise InputError(f"the check has {size:,} {what}; the limit is 2^{limit.bit_length() - 1}")


@contextmanager
def _as_damage() -> Iterator[None]:
    """A checksum does not vouch for a file that another program wrote."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError("the saved check is too large for this machine's memory") from None
    except _FAULTS as error:
        raise InputError(f"not a check that this version of gemmcheck can make again ({error!r})") from error
