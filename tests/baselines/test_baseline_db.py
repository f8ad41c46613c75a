import json

import platformdirs
import pytest
from typer.testing import CliRunner

from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.store import Store
from gemmcheck.cli.baseline_db import app
from gemmcheck.errors import InputError
from tests.baselines.nights import run

LEARNED = "gfx950/SSS_TN-a1/hipblaslt/measured"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name: tmp_path / "own")
    monkeypatch.delenv("GEMMCHECK_STORE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setenv("GEMMCHECK_STORE", "store")
    for night, error in enumerate([1, 2, 3]):
        classify_run(run(night, error), Store("store"))
    return Store("store")


def db(command, *more, status=0):
    result = CliRunner().invoke(app, [*command.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_list_and_find():
    assert db("list").count("third-party, unmeasured") == 8
    assert [line.split()[0] for line in db("find --gpu h100 --precision fp8 --tp 4").splitlines()[1:]] == [
        "h100-fp8-tp4"
    ]
    assert db("find --tp 3") == "No profile matches.\n"


def test_add_export_remove_and_import_persist():
    db("add mine --gpu MI355X --precision BF16 --cosine-sim 0.99")
    db("export --output all.json")
    db("remove mine")
    assert "mine" not in db("list")
    assert "9 profiles" in db("import --input all.json --store elsewhere")
    assert "0.99 to 1.0" in db("show mine --store elsewhere")
    assert "mine" not in db("list")


def test_classify_writes_json_and_fails_unless_expected(tmp_path):
    assert db("classify --profile a100-bf16-tp1 --max-abs-diff 0").startswith("expected")
    db("classify --profile a100-bf16-tp1 --max-abs-diff 0.003 --json out.json", status=1)
    assert json.loads((tmp_path / "out.json").read_text()) == {
        "profile_name": "a100-bf16-tp1",
        "overall_classification": "suspicious",
        "verdicts": [
            {
                "metric": "max_abs_diff",
                "observed_value": 0.003,
                "expected_range": {
                    "metric": "max_abs_diff",
                    "expected_min": 0,
                    "expected_max": 0.002,
                    "description": "",
                },
                "classification": "suspicious",
                "reasoning": "max_abs_diff = 0.003 is above the maximum, 0.002, by a factor of at most 2",
            }
        ],
    }


def test_names_stay_text():
    db("add --gpu g --precision p --max-abs-diff 1", "[red]\x1b[2J\nx")
    assert "[red]\\x1b[2J\\nx" in db("list")


def test_baselines_are_profiles_too(store):
    assert LEARNED in db("find --gpu GFX950 --precision sss")
    shown = db("show", LEARNED)
    assert "1e-06 to 2e-06" in shown
    assert "night-0, night-1\n" in shown
    db(f"classify --profile {LEARNED} --mean-abs-diff 3e-6", status=1)
    with pytest.raises(InputError, match="baseline of stored runs"):
        db("remove", LEARNED)


def test_accept_moves_a_baseline_even_after_its_export_was_imported(store):
    db("export --output all.json")
    db("import --input all.json")
    assert "Accepted 1 output " in db("accept --run-id night-2 --hw gfx950 --reason", "no more split-k")
    assert "no more split-k" in db("show", LEARNED)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show h100-bf16", "did you mean h100-bf16-tp4"),
        ("remove nothing", "unknown profile"),
        ("list --store stroe", "stroe: there is no such store"),
        ("import --input absent.json", "absent.json: cannot read"),
        ("export --output no/folder.json", "folder.json: cannot write"),
        ("classify --profile a100-bf16-tp1", "give at least one"),
        ("add x --gpu g --precision p --max-abs-diff nan", "must be finite"),
        ("retire --kernel k --reason why", "name the store"),
        ("accept --run-id 1 --reason why", "name the store"),
        ("accept --run-id 1 --reason why --store .", "holds no runs"),
    ],
)
def test_bad_input_gets_a_message(command, message):
    with pytest.raises(InputError, match=message):
        db(command)
