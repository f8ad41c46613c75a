import json
import math
import re

import pytest

from gemmcheck.errors import InputError
from gemmcheck.profiles.database import BaselineDB
from gemmcheck.profiles.profile import HardwareProfile, PrecisionRange, classify_difference

RANGE = {"metric": "max_abs_diff", "expected_min": 0, "expected_max": 0.5}
MINE = {
    "name": "mine",
    "gpu_arch": "MI355X",
    "precision_mode": "BF16",
    "attention_impl": "CK",
    "tp_degree": 2,
}


def document(*profiles):
    return json.dumps({"version": 1, "profiles": profiles})


@pytest.mark.parametrize(
    ("observations", "verdict"),
    [
        ({"max_abs_diff": 0.005}, "expected"),
        ({"max_abs_diff": 0.0051}, "suspicious"),
        ({"max_abs_diff": 0.01}, "suspicious"),
        ({"max_abs_diff": 0.0101}, "likely_bug"),
        ({"cosine_sim": 1.0000001}, "expected"),
        ({"cosine_sim": 0.999}, "expected"),
        ({"cosine_sim": 0.989}, "suspicious"),
        ({"cosine_sim": 0.9889}, "likely_bug"),
        ({"max_abs_diff": math.nan}, "likely_bug"),
        ({"max_abs_diff": -math.inf}, "likely_bug"),
        ({"cosine_sim": math.inf}, "likely_bug"),
        ({"other": math.nan}, "likely_bug"),
        ({"other": 0, "max_abs_diff": 0}, "unknown"),
        ({"other": 0, "mean_abs_diff": 0.0015}, "suspicious"),
        ({}, "unknown"),
    ],
)
def test_classification(observations, verdict):
    report = classify_difference(BaselineDB().get_profile("h100-bf16-tp4"), observations)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["overall_classification"] == verdict


def test_anything_above_a_maximum_of_zero_is_a_bug():
    exact = HardwareProfile(**MINE, ranges=[PrecisionRange("max_abs_diff", 0, 0)])
    assert classify_difference(exact, {"max_abs_diff": 1e-30}).overall_classification == "likely_bug"


def test_builtin_profiles_say_what_they_are():
    profiles = BaselineDB().find_profiles()
    assert [profile.metadata["basis"] for profile in profiles] == ["third-party, unmeasured"] * 8
    for profile in profiles:
        precision = profile.precision_mode.replace("-", "")
        assert profile.name == f"{profile.gpu_arch}-{precision}-tp{profile.tp_degree}".lower()
    ranges = BaselineDB().get_profile("gaudi3-fp8-tp4").ranges
    assert [(each.expected_min, each.expected_max) for each in ranges] == [(0, 0.025), (0, 0.006), (0.994, 1)]


def test_find_ignores_case():
    found = BaselineDB().find_profiles("a100", tp_degree=1)
    assert [profile.name for profile in found] == ["a100-bf16-tp1", "a100-fp16-tp1"]


def test_changes_persist_in_order(tmp_path):
    database = BaselineDB(tmp_path)
    database.add_profile(HardwareProfile(**MINE))
    assert database.remove_profile("mine")
    assert database.remove_profile("a100-bf16-tp1")
    assert not database.remove_profile("mine")
    database.add_profile(HardwareProfile(**MINE | {"tp_degree": 8}))
    assert BaselineDB(tmp_path).find_profiles() == database.find_profiles()
    assert BaselineDB(tmp_path).get_profile("mine").tp_degree == 8


def test_two_open_databases_keep_each_others_changes(tmp_path):
    for database, name in [(BaselineDB(tmp_path), "one"), (BaselineDB(tmp_path), "two")]:
        database.add_profile(HardwareProfile(**MINE | {"name": name}))
    assert len(BaselineDB(tmp_path).find_profiles("mi355x")) == 2


def test_a_damaged_change_is_named(tmp_path):
    BaselineDB(tmp_path).add_profile(HardwareProfile(**MINE))
    (path,) = (tmp_path / "profiles").iterdir()
    path.write_text("{")
    with pytest.raises(InputError, match=f"{path.name}: damaged"):
        BaselineDB(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_import_replaces_by_name_and_exports_again(tmp_path, encoding):
    path = tmp_path / "profiles.json"
    path.write_text(document(MINE | {"name": "a100-bf16-tp1", "ranges": [RANGE]}, MINE), encoding)
    database, other = BaselineDB(), BaselineDB()
    assert database.import_json(path) == 2
    assert database.get_profile("a100-bf16-tp1").ranges == [PrecisionRange("max_abs_diff", 0, 0.5)]
    database.export_json(path)
    assert other.import_json(path) == 9
    assert other.find_profiles() == database.find_profiles()


def second(**changes):
    return document(MINE | {"name": "good"}, MINE | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        (json.dumps([MINE] * 9), "top level: expected type 'object'"),
        ("{}", "'profiles' is a required property"),
        ('{"version": 2, "profiles": []}', "version: 1 was expected"),
        ('{"profiles": [], "profiles": []}', "appears twice"),
        (second(name="good"), "two profiles are named 'good'"),
        (second(name=" "), "profiles[1].name"),
        (second(tp_degree="2"), "profiles[1].tp_degree"),
        (second(range=[RANGE]), "'range' was unexpected"),
        (second(ranges=[RANGE, RANGE]), "has 2 ranges"),
        (second(ranges=[RANGE | {"expected_min": 1}]), "minimum first"),
        (second(ranges=[RANGE | {"expected_max": math.nan}]), "must be finite"),
        (second(ranges=[RANGE | {"expected_max": 10**400}]), "profiles[1].ranges[0].expected_max"),
        (second(metadata={"seen": math.nan}), "profile 'mine'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_and_changes_nothing(tmp_path, text, message):
    path = tmp_path / "bad.json"
    path.write_text(text)
    database = BaselineDB(tmp_path)
    with pytest.raises(InputError, match=f"bad.json: .*{re.escape(message)}"):
        database.import_json(path)
    assert database.list_profiles() == BaselineDB(tmp_path).list_profiles() == BaselineDB().list_profiles()


@pytest.mark.parametrize("observed", [{"max_abs_diff": -0.5}, {"mean_abs_diff": -1e-9}, {"cosine_sim": 95.0}])
def test_an_impossible_value_does_not_pass_as_better(observed):
    profile = BaselineDB().get_profile("h100-bf16-tp4")
    assert classify_difference(profile, observed).overall_classification == "unknown"
