"""A few elements of a failed output, and the means to compute them again in some other way."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.formats.rounding import round_to, spacing
from gemmcheck.limits.allowance import Sizes, allowance
from gemmcheck.limits.carrying import Carrier
from gemmcheck.limits.replay import Points
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.epilogue import Epilogue, partners
from gemmcheck.operation.operand import Operand

Prediction = Floats  # [3, elements]: the lowest, likeliest and highest output, before its last rounding
_SIDES = np.array([[-1.0], [0.0], [1.0]])
_NEWTON_STEPS = 8


def around(centre: Floats, radius: Floats | float = 0.0) -> Prediction:
    return np.asarray(centre + _SIDES * np.where(np.isfinite(centre), radius, 0.0))


@dataclass(frozen=True)
class Sample:
    """Where a complex factor mixes real and imaginary parts, each element is listed beside its partner."""

    failure: Failure
    points: Points

    @classmethod
    def at(cls, failure: Failure, places: Array) -> "Sample":
        """`places` index the flattened output."""
        if failure.operation.epilogue.twist is not None:
            places = (places[:, None] // 2 * 2 + np.arange(2)).reshape(-1)
        batch, row, column = np.unravel_index(places, failure.d.shape)
        return cls(failure, (batch, row, column))

    def __len__(self) -> int:
        return len(self.points[0])

    # What was found, and what should have been.

    @cached_property
    def d(self) -> Floats:
        return self.failure.d[self.points].astype(np.float64)

    @cached_property
    def centre(self) -> Floats:
        return self.failure.interval.centre[self.points]

    @cached_property
    def radius(self) -> Floats:
        return self.failure.interval.radius[self.points]

    @cached_property
    def correct(self) -> Floats:
        return round_to(self.centre, self.failure.format)

    @cached_property
    def half_ulp(self) -> Floats:
        """How far the kernel's value may have been from `d`. NaN where `d` saturated or is not finite."""
        format = self.failure.format
        return np.where(np.abs(self.d) < format.largest, spacing(self.d, format) / 2, np.nan)

    # The ingredients.

    @cached_property
    def a(self) -> Operand:
        return self.failure.operation.a.take(self.points[0], self.points[1])

    @cached_property
    def b(self) -> Operand:
        return self.failure.operation.b.take(self.points[0], self.points[2])

    def products(self) -> Floats:
        """[elements, k]"""
        return _products(self.a, self.b)

    @cached_property
    def sums(self) -> Floats:
        return np.asarray(self.failure.limits.reference.sums[self.points])

    @cached_property
    def sizes(self) -> Sizes:
        return self.failure.limits.sizes(self.points)

    @cached_property
    def epilogue(self) -> Epilogue:
        return self.failure.operation.epilogue.at(self.points)

    @cached_property
    def error(self) -> Floats:
        """How far a correct accumulator may be from `sums`."""
        epilogue = self.epilogue
        if epilogue.activation or epilogue.twist is not None:
            return allowance(self.sizes, self.failure.limits.arithmetic, self.failure.limits.gains)
        return np.nan_to_num(self.radius / np.abs(_or_one(epilogue.factor) * _or_one(epilogue.d_scale)))

    # Backwards, from the output to what the accumulator must have held.

    @cached_property
    def argument(self) -> tuple[Floats, Floats]:
        """The activation's argument that gives `d`, and its uncertainty. NaN where `d` does not tell."""
        epilogue, scale = self.epilogue, _or_one(self.epilogue.d_scale)
        x = y = self.d / scale
        slope = np.ones(len(self))
        if epilogue.activation:
            for _ in range(_NEWTON_STEPS):
                step = 1e-6 * np.abs(x)
                slope = (epilogue.activate(x + step) - epilogue.activate(x - step)) / (2 * step)
                x = x + (y - epilogue.activate(x)) / slope
            bent = y <= 0 if epilogue.activation != "clamp" else np.isin(y, epilogue.activation_args)
            x = np.where(bent, np.nan, x)
        doubt = self.half_ulp / np.abs(scale * slope)
        return np.where(np.isfinite(doubt + x), x, np.nan), doubt

    @cached_property
    def residual(self) -> tuple[Floats, Floats]:
        """The kernel's sum less the exact one, and its uncertainty. NaN where `d` does not tell."""
        (x, doubt), factor, twist = self.argument, _or_one(self.epilogue.factor), self.epilogue.twist
        residual = x - self.epilogue.linear(self.sums)
        if twist is None:
            return residual / factor, doubt / np.abs(factor)
        size = np.hypot(factor, twist)
        undone = Epilogue(factor / size**2, -twist / size**2)
        return undone.scaled(residual), (doubt + partners(doubt)) / size

    # Forwards, from a different computation to its output.

    def finished(
        self, sums: Floats, error: Floats | None = None, epilogue: Epilogue | None = None
    ) -> Prediction:
        """The output if the accumulator held `sums`, give or take `error`."""
        limits = self.failure.limits
        error = self.error if error is None else error
        carrier = Carrier(limits.arithmetic.accumulator, limits.lost_digits, whole=False)
        return around(*carrier.carry(epilogue or self.epilogue, sums, error))

    def multiplied(self, a: Operand, b: Operand, arithmetic: Arithmetic | None = None) -> Prediction:
        """The output if these rows were multiplied instead of `self.a` and `self.b`."""
        products = _products(a, b)
        sums, spread = products.sum(axis=1), np.sqrt(np.einsum("ek,ek->e", products, products))
        sizes = Sizes(products.shape[1], sums, np.abs(sums), spread, self.sizes.start)
        error = self._allowance(sizes, arithmetic or self.failure.limits.arithmetic)
        return self.finished(sums, np.maximum(error, self.error))

    def _allowance(self, sizes: Sizes, arithmetic: Arithmetic) -> Floats:
        if arithmetic.accumulator.kind == "integer":
            return np.zeros(len(self))
        # Replays of the real inputs can raise the allowance for other ones, but not lower it.
        gains = {name: max(1.0, gain) for name, gain in self.failure.limits.gains.items()}
        return allowance(sizes, arithmetic, gains)


def _products(a: Operand, b: Operand) -> Floats:
    products: Floats = a.dense()[0]
    products *= b.dense()[0]
    return products


def _or_one(factor: Floats | None) -> Floats | float:
    return 1.0 if factor is None else factor
