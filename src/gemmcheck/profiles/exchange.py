"""The JSON file in which profiles are exported and imported."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gemmcheck.baselines.files import read_file, write_json
from gemmcheck.errors import InputError
from gemmcheck.profiles.profile import HardwareProfile

_VERSION = 1
_LONGEST_COMPLAINT = 200


def _object(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    properties = required | optional
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1, "pattern": r"\S"}
_NUMBER = {"type": "number", "minimum": -sys.float_info.max, "maximum": sys.float_info.max}
_RANGE = _object({"metric": _NAME, "expected_min": _NUMBER, "expected_max": _NUMBER}, {"description": _TEXT})
_PROFILE = _object(
    {
        "name": _NAME,
        "gpu_arch": _TEXT,
        "precision_mode": _TEXT,
        "attention_impl": _TEXT,
        "tp_degree": {"type": "integer", "minimum": 1},
    },
    {"ranges": {"type": "array", "items": _RANGE}, "metadata": {"type": "object"}},
)
_DOCUMENT = {
    "type": "object",
    "properties": {"version": {"const": _VERSION}, "profiles": {"type": "array", "items": _PROFILE}},
    "required": ["profiles"],
}


def write_profiles(path: Path, profiles: Iterable[HardwareProfile]) -> None:
    write_json(path, {"version": _VERSION, "profiles": [each.to_dict() for each in profiles]})


def read_profiles(path: Path) -> list[HardwareProfile]:
    """Every profile in the file, or an error if any one of them is unusable."""
    content = read_file(path)
    try:
        return parse_profiles(json.loads(content, object_pairs_hook=_without_repeats))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from error


def parse_profiles(document: Any) -> list[HardwareProfile]:
    """The profiles in an export's JSON. Raises InputError if any is unusable."""
    from jsonschema import Draft202012Validator

    if fault := next(Draft202012Validator(_DOCUMENT).iter_errors(document), None):
        # The usual message quotes the offending value, which may be the whole file.
        brief = len(fault.message) <= _LONGEST_COMPLAINT
        complaint = fault.message if brief else f"expected {fault.validator} {fault.validator_value!r}"
        raise InputError(f"{fault.json_path.removeprefix('$').lstrip('.') or 'top level'}: {complaint}")
    profiles: dict[str, HardwareProfile] = {}
    for data in document["profiles"]:
        if data["name"] in profiles:
            raise InputError(f"two profiles are named {data['name']!r}; keep one")
        try:
            profiles[data["name"]] = HardwareProfile.from_dict(data)
            json.dumps(data, allow_nan=False)
        except ValueError as error:
            raise InputError(f"profile {data['name']!r}: {error}") from error
    return list(profiles.values())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"the key {key!r} appears twice in one object; keep one")
        result[key] = value
    return result
