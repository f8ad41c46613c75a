"""Judging outputs against a PyTorch function."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.judge.graph_case import GraphCase
from gemmcheck.judge.graph_judge import Expected, GraphJudge
from gemmcheck.judge.on_device import passed, worked_out
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import with_copies
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.graph import Matmul, walk
from gemmcheck.pytorch.choices import Choice
from gemmcheck.pytorch.tracer import Recording, named_tensors, trace
from gemmcheck.resident.places import array_of, beside, is_on_device
from gemmcheck.screen.placement import device_of, hw_at, resident

_Open = dict[int, tuple[Choice, Bounds]]  # choices by their number, with the bounds that they are made from


class TracedJudge:
    """Runs the reference when it is made, and keeps its own copy of all that the reference read."""

    def __init__(self, reference: Callable[[], Any], device: Device | None, **declared: Any) -> None:
        """Without `device`, it is the GPU that holds the reference's result."""
        traced = trace(reference)
        device = device or device_of(hw_at(traced.device))
        roots = [
            *(output.node for output in traced.outputs.values()),
            *(choice.node for choice in traced.choices),
        ]
        if not any(isinstance(node, Matmul) for node in walk(roots)):
            raise InputError(
                "the reference's result comes from no matrix product, so nothing says how far a kernel may be"
                " from it; put the whole computation inside it, as in `lambda: x @ w.T`"
            )
        self._judge = GraphJudge(roots, device, **declared)
        self._case = GraphCase(roots, {}, {}, device, declared)
        self._place = next((x.values for x in traced.outputs.values() if is_on_device(x.values)), None)
        open_ones = self._open_choices(traced)
        shifts = _shifts(reference, traced, open_ones)
        sources = " and ".join(dict.fromkeys(str(choice.source) for choice, _ in open_ones.values()))
        words = f"{sources}, which rounding could decide either way; pass in the kernel's own choice"
        is_gradual = [math.prod(choice.node.shape) for choice, _ in open_ones.values()] == [1]
        self._expected = {
            name: Expected(output.node, output.values, shifts.get(name), words, is_gradual)
            for name, output in traced.outputs.items()
        }
        self._case = replace(self._case, expected=self._expected)

    def judge(self, d: Any) -> Result:
        """`d` is a tensor, or has the reference's own structure of tensors."""
        tensors = named_tensors(d)
        if result := passed([self._place, *tensors.values()], partial(self._judged_on_device, tensors)):
            return result
        on_host, judge = self._on_host
        case = replace(on_host, d=self._fitting(tensors))
        return with_copies(case.judge(judge=judge), case)

    def _judged_on_device(self, tensors: dict[str, Any]) -> Result:
        case = replace(self._case, d=self._fitting({name: resident(x) for name, x in tensors.items()}))
        result = case.judge(0, self._judge, explain=False)
        return with_copies(result, case, copy=lambda x: x.copy()) if result else result

    @cached_property
    def _on_host(self) -> tuple[GraphCase, GraphJudge]:
        """A judge keeps its limits where it made them, so the host has its own."""
        case = self._case.on_host()
        return case, self._judge if self._place is None else GraphJudge(
            case.roots, case.device, **case.declared
        )

    def _fitting(self, tensors: dict[str, Any]) -> dict[str, Array]:
        """The outputs as arrays. Raises InputError unless they have the reference's structure and shapes."""
        given = {name: as_array(x) for name, x in tensors.items()}
        if given.keys() != self._expected.keys():
            raise InputError(
                f"d is {_structure(given)}, but the reference returns {_structure(self._expected)}"
            )
        for name, array in given.items():
            if array.shape != (shape := self._expected[name].node.shape):
                raise InputError(f"d{name} is {list(array.shape)}, but the reference gives {list(shape)}")
        return {name: _in_a_format(x) for name, x in given.items()}

    def _open_choices(self, traced: Recording) -> _Open:
        """Those that rounding could decide either way."""
        if not traced.choices:
            return {}

        def bounds_in(case: GraphCase) -> list[Bounds]:
            found = self._judge.bounds.of(case.roots[len(traced.outputs) :])
            return [Bounds(np.asarray(x.centre), 0.0 if x.is_exact else np.asarray(x.radius)) for x in found]

        bounds = worked_out(self._place, lambda: bounds_in(self._case)) or bounds_in(self._case.on_host())
        return {
            number: (choice, own)
            for number, (choice, own) in enumerate(zip(traced.choices, bounds, strict=True))
            if np.any(own.radius) and not choice.is_settled(own)
        }


def _shifts(reference: Callable[[], Any], traced: Recording, open_ones: _Open) -> dict[str, Floats]:
    """How far each output moves if these choices go otherwise."""
    shifts: dict[str, Floats] = {}
    for way in (0, 1) if open_ones else ():
        again = trace(
            reference, {number: choice.pushed(own, way) for number, (choice, own) in open_ones.items()}
        )
        for name, output in traced.outputs.items():
            arrays = output.values, again.outputs[name].values, shifts.get(name, 0.0)
            shift = worked_out(output.values, partial(_shift, *arrays))
            shifts[name] = _shift(*map(np.asarray, arrays)) if shift is None else shift
    return shifts


def _shift(own: Array, other: Array, least: Floats | float) -> Floats:
    with np.errstate(invalid="ignore"):
        moved = np.abs(other.astype(np.float64) - own) if other.shape == own.shape else np.inf
    return array_of(np.fmax(np.broadcast_to(beside(own, least), own.shape), moved))


def _in_a_format(d: Array) -> Array:
    """Integers of a type that no GEMM writes, in one that holds them."""
    if d.dtype.kind not in "biu" or d.dtype in (np.int8, np.int32):
        return d
    narrow = d.astype(np.int32)
    return narrow if np.array_equal(narrow, d) else d.astype(np.float64)


def _structure(outputs: dict[str, Any]) -> str:
    return "one tensor" if [*outputs] == [""] else f"the tensors {', '.join(outputs)}"
