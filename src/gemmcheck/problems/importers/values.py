"""Single values of a problem list. Every reader hands them over as text."""

import math
import re
from collections.abc import Mapping
from typing import TypeVar

from gemmcheck.errors import InputError, unknown_name

T = TypeVar("T")

_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_TRANSPOSES = {"N": "N", "T": "T", "C": "T"}  # for real numbers, the conjugate transpose is the transpose
_LONGEST = 200


def text(what: str, value: object) -> str:
    if value is None:
        raise InputError(f"{what} has no value")
    if not isinstance(value, str) or len(value) > _LONGEST:
        raise InputError(f"{what} must be one short value")
    return value.strip()


def whole(what: str, value: object) -> int:
    """Also takes 128.0, as a spreadsheet saves it, but not 4.096 or 1.000, which may be thousands."""
    if not (match := re.fullmatch(r"([-+]?[0-9]+)(?:[.,]00?)?", text(what, value))):
        raise InputError(f"{what} must be a whole number in plain digits, not {value!r}")
    return int(match[1])


def number(what: str, value: object) -> float:
    spelt = text(what, value)
    try:
        result = float(spelt)
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{what} must be a finite number such as 1.5, not {value!r}")
    return result


def choice(what: str, value: object, meanings: Mapping[str, T]) -> T:
    """What a word means, in any letter case."""
    word = text(what, value).lower()
    for name, meaning in meanings.items():
        if name.lower() == word:
            return meaning
    raise unknown_name(what, value, meanings)


def switch(what: str, value: object) -> bool:
    return choice(f"{what} setting", value, _SWITCH)


def layout(trans_a: object, trans_b: object, element: str) -> str:
    """The layout for BLAS's transA and transB."""
    letters = [text("transA", trans_a).upper(), text("transB", trans_b).upper()]
    if "C" in letters and element in ("c64", "c128"):
        raise InputError("conjugate transposes are not supported")
    return "".join(choice("transpose", letter, _TRANSPOSES) for letter in letters)
