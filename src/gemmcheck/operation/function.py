"""What the package knows of a function: its value, how it carries bounds, and how a kernel rounds it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gemmcheck.devices.device import Approximations
from gemmcheck.formats.catalog import FORMATS, Array, Floats

_FLUSHED = FORMATS["f32"].smallest_normal  # approximate instructions may give zero for anything smaller


class Bounds(NamedTuple):
    """The values within `radius` of `centre`."""

    centre: Floats
    radius: Floats | float = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether the radius is the number 0, as a constant's is. An array of zeros is not looked into."""
        return isinstance(self.radius, float) and not self.radius


@dataclass(frozen=True, eq=False)
class Function:
    """A function of elements, or of rows. `value`, `radius` and `turns` take the step's parameters last."""

    name: str
    value: Callable[..., Floats]  # in float64
    # How far the result moves, from its centre and its inputs' Bounds. Without it, the function has one
    # input, and is monotonic between its `turns`.
    radius: Callable[..., Floats | float] | None = None
    turns: Callable[..., tuple[float, ...]] = lambda *_: ()
    infix: str | None = None  # how it prints, with {} for each input, if not as a call
    # A kernel's own error is this many unit roundoffs of `size`, from the result and the inputs' magnitudes.
    roundings: float = 0
    size: Callable[..., Floats] = lambda result, *_: np.abs(result)
    is_exact: Callable[..., Array | bool] = lambda *_: False  # where no kernel rounds it
    linear: bool = False  # a kernel may regroup a run of these, so their roundings are bounded together
    paired: bool = False  # whether it mixes each real part with its imaginary part
    of_rows: bool = False  # whether each result depends on a whole row, which is the last axis
    reduces: bool = False  # whether it gives one number for each row
    description: str | None = None  # if its name does not say enough
    # What its first input may count as in a kernel that drops NaNs, as fmax and fmin do.
    without_nans: tuple[Callable[..., Floats], ...] = ()
    arguments: tuple[int, ...] = ()  # how many activation_args it may take; empty unless it is an activation
    siblings: dict[str, str] = field(default_factory=dict)  # functions that it is mistaken for, in words
    other_form: str | None = None  # a function so near to it that libraries offer the two under one name
    # By approximate instruction: how far the result moves for each unit of that instruction's relative error,
    # from the result, the inputs and the parameters.
    instructions: dict[str, Callable[..., Floats | float]] = field(default_factory=dict)
    gain: Callable[..., float] = lambda *_: 1.0  # the parameter that multiplies the result, and so its `size`

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return self.description or self.name

    def approximated(
        self, result: Bounds, inputs: list[Bounds], parameters: tuple[Any, ...], errors: Approximations
    ) -> Bounds:
        """The result's bounds in a kernel that may use instructions with these errors."""
        radius = result.radius
        for instruction, error in errors:
            if moves := self.instructions.get(instruction):
                size = np.abs(moves(result.centre, *(x.centre for x in inputs), *parameters))
                moved = error * (size + result.radius) + _FLUSHED
                radius = radius + np.where((size > 0) & (size < np.inf), moved, 0.0)
        return Bounds(result.centre, radius)

    def carry(self, inputs: list[Bounds], parameters: tuple[Any, ...]) -> Bounds:
        """Bounds on the exact result for any inputs within theirs."""
        centre = self.value(*(x.centre for x in inputs), *parameters)
        if self.radius:
            return Bounds(centre, self.radius(centre, *inputs, *parameters))
        if inputs[0].is_exact:
            return Bounds(centre)
        ((x, radius),) = inputs
        reach = radius if np.isfinite(x).all() else np.where(np.isfinite(x), radius, 0.0)
        low, high = x - reach, x + reach
        moved = np.abs(self.value(low, *parameters) - centre)
        np.maximum(moved, np.abs(self.value(high, *parameters) - centre), out=moved)
        for turn in self.turns(*parameters):
            if (inside := (low < turn) & (turn < high)).any():
                at_turn = np.abs(self.value(np.array(turn), *parameters) - centre)
                moved = np.where(inside, np.maximum(moved, at_turn), moved)
        return Bounds(centre, moved)
