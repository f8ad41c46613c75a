"""Device files from knexus (MIT licence), in its current and older formats."""

import json

import pytest

from gemmcheck.devices.audit import audit
from gemmcheck.devices.library import files_in, load_device
from gemmcheck.devices.validate import validate
from gemmcheck.errors import InputError


@pytest.fixture(scope="module")
def samples(shared):
    return shared / "samples" / "devices"


def test_the_new_files_validate(samples):
    files = files_in(samples / "new")
    assert validate(files) == []
    assert [load_device(path).key for path in files] == ["gfx950", "m4", "sm_90"]


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        (
            "amd-gpu-gfx950",
            '["HBM3E Stack"].Performance.Throughput[0].Rate: Derived 1024 GB/s has no formula',
        ),
        ("amd-gpu-gfx950", "LDS.Size: Published 160 KiB is in a sentence that cites no source"),
        ("nvidia-gpu-sm_90", "L2.MaxMemoryBandwidth: Published 3350 GB/s is in no sentence"),
        ("nvidia-gpu-sm_90", "makes 73 TFLOP/s, but the chip's peak is 67 TFLOP/s. Fix: check for full-die"),
        ("apple-gpu-m4", "TransferRate: Derived 7.5 GT/s has no formula"),
    ],
)
def test_the_audit_reports_what_it_cannot_trace(stem, expected, samples):
    result = audit([samples / "new" / f"{stem}.json"])
    assert any(expected in str(finding) for finding in result.findings)
    assert {row.strength for row in result.figures} == {"definition", "untraced"}
    assert {row.path for row in result.figures if not row.sound} == {found.path for found in result.findings}


def test_the_m4s_derivation_is_a_circle_once_written_down(samples, save):
    document = json.loads((samples / "new" / "apple-gpu-m4.json").read_bytes())
    memory = document["MemorySubsystem"]["MemoryTypes"]["Unified Memory"]
    quotient = "{{Unified Memory.MaxMemoryBandwidth}} / {{Unified Memory.{}}}".format
    memory["Derivations"] = {"maxBusWidth": quotient("TransferRate")}
    memory["Performance"]["Derivations"] = {"TransferRate": quotient("maxBusWidth")}
    assert sum("derived in a circle" in found.message for found in audit([save(document)]).findings) == 1


OLD_LISTS = [
    'subUnits: "subUnits" belongs to an older format. Fix: write CoreSubsystem.UnitTypes',
    'Fix: write "Subunits"',
    "a list of memories belongs to an older format. Fix: write MemorySubsystem.MemoryTypes, a map",
    'KernelModel.SubUnits: "SubUnits" belongs to an older format. Fix: write "Toolchains"',
    'no unit is named "SIMD"',
    'PciExpress.Version: "N/A" is a placeholder',
    "PciExpress.Lanes: 0 is a placeholder",
]
OLD_CAUSES = {
    "amd-gpu-gfx950": [
        '$.name: unknown key. Fix: write "Name"',
        '"computeUnits" belongs to an older format. Fix: write "CoreSubsystem"',
        '"cacheHierarchy" belongs to an older format. Fix: write MemorySubsystem.MemoryTypes',
        '"ABCDEFGHIJKL" is a placeholder',
        "$.releaseYear: 0 is a placeholder",
        '$.releaseYear: unknown key. Fix: write "ReleaseYear"',
    ],
    "apple-gpu-": [
        "holds a list of 6 devices",
        "gives no architecture",
        'no memory is named "Tile"',
        "null is a placeholder",
        '"LPDDR3" is not allowed here',
        *OLD_LISTS,
    ],
    "apple-gpu-m4": ['no unit is named "Texture"', *OLD_LISTS],
}


@pytest.mark.parametrize("stem", OLD_CAUSES)
def test_old_files_are_refused_with_their_causes(stem, samples):
    path = samples / "old" / f"{stem}.json"
    report = "\n".join(map(str, validate([path])))
    assert [cause for cause in OLD_CAUSES[stem] if cause not in report] == []
    assert "16777216" not in report  # 16 GiB, which is right
    with pytest.raises(InputError, match=r"older format|no architecture"):
        load_device(path)
