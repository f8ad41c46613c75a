"""A measurement goes into the user's copy of a device file, passes the audit, and displaces nothing."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmcheck.devices.audit import audit
from gemmcheck.devices.library import SHIPPED, find_device, find_device_file, load_device
from gemmcheck.devices.measured import Measurement, record
from gemmcheck.errors import InputError
from gemmcheck.matrix_units.model import UnitModel

H100 = find_device_file("h100")
MODEL = UnitModel("T", 16, 14, 20, 128, "nearest", flush_subnormals=True)


def measurement(model=MODEL, inputs="e4m3", circumstances="On a bench."):
    findings = ("It gave all 1,024 outputs", "These inputs cannot tell it from T(8,9,10), promoted every 64")
    return Measurement("as used by mine", inputs, model, True, findings, circumstances)


@pytest.mark.parametrize("model", [MODEL, UnitModel("D8", 16), UnitModel("X", 1, promote_every=32)], ids=str)
def test_the_audit_accepts_it_and_it_takes_precedence(tmp_path, model):
    hostile = "Card [x] with 7 products \x1b[2J\n\udc80"
    path = record(measurement(model, circumstances=hostile), H100, tmp_path / "new" / "folder")
    result = audit([path])
    assert result.findings == []
    own = {figure.source for figure in result.figures if figure.strength == "own measurement"}
    assert own == {"Measured"}
    assert find_device("h100", [path.parent]).unit_for("e4m3", "e4m3") == model


def test_all_that_the_users_copy_held_stays(tmp_path):
    mine = json.loads(H100.read_text()) | {"Description": "Rack 4, für Tests."}
    (path := tmp_path / "SM90.json").write_text(json.dumps(mine, ensure_ascii=False), encoding="utf-8-sig")
    for model in (MODEL, UnitModel("X", 4)):
        assert record(measurement(model), H100, tmp_path) == path
    device = load_device(path)
    assert [entry.model for entry in device.units[:2]] == [UnitModel("X", 4), MODEL]
    assert [entry.citations for entry in device.units[:2]] == [("probe-2",), ("probe-1",)]
    del device.document["MatrixUnits"][:2], device.document["Sources"]["probe-1"]
    del device.document["Sources"]["probe-2"]
    assert device.document == mine
    assert list(tmp_path.iterdir()) == [path]


def test_probes_that_end_together_are_all_kept(tmp_path):
    formats = ["e4m3", "e5m2", "f16", "bf16"]
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda name: record(measurement(inputs=name), H100, tmp_path), formats))
    assert {entry.inputs[0] for entry in load_device(path).units[:4]} == set(formats)


def test_the_shipped_library_is_never_written(tmp_path):
    before = H100.read_bytes()
    (link := tmp_path / "link").symlink_to(SHIPPED)
    for folder in (SHIPPED, link, SHIPPED / "mine"):
        with pytest.raises(InputError, match="shipped device library"):
            record(measurement(), H100, folder)
    (tmp_path / H100.name).symlink_to(H100)
    assert not record(measurement(), H100, tmp_path).is_symlink()
    assert H100.read_bytes() == before


FULL = [{"Instruction": "mma", "Inputs": ["f16"], "Rule": "X", "Block": 1, "Source": "Published"}] * 256


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('{"Name": "Mine",}', "not JSON"), (json.dumps({"Name": "Mine", "MatrixUnits": FULL}), "no room")],
    ids=["broken", "full"],
)
def test_a_copy_that_cannot_take_it_is_left_alone(tmp_path, text, complaint):
    (path := tmp_path / H100.name).write_text(text)
    with pytest.raises(InputError, match=complaint):
        record(measurement(), H100, tmp_path)
    assert path.read_text() == text
