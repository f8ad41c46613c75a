import copy
import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from gemmcheck.devices.audit import audit
from gemmcheck.devices.describe import describe
from gemmcheck.devices.finding import walk
from gemmcheck.devices.library import load_device
from gemmcheck.devices.schema import SCHEMA_FILE
from gemmcheck.devices.validate import validate

CORE = ("CoreSubsystem", "UnitTypes", "Core")
RATE = (*CORE, "Performance", "Throughput", 0)
MODEL = {"Instruction": "mma", "Inputs": ["f16"], "Rule": "T", "Block": 8, "Source": "Measured"}


def put(document, location, value):
    reduce(getitem, location[:-1], document)[location[-1]] = value


def test_the_schema_is_a_schema():
    assert Draft202012Validator.check_schema(json.loads(SCHEMA_FILE.read_bytes())) is None


@pytest.mark.parametrize(
    ("location", "value", "expected"),
    [
        (("Vendr",), "AMD", '$.Vendr: unknown key. Fix: write "Vendor"'),
        ((*CORE, "SubUnits"), [], 'Core.SubUnits: unknown key. Fix: write "Subunits"'),
        ((*CORE, "SubunitType"), "Lane", 'older format. Fix: write "Subunits"'),
        (("Formats",), ["fp8"], '$.Formats[0]: "fp8" is not allowed here. Fix: write "e4m3"'),
        (("Formats",), ["BF16"], 'write "bf16"'),
        (("Formats",), "bf16", "give a list"),
        (("Aliases",), ["a/b"], "cannot be used as a name"),
        (("Aliases",), ["x1", "X1"], 'duplicate alias "X1"'),
        (("ReleaseYear",), 1970, "give at least 1990"),
        (("Name",), "TBD", "placeholder"),
        (("Name",), "ABCDEFG", "placeholder"),
        (("Name",), " ", "placeholder"),
        (("Name",), "a\x1b[2Jb", "control character"),
        (("Name",), "a\ud800", "control character"),
        (("Architecture",), None, "null is a placeholder"),
        ((*CORE, "Count"), 0, "0 is a placeholder"),
        ((*CORE, "Count"), 2.5, "whole number"),
        ((*CORE, "Count"), "10", "without quotes"),
        ((*CORE, "Count"), True, "whole number"),
        ((*CORE, "Count"), 10**400, "too large"),
        ((*RATE, "Rate"), float("nan"), "NaN is a placeholder"),
        ((*RATE, "Unit"), "PFLOP/s", "use one of TFLOP/s, GFLOP/s"),
        ((*RATE, "Precision"), "FP12", "use one of FP64"),
        ((*CORE, "Performance"), {}, "is empty"),
        ((*CORE, "Performance"), {"ClockRate": 5}, 'Performance.Source: missing. Fix: add "Source"'),
        ((*CORE, "Subunits"), ["Cores"], 'no unit is named "Cores". Fix: write "Core"'),
        ((*CORE, "Subunits"), ["Chip"], "circle: Chip > Core > Chip"),
        ((*CORE, "Subunits"), ["Core"], "circle: Core > Core"),
        ((*CORE, "Memory"), ["L2"], 'no memory is named "L2"'),
        ((*CORE, "Evidence"), ["It is so [shet]."], 'no source is named "shet". Fix: write "sheet"'),
        (("CoreSubsystem", "CoreType"), "SM", 'no unit is named "SM"'),
        (("CoreSubsystem", "UnitTypes", "Spare Unit"), {"Count": 1}, '["Spare Unit"]: this unit is no part'),
        (("MemorySubsystem", "MemoryTypes", "L1/LDS"), {}, "without parentheses, braces or a slash"),
        (("MatrixUnits",), [MODEL], "$.MatrixUnits[0]: matrix-unit rule T: alignment_bits"),
    ],
)
def test_one_fault_gives_one_finding(location, value, expected, toy, save):
    put(toy, location, value)
    path = save(toy)
    (finding,) = validate([path])
    assert str(finding).startswith(f"{path}: $")
    assert str(finding).isprintable()
    assert expected in str(finding)


def test_zeros_that_mean_something(toy, core, save):
    core["Performance"] |= {"Latency": 0, "Source": "Measured"}
    toy["MultiGpuSupport"] = {"MaxGpus": 1, "InterconnectBandwidth": 0}
    assert validate([save(toy)]) == []
    toy["MultiGpuSupport"]["MaxGpus"] = 8
    assert [finding.path for finding in validate([save(toy)])] == ["$.MultiGpuSupport.InterconnectBandwidth"]


def test_all_findings_come_in_one_run(toy, core, save):
    core |= {"Count": 0, "Sise": 2, "Memory": ["L2"], "Subunits": ["Chip"]}
    text = json.dumps(toy).replace('"Name": "Toy"', '"Name": "Toy", "Name": "Toy"')
    findings = validate([save(text), save("{", "other.json")])
    expected = ["duplicate key", "unknown key", "no memory", "circle", "placeholder", "not JSON"]
    assert all(part in finding.message for part, finding in zip(expected, findings, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ('{"Name": "A",}', "line 1 column"),
        ("[" * 100_000, "not JSON"),
        ("[" * 50 + "]" * 50, "nested"),
        (" " * 300_000, "larger than"),
        ("3", "is no device"),
        ("{}", 'add "Name"'),
    ],
    ids=lambda text: text[:12],
)
def test_files_that_hold_no_device(text, cause, save):
    (finding,) = validate([save(text)])
    assert cause in str(finding)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding, tmp_path):
    path = tmp_path / "gfx1250.json"
    path.write_text('{\r\n"Name": "Instinct™"\r\n}', encoding=encoding)
    assert load_device(path).name == "Instinct™"


@pytest.mark.parametrize("name", ["amd-gpu-.json", "my device.json", "gfx1250.txt", "..json"])
def test_a_file_must_be_reachable_by_its_stem(name, toy, save):
    (finding,) = validate([save(toy, name)])
    assert "file name" in finding.message


@pytest.mark.parametrize(
    ("second", "name", "expected"),
    [
        ({"Name": "B"}, "GFX_1250.json", "$: duplicate device"),
        ({"Name": "toy"}, "b.json", "$.Name: duplicate device"),
        ({"Name": "B", "Aliases": ["t1"]}, "b.json", 'duplicate alias "t1"'),
        ({"Name": "B", "Aliases": ["gfx1250"]}, "b.json", 'duplicate alias "gfx1250"'),
    ],
)
def test_duplicates_across_files(second, name, expected, toy, save):
    first = save(toy | {"Aliases": ["T1"]})
    (finding,) = validate([first, save(second, name), first])
    assert expected in str(finding)
    assert (finding.file.endswith(name), str(first) in finding.message) == (True, True)


def test_the_same_hardware_under_another_name_is_a_duplicate(toy, save):
    (finding,) = validate([save(toy), save(toy | {"Name": "Toy Pro"}, "toypro.json")])
    assert "duplicate device" in finding.message


ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["Core", "Derived", "{Core.Count}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["Rate", "Count"]), inner),
    max_leaves=3,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_damage_gives_findings_or_a_usable_device(data, toy, save):
    document = copy.deepcopy(toy) | {"MatrixUnits": [MODEL | {"AlignmentBits": 24}]}
    location = data.draw(st.sampled_from([location for location, _ in walk(document) if location]))
    put(document, location, data.draw(ANY_JSON))
    path = save(document)
    assert all(finding.path.startswith("$") and finding.fix for finding in audit([path]).findings)
    assert validate([path]) or list(describe(load_device(path)))
