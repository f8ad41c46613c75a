"""Each number in the library is changed in turn, and the audit has to object to that very number."""

import json
import re
from functools import reduce
from operator import getitem

import pytest

from gemmcheck.devices.audit import audit
from gemmcheck.devices.audit.tracing import trace
from gemmcheck.devices.finding import json_path, walk
from gemmcheck.devices.hierarchy import read_hierarchy
from gemmcheck.devices.library import SHIPPED, files_in

FILES = files_in(SHIPPED)


def numbers_in(document):
    return [(location, value) for location, value in walk(document) if type(value) in (int, float)]


def faults_with(document, location, value):
    """What the audit proper finds. Validation is left out, since it could only find more."""
    holder, key = reduce(getitem, location[:-1], document), location[-1]
    original, holder[key] = holder[key], value
    faults = trace(document, read_hierarchy(document))[1]
    holder[key] = original
    return {where for where, _, _ in faults}


def test_the_library_is_sound_and_every_number_is_a_row():
    result = audit(FILES)
    assert result.findings == []
    assert all(row.sound for row in result.figures)
    numbers = [(str(f), json_path(at)) for f in FILES for at, _ in numbers_in(json.loads(f.read_bytes()))]
    assert sorted((row.file, row.path) for row in result.figures) == sorted(numbers)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_changed_number_is_caught(path):
    """By the least step; doubled, which often gives a neighbouring figure; and to 1, which is a default."""
    document = json.loads(path.read_bytes())
    missed = [
        (location, changed)
        for location, value in numbers_in(document)
        for changed in (value + 1 if isinstance(value, int) else round(value + 0.001, 6), value * 2, 1)
        if changed != value and location not in faults_with(document, location, changed)
    ]
    assert missed == []


def test_a_changed_sentence_is_caught(shipped):
    document = shipped("gfx950")
    claims = [
        (location, f"{text[: number.start()]}7{text[number.start() :]}")
        for location, text in walk(document["CoreSubsystem"], ("CoreSubsystem",))
        if location[-2:-1] == ("Evidence",)
        for number in re.finditer(r"(?<= )\d", text)
    ]
    assert len(claims) > 30
    assert [text for location, text in claims if not faults_with(document, location, text)] == []
