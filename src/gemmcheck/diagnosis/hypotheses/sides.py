"""Hypotheses that change what is read from A, from B, or from both."""

from collections.abc import Callable, Iterator
from functools import partial

from gemmcheck.diagnosis.sample import Prediction, Sample
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.operand import Operand

Reading = Callable[[Sample], Operand]  # the rows that the sample's elements were computed from instead
Change = Callable[[Operand], Operand]


def on_a(change: Change | None) -> Reading | None:
    return change and (lambda sample: change(sample.a))


def on_b(change: Change | None) -> Reading | None:
    return change and (lambda sample: change(sample.b))


def either_side(
    a: Reading | None, b: Reading | None, arithmetic: Arithmetic | None = None
) -> Iterator[tuple[str, Callable[[Sample], Prediction]]]:
    """The affected operands, in words, and the outputs that follow. None is an impossible reading."""
    if a:
        yield "A", partial(_multiplied, a, None, arithmetic)
    if b:
        yield "B", partial(_multiplied, None, b, arithmetic)
    if a and b:
        yield "A and B", partial(_multiplied, a, b, arithmetic)


def _multiplied(
    a: Reading | None, b: Reading | None, arithmetic: Arithmetic | None, sample: Sample
) -> Prediction:
    return sample.multiplied(a(sample) if a else sample.a, b(sample) if b else sample.b, arithmetic)
