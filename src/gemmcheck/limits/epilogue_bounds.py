"""Carrying bounds on the sums through a graph's steps, and adding a kernel's roundings of those."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gemmcheck.devices.device import Approximations
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.operation.function import Bounds, Function
from gemmcheck.operation.graph import Constant, Index, Node, Step, fold


@dataclass(frozen=True)
class _Unrounded:
    """A node's bounds, short of the roundings of its own step, or of the linear run that it ends."""

    bounds: Bounds
    size: Floats | None = None  # what those roundings are relative to; None if there are none
    roundings: float = 0
    whole: Array | bool | None = None  # where all that entered the run is whole; None if not looked at
    exact: Array | bool = False
    linear: bool = False


@dataclass(frozen=True)
class EpilogueBounds:
    """How a kernel is taken to work out its epilogue."""

    register: Format  # in which it rounds
    lost_digits: Mapping[str, float] = field(default_factory=dict)  # relative, by tensor, in text dumps
    integers: bool = False  # whether whole numbers of any size stay exact, as in an all-integer kernel
    nan_reading: int | None = None  # which of each function's `without_nans` applies; None if NaNs spread
    approximations: Approximations = ()

    def carry(self, output: Node, known: Mapping[Node, Bounds], index: Index) -> Bounds:
        """Bounds on the output before its last rounding, from those of the product or of a later node."""

        def visit(node: Constant | Step, inputs: list[_Unrounded]) -> _Unrounded:
            if isinstance(node, Step):
                return self._stepped(node, inputs)
            return _Unrounded(
                self._as_read(
                    node.name, Bounds(node.at(index), 0.0 if node.radius is None else node.radius[index])
                ),
                whole=node.is_whole,
            )

        last = fold(output, visit, {node: _Unrounded(bounds) for node, bounds in known.items()})
        return self._as_read("d", self._rounded(last))

    def _as_read(self, name: str, bounds: Bounds) -> Bounds:
        if lost := self.lost_digits.get(name):
            return Bounds(bounds.centre, bounds.radius + lost * np.abs(bounds.centre))
        return bounds

    def _stepped(self, step: Step, inputs: list[_Unrounded]) -> _Unrounded:
        function = step.function
        # Only a linear step continues the run before it.
        inputs = [
            x if x.size is None or (function.linear and x.linear) else _Unrounded(self._rounded(x))
            for x in inputs
        ]
        inputs[0] = replace(inputs[0], bounds=self._without_nans(function, [x.bounds for x in inputs]))
        arguments = [x.bounds for x in inputs], step.parameters
        bounds = function.approximated(function.carry(*arguments), *arguments, self.approximations)
        if not function.roundings:
            return _Unrounded(bounds)
        size = function.gain(*step.parameters) * function.size(
            bounds.centre, *(np.abs(x.bounds.centre) if x.size is None else x.size for x in inputs)
        )
        earlier = max(x.roundings for x in inputs)
        exact = not earlier and function.is_exact(*(x.bounds.centre for x in inputs))
        whole = function.linear and _all_whole(inputs)
        return _Unrounded(bounds, size, max(earlier, function.roundings), whole, exact, function.linear)

    def _without_nans(self, function: Function, inputs: list[Bounds]) -> Bounds:
        if self.nan_reading is None or not function.without_nans:
            return inputs[0]
        read = function.without_nans[: self.nan_reading + 1][-1](*(x.centre for x in inputs))
        return Bounds(read, np.where(read == inputs[0].centre, inputs[0].radius, 0.0))

    def _rounded(self, x: _Unrounded) -> Bounds:
        if x.size is None:
            return x.bounds
        register = self.register
        error = register.unit_roundoff * x.size
        exact = x.size == 0
        if x.exact is not False:
            exact |= x.exact & (x.size >= register.smallest_normal)
        if x.whole is not None and x.whole is not False:
            exact |= (self.integers | (error < 1)) & x.whole
        rounding = np.where(exact, 0.0, x.roundings * (error + register.smallest))
        return Bounds(x.bounds.centre, x.bounds.radius + rounding)


def _all_whole(inputs: list[_Unrounded]) -> Array | bool:
    """A constant counts only if all its values are whole: 0.1 · 10 is not 1 in float32."""
    if any(x.whole is False for x in inputs):
        return False
    whole: Array | bool = True
    for x in inputs:
        whole = whole & (x.bounds.centre == np.rint(x.bounds.centre) if x.whole is None else x.whole)
    return whole
