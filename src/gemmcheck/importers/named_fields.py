"""A problem's fields as people name and spell them, in a suite file or a CSV header."""

from collections.abc import Callable
from typing import Any

from gemmcheck.errors import InputError, require_one_of
from gemmcheck.importers import values
from gemmcheck.operation.terms import TERMS, Term
from gemmcheck.problems.problem import MX, NVFP4, SCALAR, STORAGE_FIELDS, VECTOR, Scaling
from gemmcheck.problems.type_names import OCP, bits_of, parse_format

Reader = Callable[[str, Any], Any]

# By our names, and by hipblaslt-bench's.
SCALE_MODES = {
    **dict.fromkeys(("none", "0", "false")),
    **dict.fromkeys(("scalar", "1", "true", "s"), SCALAR),
    **dict.fromkeys(("vector", "2", "v"), VECTOR),
    **dict.fromkeys(("mx", "3", "1001"), MX),
    **{"4": Scaling("e8m0", 1, 16), "5": Scaling("e4m3", 1, 32), "nvfp4": NVFP4, "6": NVFP4},
}


def element(what: str, value: object) -> str:
    """Our name for the format that a value spells."""
    return parse_format(values.text(what, value))


def _word(what: str, value: object) -> str:
    return values.text(what, value).lower()


def _numbers(what: str, value: object) -> tuple[float, ...]:
    items = value if isinstance(value, list) else values.text(what, value).split()
    return tuple(values.bound(what, item) for item in items)


def _optional(read: Reader) -> Reader:
    return lambda what, value: None if value is None or str(value).lower() == "none" else read(what, value)


def _scaling(what: str, value: object) -> Scaling | None:
    if not isinstance(value, dict):
        return values.choice(what, value, SCALE_MODES)
    for key in value:
        require_one_of(f"{what} key", key, ("format", "rows", "block"))
    if "format" not in value:
        raise InputError(f"{what} needs a format, such as f32 or e8m0")
    scale_format = element(f"{what} format", value["format"])
    rows, block = (_optional(values.whole)(f"{what} {key}", value.get(key)) for key in ("rows", "block"))
    return Scaling(OCP.get(scale_format, scale_format), rows, block)


def _term_reader(term: Term) -> Reader:
    """A vector that is added is given by its format, and any other generated tensor by a switch."""
    if term.role == "addend":
        return _optional(element)
    by_shape = {"scales": _optional(_scaling), "number": values.number, "name": _optional(_word)}
    return (by_shape | {"numbers": _numbers}).get(term.shape, values.switch)


FORMAT_KEYS = frozenset(("a_format", "b_format", "d_format"))
READERS: dict[str, Reader] = {
    **dict.fromkeys(("m", "n", "k", "batch", "seed"), values.whole),
    **dict.fromkeys(sorted(FORMAT_KEYS), element),
    **{name: _term_reader(term) for name, term in TERMS.items() if term.shape != "matrix"},
    **dict.fromkeys(STORAGE_FIELDS, _optional(values.whole)),
    "layout": lambda what, value: values.text(what, value).upper(),
    "compute": _optional(_word),
    "reduction": _optional(element),
    "bias_per_column": values.switch,
    "recipe": _word,
}


def usual_bias(d_format: str) -> str:
    """The format of a bias where a file only says that there is one."""
    if d_format == "i8":
        return "f32"
    return "f16" if bits_of(d_format) <= 8 else d_format
