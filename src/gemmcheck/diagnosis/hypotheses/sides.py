"""Hypotheses that change what is read from A, from B, or from both."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from gemmcheck.diagnosis.hypothesis import Clues
from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.operand import Operand


@dataclass(frozen=True, eq=False)
class Side:
    name: str  # A or B
    axis: int  # of D, along which its rows run
    whole: Operand

    def rows(self, sample: Sample) -> Operand:
        """The row that each of the sample's elements should have been computed from."""
        return sample.a if self.name == "A" else sample.b


Reading = Callable[[Side, Sample], Operand]  # the rows that they were computed from instead


def sides_of(clues: Clues) -> tuple[Side, Side]:
    return Side("A", 1, clues.failure.operation.a), Side("B", 2, clues.failure.operation.b)


def changed(change: Callable[[Operand], Operand]) -> Reading:
    """The reading that takes the right rows, and changes them."""
    return lambda side, sample: change(side.rows(sample))


def either_side(
    sides: Iterable[Side], reading: Reading, arithmetic: Arithmetic | None = None
) -> Iterator[tuple[str, Callable[[Sample], Prediction]]]:
    """For each of the sides and for both: its name, and what predicts the outputs if it is read so."""
    choices = [{side.name: side} for side in sides]
    if len(choices) == 2:
        choices.append(choices[0] | choices[1])
    for misread in choices:
        yield " and ".join(misread), partial(_multiplied, misread, reading, arithmetic)


def was(names: str) -> str:
    """The start of a claim: A was, or A and B were."""
    return f"{names} {'were' if len(names) > 1 else 'was'}"


def _multiplied(
    misread: dict[str, Side], reading: Reading, arithmetic: Arithmetic | None, sample: Sample
) -> Prediction:
    a = reading(misread["A"], sample) if "A" in misread else sample.a
    b = reading(misread["B"], sample) if "B" in misread else sample.b
    return sample.multiplied(a, b, arithmetic)
