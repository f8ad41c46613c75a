"""The functions that a graph's steps apply, one row each. See docs/explanation/derivation.md."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.errors import InputError, require_one_of
from gemmcheck.formats.arrays import without_repeats
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.rounding import round_to
from gemmcheck.operation import row_functions as rows
from gemmcheck.operation.block_scales import block_scale, block_scale_radius
from gemmcheck.operation.function import Bounds, Function
from gemmcheck.operation.gates import GATED
from gemmcheck.operation.gradients import GRADIENTS
from gemmcheck.resident.places import array_of, place_of

LINEAR_ROUNDINGS = 6  # alpha, its vector, two scales, and two additions
_ACTIVATION_ROUNDINGS = 8  # an exponential or tanh, a division, and the polynomial before them
_SCALE_ROUNDINGS = 2  # the scale, or its reciprocal, and the product
_LIBRARY_ROUNDINGS = 4  # two ulps, as GPUs' math libraries promise for a root, a logarithm or an exponential
LAMBDA = 5.0  # 2·exp(−3λ²/2) = 1e-16 is the chance that independent roundings exceed λ·√n of them


def partners(parts: Floats) -> Floats:
    """Each real part swapped with its imaginary part."""
    return parts[..., np.arange(parts.shape[-1]) ^ 1]


def is_power_of_two(factor: Floats) -> Array:
    """Where multiplying by the factor rounds nothing. That includes zero."""
    return array_of(np.abs(np.frexp(without_repeats(factor))[0]) <= 0.5)


def _product_radius(_: Floats, x: Bounds, y: Bounds) -> Floats | float:
    if y.is_exact:
        return 0.0 if x.is_exact else x.radius * np.abs(y.centre)
    return x.radius * np.abs(y.centre) + y.radius * (np.abs(x.centre) + x.radius)


def _quotient_radius(quotient: Floats, x: Bounds, y: Bounds) -> Floats | float:
    """Unbounded where the divisor may be zero."""
    if y.is_exact:
        return 0.0 if x.is_exact else x.radius / np.abs(y.centre)
    return (x.radius + np.abs(quotient) * y.radius) / np.maximum(np.abs(y.centre) - y.radius, 0.0)


def _extreme_radius(pick: np.ufunc, result: Floats, x: Bounds, y: Bounds) -> Floats:
    low, high = (pick(x.centre + side * x.radius, y.centre + side * y.radius) for side in (-1, 1))
    return array_of(np.maximum(high - result, result - low))


def _choice_radius(_: Floats, x: Bounds, y: Bounds, condition: Bounds) -> Floats:
    """Where the condition is unsettled, the result may be either."""
    chosen = np.where(condition.centre, x.radius, y.radius)
    if not np.any(condition.radius):
        return chosen
    either = np.abs(x.centre - y.centre) + np.where(condition.centre, y.radius, x.radius)
    return np.where(condition.radius, np.maximum(chosen, either), chosen)


def _unsettled(_: Floats, x: Bounds, y: Bounds) -> Floats:
    """1 where a comparison of the two could go either way."""
    reach = x.radius + y.radius
    return array_of((np.abs(x.centre - y.centre) <= reach) & (reach > 0)).astype(np.float64)


def _held_radius(_: Floats, x: Bounds, format: Format) -> Floats | float:
    """An exact value that the format holds stays exact."""
    if not np.any(x.radius) and np.array_equal(round_to(x.centre, format), x.centre):
        return x.radius
    reach = np.abs(x.centre) + x.radius
    rounding = format.unit_roundoff * np.maximum(reach, format.smallest_normal)
    return array_of(x.radius + np.where(reach > 0, rounding, 0.0))


def _where(x: Floats, y: Floats, condition: Floats) -> Floats:
    return np.where(condition, x, y)


def _power(x: Floats, exponent: float) -> Floats:
    return array_of(x**exponent)


def _complex_product(x: Floats, real: Floats, imag: Floats) -> Floats:
    return array_of(x * real + imag * partners(x) * np.resize([-1.0, 1.0], x.shape[-1]))


def _complex_size(x: Floats, real: Floats, imag: Floats) -> Floats:
    return array_of(x * real + partners(x) * imag)


def _sigmoid(x: Floats) -> Floats:
    return array_of(1 / (1 + np.exp(-x)))


def _erfc(x: Floats) -> Floats:
    from gemmcheck.operation.erfc import erfc  # which needs Numba

    return erfc(x)


def _gelu(x: Floats) -> Floats:
    """hipBLASLt's tanh form, since (1 + tanh y) / 2 = sigmoid(2y)."""
    return x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def _gelu_erf(x: Floats) -> Floats:
    return x * _erfc(-x / math.sqrt(2)) / 2


def _nan_as(infinity: float) -> Callable[[Floats], Floats]:
    return lambda x: np.where(np.isnan(x), infinity, x)


def _clipped_relu(x: Floats, threshold: float, top: float) -> Floats:
    return np.minimum(np.where(x <= threshold, 0.0, x), top)


def _outer(inner: float = 1.0, outer: float = 1.0) -> float:
    return abs(outer)


def _gated(
    name: str, value: Callable[..., Floats], turns: Callable[..., tuple[float, ...]], *arguments: int
) -> Function:
    """x times a gate. At −∞ that is NaN as written, but it tends to 0."""
    return Function(
        name,
        value,
        turns=turns,
        roundings=_ACTIVATION_ROUNDINGS,
        size=lambda _, x: x,
        without_nans=(lambda x: np.where(x == -np.inf, 0.0, x),),
        arguments=arguments,
        # The gate is (1 + t) / 2, or r = 1 / (1 + e), or 1 − r; and e moves r by r · (1 − r).
        instructions={
            "tanh": lambda y, x, *_: y - x / 2,
            "exp": lambda y, x, *_: x / 4,
            "reciprocal": lambda y, x, *_: x,
        },
    )


def _scaled(function: Function, name: str) -> Function:
    """The function times its one argument."""

    def scaled(moves: Callable[..., Floats | float]) -> Callable[..., Floats | float]:
        return lambda _, x, factor: factor * moves(function.value(x), x)

    return replace(
        function,
        name=name,
        value=lambda x, factor: factor * function.value(x),
        turns=lambda _: function.turns(),
        roundings=function.roundings + 1,
        arguments=(1,),
        instructions={instruction: scaled(moves) for instruction, moves in function.instructions.items()},
        gain=abs,
    )


def _bounded(name: str, value: Callable[..., Floats], *arguments: int) -> Function:
    """A function within ±1. Kernels work it out by adding to 1, so its error does not shrink with it."""
    return Function(
        name,
        value,
        roundings=_ACTIVATION_ROUNDINGS,
        size=lambda y, _: np.ones(y.shape, like=place_of(y)),
        arguments=arguments,
    )


def _wave(name: str, value: np.ufunc) -> Function:
    """Its slope is 1 at most, and reducing a large argument costs in proportion to that."""
    return Function(name, value, lambda _, x: x.radius, roundings=_LIBRARY_ROUNDINGS, size=lambda _, x: 1 + x)


def _comparison(name: str, compare: np.ufunc, sign: str) -> Function:
    """1 where it holds, and otherwise 0."""
    return Function(
        name, lambda x, y: compare(x, y).astype(np.float64), _unsettled, infix=f"({{}} {sign} {{}})"
    )


_MULTIPLY = Function(
    "multiply",
    np.multiply,
    _product_radius,
    infix="{} * {}",
    roundings=_SCALE_ROUNDINGS,
    is_exact=lambda _, factor: is_power_of_two(factor),
    siblings={"divide": "divided instead of multiplying"},
)
_ADD = Function(
    "add",
    np.add,
    lambda _, x, y: x.radius + y.radius,
    infix="({} + {})",
    roundings=LINEAR_ROUNDINGS,
    size=lambda _, x, y: x + y,
    linear=True,
    siblings={"subtract": "was subtracted"},
)

_ARITHMETIC = (
    Function("to_float", array_of, lambda _, x: x.radius, roundings=1, linear=True),
    # A sum times all of its factors. BLAS reads neither A nor B when alpha is 0.
    replace(
        _MULTIPLY,
        name="scale",
        size=lambda _, x, factor: x * factor,
        roundings=LINEAR_ROUNDINGS,
        linear=True,
        without_nans=(lambda x, factor: np.where(factor == 0, 0.0, x),),
    ),
    Function(
        "complex_scale",
        _complex_product,
        lambda _, x, real, imag: _complex_size(x.radius, np.abs(real.centre), np.abs(imag.centre)),
        infix="{} * complex({}, {})",
        roundings=LINEAR_ROUNDINGS,
        size=lambda _, *parts: _complex_size(*parts),
        linear=True,
        paired=True,
    ),
    _MULTIPLY,
    replace(
        _MULTIPLY,
        name="divide",
        infix="{} / {}",
        value=np.divide,
        radius=_quotient_radius,
        roundings=_LIBRARY_ROUNDINGS,
        siblings={"multiply": "multiplied instead of dividing"},
        instructions={"reciprocal": lambda y, _, divisor: np.where(is_power_of_two(divisor), 0.0, y)},
    ),
    _ADD,
    replace(_ADD, name="subtract", infix="({} - {})", value=np.subtract, siblings={"add": "was added"}),
    Function("negative", np.negative, lambda _, x: x.radius, infix="-{}"),
    Function(
        "power",
        _power,
        turns=lambda _: (0.0,),
        roundings=_LIBRARY_ROUNDINGS,
        instructions={"reciprocal": lambda y, _, exponent: y if exponent < 0 else 0.0},
    ),
    Function("log", np.log, roundings=_LIBRARY_ROUNDINGS, size=lambda y, _: 1 + np.abs(y)),
    _bounded("erf", lambda x: 1 - _erfc(x)),
    _wave("sin", np.sin),
    _wave("cos", np.cos),
)
_ROUNDINGS = (
    Function("block_scale", block_scale, block_scale_radius, roundings=_LIBRARY_ROUNDINGS),
    Function("round", round_to),  # to a format, as part of the function
    Function("hold", lambda x, _: x, _held_radius),  # in a format, to which a kernel may round or not
    Function("rint", np.rint),
    Function("floor", np.floor),
    Function("ceil", np.ceil),
    Function("trunc", np.trunc),
)
_CHOICES = (
    Function("maximum", np.maximum, partial(_extreme_radius, np.maximum)),
    Function("minimum", np.minimum, partial(_extreme_radius, np.minimum)),
    Function("where", _where, _choice_radius),
    _comparison("greater", np.greater, ">"),
    _comparison("greater_equal", np.greater_equal, ">="),
    _comparison("equal", np.equal, "=="),
    Function("isnan", lambda x: np.isnan(x).astype(np.float64), lambda *_: 0.0),
)
_OF_ROWS = (
    Function(
        "sum", rows.row_sum, rows.sum_radius, roundings=LAMBDA, size=rows.sum_size, of_rows=True, reduces=True
    ),
    Function("max", rows.row_max, rows.max_radius, of_rows=True, reduces=True),
    Function(
        "softmax",
        rows.softmax,
        rows.softmax_radius,
        roundings=LAMBDA,
        size=rows.softmax_size,
        of_rows=True,
        instructions={"exp": lambda y, *_: 2 * y, "reciprocal": lambda y, *_: y},  # a share, and the sum
    ),
)
_GELU = _gated("gelu", _gelu, lambda: (-0.7524614,), 0)
_SWISH = _gated(
    "swish", lambda x, beta=1.0: x * _sigmoid(beta * x), lambda beta=1.0: (-1.2784645 / (beta or 1),), 0, 1
)
# Their names and arguments are those of hipBLASLt and TensileLite.
_ACTIVATIONS = (
    Function("relu", lambda x: np.maximum(x, 0.0), without_nans=(_nan_as(-np.inf),), arguments=(0,)),
    replace(_GELU, description="the tanh form of GELU", other_form="gelu_erf"),
    _SWISH,
    Function("clamp", np.clip, without_nans=(_nan_as(-np.inf), _nan_as(np.inf)), arguments=(2,)),
    replace(
        _gated("gelu_erf", _gelu_erf, lambda: (-0.7517915,), 0),
        description="the erf form of GELU",
        other_form="gelu",
        instructions={name: moves for name, moves in _GELU.instructions.items() if name != "tanh"},
    ),
    replace(_SWISH, name="silu", arguments=(0,)),
    replace(
        _bounded("sigmoid", _sigmoid, 0),
        instructions={"tanh": lambda y, _: y - 0.5, "exp": lambda *_: 0.25, "reciprocal": lambda *_: 1.0},
    ),
    replace(
        _bounded("tanh", lambda x, inner=1.0, outer=1.0: outer * np.tanh(inner * x), 0, 2),
        instructions={  # without an instruction of its own, it is 1 − 2r
            "tanh": lambda y, *_: y,
            "exp": lambda y, x, *factors: _outer(*factors) / 2,
            "reciprocal": lambda y, x, *factors: 2 * _outer(*factors),
        },
        gain=_outer,
    ),
    Function("abs", np.abs, lambda _, x: x.radius, arguments=(0,)),
    Function(
        "exp",
        np.exp,
        roundings=_LIBRARY_ROUNDINGS,
        size=lambda y, x: np.where(y > 0, y * (1 + x), 0),
        arguments=(0,),
        instructions={"exp": lambda y, _: y},
    ),
    Function(
        "leakyrelu",
        lambda x, slope: np.where(x > 0, x, slope * x),
        turns=lambda _: (0.0,),
        roundings=_SCALE_ROUNDINGS,
        size=lambda y, x: np.where(y == x, 0.0, np.abs(y)),
        arguments=(1,),
    ),
    Function(
        "clippedrelu",
        _clipped_relu,
        turns=lambda threshold, _: (threshold, math.nextafter(threshold, math.inf)),
        without_nans=(_nan_as(-np.inf),),
        arguments=(2,),
    ),
    _scaled(_GELU, "geluscaling"),
)
ACTIVATIONS = {row.name: row for row in _ACTIVATIONS}
FUNCTIONS = (
    {row.name: row for row in (*_ARITHMETIC, *_ROUNDINGS, *_CHOICES, *_OF_ROWS)} | ACTIVATIONS | GRADIENTS
)
# Those that a kernel may apply by mistake. Not abs or exp, which any flipped sign or infinity would resemble.
USUAL_ACTIVATIONS = {
    name: ACTIVATIONS[name] for name in ("relu", "gelu", "swish", "gelu_erf", "sigmoid", "tanh")
}


def _argument_counts(name: str | None) -> tuple[int, ...]:
    row = ACTIVATIONS.get(str(name)) or GATED.get(str(name))
    return row.arguments if row else (0,)


def most_arguments(name: str | None) -> int:
    """How many activation_args it may take; 0 if there is no such activation."""
    return _argument_counts(name)[-1]


def require_activation(name: str | None, arguments: tuple[float, ...], has_e: bool = False) -> None:
    """Raises InputError unless there is such an activation, and it takes these arguments."""
    require_one_of("activation", name, [*ACTIVATIONS, *GATED, *GRADIENTS])
    if len(arguments) not in _argument_counts(name):
        raise InputError(
            f"activation {name} takes {most_arguments(name)} activation_args, not {len(arguments)}"
        )
    if has_e and name not in GRADIENTS:
        raise InputError(f"e is an input only of the activations {', '.join(GRADIENTS)}; an output E is aux")
    if name in GRADIENTS and not has_e:
        raise InputError(f"activation {name} needs e, the forward pass's value before its activation")
