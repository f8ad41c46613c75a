"""Bytes of one format that were read as another of the same width."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gemmcheck.diagnosis.hypotheses.sides import either_side, on_a, on_b
from gemmcheck.diagnosis.hypothesis import Clues, Hypothesis
from gemmcheck.diagnosis.sample import Prediction, Sample, around
from gemmcheck.formats.catalog import FLAVOURS, FORMATS, Format
from gemmcheck.formats.rounding import encode
from gemmcheck.operation.operand import Operand

_FLAVOURS = tuple(FLAVOURS.values())  # the FNUZ one has an exponent bias that is 1 larger
_WIDTHS = (("e4m3", "e5m2"), ("e4m3fnuz", "e5m2fnuz"), ("bf16", "f16"), ("e2m3", "e3m2"))
_encoding = partial(Hypothesis, "encoding", everywhere=True)


def operands(clues: Clues) -> Iterator[Hypothesis]:
    operation = clues.failure.operation
    formats = {"A": operation.a.format, "B": operation.b.format}
    yield from _flavours(formats)
    a, b = (_partner(format, _WIDTHS) for format in formats.values())
    for side, predict in either_side(
        on_a(partial(_viewed, a) if a else None), on_b(partial(_viewed, b) if b else None)
    ):
        readings = {
            _mistake(formats[name], other) for name, other in (("A", a), ("B", b)) if other and name in side
        }
        yield _encoding(f"{' and '.join(sorted(readings))} in {side}", predict)
    unsigned = [_unsigned if format.name == "i8" else None for format in formats.values()]
    for side, predict in either_side(on_a(unsigned[0]), on_b(unsigned[1])):
        yield _encoding(f"signed bytes were read as unsigned in {side}", predict)


def output(clues: Clues) -> Iterator[Hypothesis]:
    format = clues.failure.format
    for pairs in (_FLAVOURS, _WIDTHS):
        if other := _partner(format, pairs):
            size = f"{_size(_ratio(other, format))}: " if pairs is _FLAVOURS else ""
            claim = f"{size}D was written as {_name(other)}, not {_name(format)}"
            yield _encoding(claim, partial(_written_as, other), cheap=True)


def _flavours(formats: dict[str, Format]) -> Iterator[Hypothesis]:
    """The wrong bias gives a factor of 2 whichever operand it strikes; only the NaNs tell which."""
    others = {name: other for name, format in formats.items() if (other := _partner(format, _FLAVOURS))}
    for read in (_rebiased, _viewed):
        a, b = (partial(read, others[name]) if name in others else None for name in "AB")
        for side, predict in either_side(on_a(a), on_b(b)):
            pairs = [(formats[name], others[name]) for name in "AB" if name in side]
            size = _size(float(np.prod([_ratio(*pair) for pair in pairs])))
            mistake = " and ".join(sorted({_mistake(*pair) for pair in pairs}))
            if read is _viewed:
                yield _encoding(f"{size}, or NaN where a byte became one: {mistake} in {side}", predict)
            else:
                ambiguous = len(pairs) == 1 and formats["A"] == formats["B"]
                where = "one operand (or a scale is off by 2)" if ambiguous else side
                yield _encoding(f"{size}: {mistake} in {where}", predict)


def _partner(format: Format, pairs: tuple[tuple[str, str], ...]) -> Format | None:
    return next((FORMATS[pair[pair[0] == format.name]] for pair in pairs if format.name in pair), None)


def _ratio(written: Format, read: Format) -> float:
    return 2.0 ** (read.min_exponent - written.min_exponent)


def _size(factor: float) -> str:
    if factor == 1:
        return "the two errors in size cancel"
    return f"{factor:g} times too large" if factor > 1 else f"{1 / factor:g} times too small"


def _name(format: Format) -> str:
    if format.bits != 8:
        return format.name
    return f"{'FNUZ' if format.name.endswith('fnuz') else 'OCP'} {format.name.removesuffix('fnuz')}"


def _mistake(written: Format, read: Format) -> str:
    return f"{_name(written)} bytes were read as {_name(read)}"


def _viewed(format: Format, operand: Operand) -> Operand:
    return replace(operand, values=operand.values.view(format.dtype))


def _rebiased(format: Format, operand: Operand) -> Operand:
    return Operand(operand.dense() * _ratio(operand.format, format))


def _unsigned(operand: Operand) -> Operand:
    return replace(operand, values=operand.values.view(np.uint8).astype(np.int32))


def _written_as(other: Format, sample: Sample) -> Prediction:
    codes = encode(around(sample.centre, sample.radius), other)
    return codes.view(sample.failure.format.dtype).astype(np.float64)
