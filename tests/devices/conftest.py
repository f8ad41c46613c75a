import json

import pytest

from gemmcheck.devices.library import FOLDERS_VARIABLE, SHIPPED


@pytest.fixture(autouse=True)
def _no_user_library(monkeypatch):
    monkeypatch.delenv(FOLDERS_VARIABLE, raising=False)


@pytest.fixture
def save(tmp_path):
    """Writes a document, or text as it is, into the test's folder."""

    def write(document, name="amd-gpu-gfx1250.json"):
        path = tmp_path / name
        path.write_text(document if isinstance(document, str) else json.dumps(document), encoding="utf-8")
        return path

    return write


@pytest.fixture
def shipped():
    """A fresh copy of a shipped document."""
    return lambda key: json.loads(next(SHIPPED.glob(f"*-{key}.json")).read_bytes())


@pytest.fixture
def toy():
    """An invented device that passes the audit: 10 cores × 100 MAC/cycle × 1.5 GHz is 3 TFLOP/s."""
    fp16 = {"Precision": "FP16", "Mode": "Dense", "Source": "Published"}
    chip = {
        "Count": 1,
        "Subunits": ["Core"],
        "Memory": ["DRAM"],
        "Performance": {
            "ClockRate": 1500,
            "Source": "Published",
            "Throughput": [{"Rate": 3, "Unit": "TFLOP/s", **fp16}],
        },
        "Evidence": ["It runs at 1.5 GHz [sheet].", "Dense FP16 peaks at 3 TFLOPS [sheet]."],
    }
    core = {
        "Count": 10,
        "Performance": {"Throughput": [{"Rate": 100, "Unit": "MAC/cycle", **fp16}]},
        "Description": "The chip has 10 cores [sheet]. Each does 100 MACs per clock in dense FP16 [notes].",
    }
    return {
        "Name": "Toy",
        "Formats": ["f16"],
        "CoreSubsystem": {"ChipType": "Chip", "CoreType": "Core", "UnitTypes": {"Chip": chip, "Core": core}},
        "MemorySubsystem": {"MemoryTypes": {"DRAM": {"Size": 2048, "Evidence": ["It holds 2 MB [sheet]."]}}},
        "Sources": {
            "sheet": {"Title": "Toy data", "Publisher": "Toy maker", "Kind": "primary", "SeenAs": "original"},
            "notes": {"Title": "Toy notes", "Publisher": "A forum", "Kind": "third-party", "SeenAs": "relay"},
        },
    }


@pytest.fixture
def chip(toy):
    return toy["CoreSubsystem"]["UnitTypes"]["Chip"]


@pytest.fixture
def core(toy):
    return toy["CoreSubsystem"]["UnitTypes"]["Core"]
