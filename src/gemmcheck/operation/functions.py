"""The functions that a graph's steps apply, one row each. docs/limits.md explains their roundings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gemmcheck.errors import InputError, require_one_of
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.rounding import round_to

_LINEAR_ROUNDINGS = 6  # alpha, its vector, two scales, and two additions
_ACTIVATION_ROUNDINGS = 8  # an exponential or tanh, a division, and the polynomial before them
_SCALE_ROUNDINGS = 2  # the scale, or its reciprocal, and the product


class Bounds(NamedTuple):
    """The values within `radius` of `centre`."""

    centre: Floats
    radius: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class Function:
    """An elementwise function. `value` and `turns` take the step's parameters last."""

    name: str
    value: Callable[..., Floats]  # in float64
    # How far the result moves, from its inputs' Bounds. Without it, the function has one input, and is
    # monotonic between its `turns`.
    radius: Callable[..., Floats | float] | None = None
    turns: Callable[..., tuple[float, ...]] = lambda *_: ()
    infix: str | None = None  # how it prints, with {} for each input, if not as a call
    # A kernel's own error is this many unit roundoffs of `size`, which takes the inputs' magnitudes.
    roundings: int = 0
    size: Callable[..., Floats] = lambda x: x
    is_exact: Callable[..., Array | bool] = lambda *_: False  # where no kernel rounds it
    linear: bool = False  # a kernel may regroup a run of these, so their roundings are bounded together
    paired: bool = False  # whether it mixes each real part with its imaginary part
    # What its first input may count as in a kernel that drops NaNs, as fmax and fmin do.
    without_nans: tuple[Callable[..., Floats], ...] = ()
    arguments: tuple[int, ...] = ()  # how many activation_args it may take; empty unless it is an activation
    siblings: dict[str, str] = field(default_factory=dict)  # functions that it is mistaken for, in words

    def carry(self, inputs: list[Bounds], parameters: tuple[Any, ...]) -> Bounds:
        """Bounds on the exact result for any inputs within theirs."""
        centre = self.value(*(x.centre for x in inputs), *parameters)
        if self.radius:
            return Bounds(centre, self.radius(*inputs))
        ((x, radius),) = inputs
        reach = np.where(np.isfinite(x), radius, 0.0)
        low, high = x - reach, x + reach
        extremes = [low, high, *(np.clip(turn, low, high) for turn in self.turns(*parameters))]
        moves = [np.abs(self.value(extreme, *parameters) - centre) for extreme in extremes]
        return Bounds(centre, np.maximum.reduce(moves))


def partners(parts: Floats) -> Floats:
    """Each real part swapped with its imaginary part."""
    return parts[..., np.arange(parts.shape[-1]) ^ 1]


def without_repeats(array: Array) -> Array:
    """A view with length 1 along every axis that is broadcast."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def is_power_of_two(factor: Floats) -> Array:
    """Where multiplying by the factor rounds nothing. That includes zero."""
    return np.asarray(np.abs(np.frexp(without_repeats(factor))[0]) <= 0.5)


def _complex_product(x: Floats, real: Floats, imag: Floats) -> Floats:
    return np.asarray(x * real + imag * partners(x) * np.resize([-1.0, 1.0], x.shape[-1]))


def _complex_size(x: Floats, real: Floats, imag: Floats) -> Floats:
    return np.asarray(x * real + partners(x) * imag)


def _swish(x: Floats, steepness: float = 1.0) -> Floats:
    return np.asarray(x * (1 / (1 + np.exp(-steepness * x))))


def _gelu(x: Floats) -> Floats:
    """hipBLASLt's tanh form, since (1 + tanh y) / 2 = 1 / (1 + exp(−2y))."""
    return np.asarray(x * (1 / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))))


def _nan_as(infinity: float) -> Callable[[Floats], Floats]:
    return lambda x: np.where(np.isnan(x), infinity, x)


def _gated(
    name: str, value: Callable[..., Floats], turns: Callable[..., tuple[float, ...]], *arguments: int
) -> Function:
    """x times a gate. At −∞ that is NaN as written, but it tends to 0."""
    return Function(
        name,
        value,
        turns=turns,
        roundings=_ACTIVATION_ROUNDINGS,
        without_nans=(lambda x: np.where(x == -np.inf, 0.0, x),),
        arguments=arguments,
    )


_MULTIPLY = Function(
    "multiply",
    np.multiply,
    infix="{} * {}",
    radius=lambda x, factor: x.radius * np.abs(factor.centre),
    roundings=_SCALE_ROUNDINGS,
    size=np.multiply,
    is_exact=lambda _, factor: is_power_of_two(factor),
    siblings={"divide": "divided instead of multiplying"},
)
_ADD = Function(
    "add",
    np.add,
    infix="({} + {})",
    radius=lambda x, y: x.radius + y.radius,
    roundings=_LINEAR_ROUNDINGS,
    size=np.add,
    linear=True,
    siblings={"subtract": "was subtracted"},
)

_ROWS = (
    Function("to_float", np.asarray, lambda x: x.radius, roundings=1, linear=True),
    # A sum times all of its factors. BLAS reads neither A nor B when alpha is 0.
    replace(
        _MULTIPLY,
        name="scale",
        roundings=_LINEAR_ROUNDINGS,
        linear=True,
        without_nans=(lambda x, factor: np.where(factor == 0, 0.0, x),),
    ),
    Function(
        "complex_scale",
        _complex_product,
        infix="{} * complex({}, {})",
        radius=lambda x, real, imag: _complex_size(x.radius, np.abs(real.centre), np.abs(imag.centre)),
        roundings=_LINEAR_ROUNDINGS,
        size=_complex_size,
        linear=True,
        paired=True,
    ),
    _MULTIPLY,
    replace(
        _MULTIPLY,
        name="divide",
        infix="{} / {}",
        value=np.divide,
        radius=lambda x, divisor: x.radius / np.abs(divisor.centre),
        size=np.divide,
        siblings={"multiply": "multiplied instead of dividing"},
    ),
    _ADD,
    replace(_ADD, name="subtract", infix="({} - {})", value=np.subtract, siblings={"add": "was added"}),
    Function("round", round_to),
    Function("relu", lambda x: np.maximum(x, 0.0), without_nans=(_nan_as(-np.inf),), arguments=(0,)),
    _gated("gelu", _gelu, lambda: (-0.7524614,), 0),
    _gated("swish", _swish, lambda steepness=1.0: (-1.2784645 / (steepness or 1),), 0, 1),
    Function("clamp", np.clip, without_nans=(_nan_as(-np.inf), _nan_as(np.inf)), arguments=(2,)),
)
FUNCTIONS = {row.name: row for row in _ROWS}
ACTIVATIONS = {name: function for name, function in FUNCTIONS.items() if function.arguments}


def require_activation(name: str | None, arguments: tuple[float, ...]) -> None:
    """Raises InputError unless there is such an activation, and it takes so many arguments."""
    require_one_of("activation", name, ACTIVATIONS)
    counts = ACTIVATIONS[name].arguments if name else (0,)
    if len(arguments) not in counts:
        raise InputError(f"activation {name} takes {counts[-1]} activation_args, not {len(arguments)}")
