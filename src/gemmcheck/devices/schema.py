"""A document's departures from device.schema.json, each with its fix."""

import json
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from gemmcheck.devices.finding import Fault, Json, Location, shown
from gemmcheck.formats.catalog import BLOCK_FORMATS, FORMATS

SCHEMA_FILE = Path(__file__).with_name("device.schema.json")
UNKNOWN_KEY = "unknown key"
_KINDS = {
    "object": "an object",
    "array": "a list",
    "string": "text in double quotes",
    "number": "a number, without quotes or a unit",
    "integer": "a whole number, without quotes or a unit",
    "boolean": "true or false",
}
_LIMITS = {
    "minimum": ("is too small", "give at least {:g}"),
    "maximum": ("is too large", "give at most {:g}"),
    "minItems": ("is empty", "fill it in, or leave it out"),
    "minProperties": ("is empty", "fill it in, or leave it out"),
    "maxItems": ("is too long", "keep at most {} items"),
    "maxProperties": ("is too long", "keep at most {} entries"),
    "maxLength": ("is too long", "keep at most {} characters"),
    "uniqueItems": ("has a duplicate", "list each once"),
}


def schema_faults(document: Json) -> Iterator[Fault]:
    for error in _validator().iter_errors(document):
        yield from _explain(tuple(error.absolute_path), error)


def _nearest(name: str, valid: Iterable[str], likeness: float = 0.7) -> str | None:
    """The valid name that was probably meant."""
    meanings = {spelling: choice for choice in reversed([*valid]) for spelling in _spellings(choice)}
    near = get_close_matches(name[:80].lower(), meanings, n=1, cutoff=likeness)
    return meanings[near[0]] if near else None


def _spellings(choice: str) -> list[str]:
    """In lower case. A format also goes by what other tools call it, and by its width, as in fp8."""
    if format := FORMATS.get(choice):
        return [*format.names, *(format.precision or "").lower().split()]
    return [choice.lower()]


def choice_fix(name: object, valid: Iterable[str], likeness: float = 0.7) -> str:
    """The fix for a name that is not valid: the one that was probably meant, or else the choices."""
    choices = list(valid)
    if meant := _nearest(str(name), choices, likeness):
        return f"write {shown(meant)}"
    return f"use one of {', '.join(choices[:40])}" if choices else "remove it"


@cache
def _validator() -> Json:
    from jsonschema import Draft202012Validator

    schema = json.loads(SCHEMA_FILE.read_bytes())
    elements = [name for name, format in FORMATS.items() if format.kind != "scale"]
    schema["$defs"]["formats"]["items"] = {"enum": [*elements, *BLOCK_FORMATS]}
    return Draft202012Validator(schema)


def _explain(location: Location, error: Json) -> Iterator[Fault]:
    keyword, rule, value = error.validator, error.validator_value, error.instance
    if keyword == "additionalProperties":
        known = error.schema["properties"]
        for key in value:
            if key not in known:
                yield (*location, key), UNKNOWN_KEY, choice_fix(key, known)
    elif keyword in ("required", "dependentRequired"):
        needed = rule
        if keyword == "dependentRequired":
            needed = [key for given in rule if given in value for key in rule[given]]
        known = error.schema["properties"]
        misspelt = {_nearest(key, known) for key in value if key not in known}
        for key in needed:
            if key not in value and key not in misspelt:
                yield (*location, key), "missing", f"add {shown(key)}"
    elif keyword == "enum":
        # No guessing here: TFLOP/s is spelt much like PFLOP/s, and means something else.
        yield location, f"{shown(value)} is not allowed here", choice_fix(value, rule, likeness=1)
    elif keyword == "type":
        yield location, f"{shown(value)} has the wrong type", f"give {_KINDS[rule]}"
    elif keyword == "pattern":
        yield location, f"{shown(value)} cannot be used as a name", f"give {error.schema['description']}"
    else:
        complaint, fix = _LIMITS[keyword]
        yield location, f"{shown(value)} {complaint}", fix.format(rule)
