"""Each stage's script, through what it leaves behind."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from gemmcheck.devices.library import find_device
from gemmcheck.files.digests import file_digest
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.runs.chain import chain_of
from gemmcheck.runs.record import read_record


def record_of(run, stage):
    (group,) = run.plan.groups
    return read_record(run.plan.record(stage, group))


@pytest.fixture
def own_gfx950():
    """Writes a changed copy of the shipped file into devices/."""

    def write(change):
        shipped = find_device("gfx950").path
        document = json.loads(shipped.read_text())
        change(document)
        Path("devices").mkdir(exist_ok=True)
        (Path("devices") / shipped.name).write_text(json.dumps(document))

    return write


def test_validation_records_another_devices_fault_and_goes_on(pipeline):
    Path("devices").mkdir()
    Path("devices/amd-gpu-gfx1250.json").write_text('{"Nmae": "x"}')
    run = pipeline.run(device_lib="devices")
    findings = read_record(run.plan.record("validate")).results["findings"]
    assert run.passed
    assert {finding["file"] for finding in findings} == {"devices/amd-gpu-gfx1250.json"}


def test_audit_lists_the_figures_of_the_whole_library(pipeline):
    table = pq.read_table(pipeline.run().folder / "audit.parquet")
    assert {"gfx950", "gfx942", "sm_90"} <= set(table["device"].to_pylist())
    assert all(table["sound"].to_pylist())


def test_a_failed_audit_stops_the_run_and_leaves_no_old_report(pipeline, own_gfx950):
    assert pipeline.run().passed
    own_gfx950(lambda document: document["CoreSubsystem"]["UnitTypes"]["XCD"].update(Count=9))
    run = pipeline.run(device_lib="devices")
    assert not run.passed
    assert run.said.startswith("gfx950 failed its audit")
    assert "XCD" in run.said
    assert not (run.folder / "report.html").exists()


def test_inputs_are_linked_under_the_problems_name(pipeline):
    (link,) = pipeline.run().folder.glob("inputs/BBS_TN_24x20x96_uniform_*.safetensors")
    tensors = read_tensors(link).tensors
    assert {name: (t.shape, t.dtype.name) for name, t in tensors.items()} == {
        "a": ((24, 96), "bfloat16"),
        "b": ((96, 20), "bfloat16"),
    }


def test_the_references_hash_is_that_of_the_exact_product(pipeline):
    run = pipeline.run()
    (row,) = (row for row in run.rows if row["type"] == "BBS")
    tensors = read_tensors(run.plan.folder.inputs(row["problem"])).tensors
    a, b = ((tensors[name].astype(float) * 2**13).astype(np.int64) for name in "ab")
    assert row["reference_sha256"] == hashlib.sha256(((a @ b) / 2**26).tobytes()).hexdigest()
    assert record_of(run, "reference").results[row["problem"]]["exact"] is True


def test_references_are_shared_by_devices_and_survive_an_added_problem(pipeline):
    first = [{"type": "BBS_TN", "size": [[24, 20, 96]]}]
    pipeline.run(first)
    run = pipeline.run([{"type": "HHS_TN", "size": [[8, 8, 8]]}, *first], hw="sm_90")
    reused = {name[:3]: result["reused"] for name, result in record_of(run, "reference").results.items()}
    assert reused == {"BBS": True, "HHS": False}


def test_the_host_stands_in_and_the_first_line_says_so(pipeline):
    run = pipeline.run()
    assert run.passed
    assert {(row["kernel"], row["origin"], row["verdict"]) for row in run.rows} == {
        ("host", "host", "expected")
    }
    assert "no gfx950 output was checked" in run.said.splitlines()[0].lower()


def test_comparisons_hold_the_metrics_of_every_element(pipeline):
    run = pipeline.run()
    for row in run.rows:
        tensors = read_tensors(run.plan.folder.inputs(row["problem"])).tensors
        exact = tensors["a"].astype(float) @ tensors["b"].astype(float)
        d = read_tensors(row["file"]).tensors["d"].astype(float)
        assert (row["elements"], row["mismatches"]) == (d.size, 0)
        assert row["max_abs_diff"] == pytest.approx(np.abs(d - exact).max())
        assert row["mean_abs_diff"] == pytest.approx(np.abs(d - exact).mean())
        assert row["cosine_sim"] == pytest.approx(
            (d * exact).sum() / np.linalg.norm(d) / np.linalg.norm(exact), abs=1e-12
        )


def test_a_type_that_the_device_lacks_is_skipped_and_fails_nothing(pipeline):
    run = pipeline.run([{"type": ["MX_F4BS_TN", "F8BS_TN"], "size": [[16, 16, 64]]}], hw="gfx942")
    assert run.passed
    assert [row["type"] for row in run.rows] == ["F8NBS"]
    assert "gfx942 has no e2m1" in run.report["skipped"][0]["reason"]


def test_a_run_that_checks_nothing_fails(pipeline):
    run = pipeline.run([{"type": "MX_F4BS_TN", "size": [[16, 16, 64]]}], hw="gfx942")
    assert (run.passed, run.rows, run.report["verdict"]) == (False, [], "unknown")


def test_an_unsupported_entry_is_an_unknown_row_with_its_line(pipeline):
    Path("bench.log").write_text(
        "hipblaslt-bench -m 16 -n 16 -k 32\nhipblaslt-bench -m 8 -n 8 -k 8 --gradient\n"
    )
    run = pipeline.run(suite="bench.log")
    assert not run.passed
    assert [row["verdict"] for row in run.rows] == ["expected", "unknown"]
    assert "bench.log, line 2" in run.rows[1]["causes"]


def test_classification_keeps_each_run_in_the_store(pipeline):
    for run_id in ("monday", "tuesday"):
        run = pipeline.run(kernel="emulated", store="store", run_id=run_id)
        assert ("2 outputs had no baseline" in run.said) == (run_id == "monday")
    assert run.passed
    assert pq.read_table(run.folder / "baselines.parquet")["count"].to_pylist() == [2, 2]


def test_every_stage_records_its_files_operands_and_versions(pipeline):
    records = chain_of(pipeline.run().folder / "records/report.json").values()
    assert sorted(record.stage for record in records) == sorted(
        [
            "validate",
            "audit",
            "plan",
            "inputs",
            "reference",
            "outputs",
            "compare",
            "aggregate",
            "classify",
            "report",
        ]
    )
    for record in records:
        assert record.operands["code"]
        assert {"python", "gemmcheck"} <= record.versions.keys()
        for file, sha256 in {**record.inputs, **record.outputs}.items():
            assert file_digest(Path(file)) == sha256


def test_nothing_is_redone_unless_it_changed(pipeline, own_gfx950):
    pipeline.run()
    assert pipeline.run(print_max=0).redone == []
    own_gfx950(lambda document: document["Aliases"].append("mine"))
    assert pipeline.run(device_lib="devices").redone == ["validate", "outputs", "compare", "plan"]


@pytest.mark.parametrize(
    ("edited", "redone"),
    [
        ("report/terminal.py", ["plan"]),
        ("limits/limits.py", ["compare", "plan"]),
        ("kernels/host.py", ["outputs", "compare", "plan"]),
        ("exact/reference.py", ["reference", "outputs", "compare", "plan"]),
        ("problems/recipes/random.py", ["inputs", "reference", "outputs", "compare", "plan"]),
    ],
)
def test_edited_code_redoes_what_depends_on_it(pipeline, monkeypatch, edited, redone):
    from gemmcheck.files import digests

    copy = shutil.copytree(digests.PACKAGE, "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(digests, "PACKAGE", Path(copy))
    pipeline.run()
    Path(copy, edited).write_text("edited")
    digests.code_digest.cache_clear()
    try:
        assert pipeline.run().redone == redone
    finally:
        digests.code_digest.cache_clear()


def test_a_deleted_cache_is_made_again(pipeline):
    pipeline.run()
    shutil.rmtree("results/_cache")
    run = pipeline.run()
    assert run.passed
    assert all(link.exists() for link in run.folder.glob("inputs/*"))
