"""Units of measure, in exact fractions."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

_BASES = ("op", "bit", "instruction", "cycle", "s", "W", "nm")
_DECIMAL = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    powers: tuple[int, ...] = (0,) * len(_BASES)  # of each base unit

    def __mul__(self, other: "Quantity") -> "Quantity":
        powers = tuple(mine + theirs for mine, theirs in zip(self.powers, other.powers, strict=True))
        return Quantity(self.value * other.value, powers)

    def __truediv__(self, other: "Quantity") -> "Quantity":
        return self * Quantity(1 / other.value, tuple(-power for power in other.powers))

    @property
    def dimension(self) -> str:
        named = [base if n == 1 else f"{base}^{n}" for base, n in zip(_BASES, self.powers, strict=True) if n]
        return " ".join(named) or "a plain number"


def _of(value: int, **powers: int) -> Quantity:
    return Quantity(Fraction(value), tuple(powers.get(base, 0) for base in _BASES))


def _spellings() -> Iterator[tuple[str, str, Quantity]]:
    """Each way to write a unit, with its kind. A sentence can give a figure in any unit of the same kind."""
    names: tuple[str, ...]
    for names, kind, one in (
        (("FLOP", "OP", "operation"), "op", _of(1, op=1)),
        (("MAC", "FMA"), "op", _of(2, op=1)),
        (("byte",), "byte", _of(8, bit=1)),
        (("bit",), "bit", _of(1, bit=1)),
        (("instruction",), "instruction", _of(1, instruction=1)),
    ):
        for name in (*names, *(f"{name}s" for name in names)):
            yield name, kind, one
            for per in ("/cycle", "/clock", " per cycle", " per clock"):
                yield name + per, f"{kind}/cycle", one / _of(1, cycle=1)
    for step, (prefix, scale) in enumerate(_DECIMAL.items()):
        for names, kind, one in (
            (("B", "iB"), "byte", _of(8 << 10 * step, bit=1)),  # capacities are binary, bandwidths decimal
            (("B/s", "B/sec"), "byte/s", _of(8 * scale, bit=1, s=-1)),
            (("b/s", "bps"), "bit/s", _of(scale, bit=1, s=-1)),
            (("FLOP/s", "FLOPS", "OP/s", "OPS"), "op/s", _of(scale, op=1, s=-1)),
            (("T/s",), "transfer/s", _of(scale, s=-1)),
            (("Hz",), "Hz", _of(scale, cycle=1, s=-1)),
        ):
            yield from ((prefix + name, kind, one) for name in names)
    yield from ((name, "cycle", _of(1, cycle=1)) for name in ("cycle", "cycles"))
    yield from (("W", "W", _of(1, W=1)), ("nm", "nm", _of(1, nm=1)))


MEASURES = {spelling: (kind, one) for spelling, kind, one in _spellings()}


def quantity(value: Fraction, unit: str) -> Quantity:
    """The value in base units. A unit that is not in MEASURES, such as lanes, only counts."""
    return Quantity(value) * MEASURES[unit][1] if unit in MEASURES else Quantity(value)


def exactly(number: float) -> Fraction:
    """The decimal that a JSON number was written as."""
    return Fraction(str(number))


def last_digit(number: float) -> Fraction:
    """What the last digit of a JSON number is worth. Whole numbers are good to the unit."""
    return Fraction(10) ** min(int(Decimal(str(number)).normalize().as_tuple().exponent), 0)


def digits(value: Fraction) -> str:
    """A value for a message, however large."""
    return f"{Decimal(value.numerator) / value.denominator:.9g}"
