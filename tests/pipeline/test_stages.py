"""Single stages, through what they leave behind."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from gemmcheck.devices.library import find_device
from gemmcheck.files import digests
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.outputs.output import tensors_digest
from gemmcheck.pipeline import sources
from gemmcheck.pipeline.plan import GROUP_STAGES
from gemmcheck.runs.record import read_record
from gemmcheck.stages.devices import validate_library
from gemmcheck.stages.tables import gathered_rows
from tests.pipeline.planning import do, plan_of
from tests.workflow.running import flip_a_bit


def references(plan):
    do(plan, "inputs")
    return do(plan, "reference")


def test_validation_records_another_devices_fault_and_goes_on():
    Path("devices").mkdir()
    Path("devices/amd-gpu-gfx1250.json").write_text('{"Nmae": "x"}')
    validate_library(plan_of(device_lib="devices").job("validate", None), record := Path("record.json"))
    findings = read_record(record).results["findings"]
    assert {finding["file"] for finding in findings} == {"devices/amd-gpu-gfx1250.json"}


def test_inputs_are_linked_under_the_problems_name():
    do(plan := plan_of(), "inputs")
    (link,) = plan.folder.path.glob("inputs/BBS_TN_24x20x96_uniform_*.safetensors")
    tensors = read_tensors(link).tensors
    assert {name: (t.shape, t.dtype.name) for name, t in tensors.items()} == {
        "a": ((24, 96), "bfloat16"),
        "b": ((96, 20), "bfloat16"),
    }


def test_the_references_hash_is_that_of_the_exact_product():
    name = (plan := plan_of()).problems[0]
    result = references(plan).results[name]
    tensors = read_tensors(plan.folder.inputs(name)).tensors
    a, b = ((tensors[name].astype(float) * 2**13).astype(np.int64) for name in "ab")
    assert result["sums_sha256"] == hashlib.sha256(((a @ b) / 2**26).tobytes()).hexdigest()
    assert result["exact"] is True


def test_references_are_shared_by_devices_and_survive_an_added_problem():
    first = [{"type": "BBS_TN", "size": [[24, 20, 96]]}]
    references(plan_of(first))
    results = references(plan_of([{"type": "HHS_TN", "size": [[8, 8, 8]]}, *first], hw="sm_90")).results
    assert {name[:3]: result["reused"] for name, result in results.items()} == {"BBS": True, "HHS": False}


@pytest.mark.parametrize("folder", ["references", "inputs"])
def test_a_damaged_cached_file_is_named_and_rebuilt(capsys, folder):
    references(plan := plan_of())
    whole = (path := min(Path("results/_cache", folder).glob("*.safetensors"))).read_bytes()
    flip_a_bit(path)
    do(plan, "reference")
    assert path.read_bytes() == whole
    assert f"{path} is not as it was written, so it will be made again" in capsys.readouterr().err


def test_cached_files_change_only_with_their_versions():
    """If this fails, raise that stage's version, so that users' caches are rebuilt, and note both here."""
    plan = plan_of([{"type": ["BBS_TN", "MX_F8BS_NT"], "size": [24, 20, 96], "beta": 1, "bias": "f32"}])
    stored = [read_tensors(file).tensors for file in references(plan).outputs]
    inputs = [read_tensors(plan.folder.inputs(name)).tensors for name in plan.problems]
    layout = [{name: [str(t.dtype), t.shape] for name, t in tensors.items()} for tensors in stored]
    contents = {
        "inputs": list(map(tensors_digest, inputs)),
        "reference": [layout, *(tensors_digest({"sums": tensors["sums"]}) for tensors in stored)],
    }
    found = {stage: (sources.VERSIONS[stage], digests.digest_of(contents[stage])[:12]) for stage in contents}
    assert found == {"inputs": (1, "88134d750f16"), "reference": (1, "e4ed57fcffd6")}


def test_a_type_that_the_device_lacks_is_skipped():
    plan = plan_of([{"type": ["MX_F4BS_TN", "F8BS_TN"], "size": [[16, 16, 64]]}], hw="gfx942")
    job = plan.job("plan", None)
    assert [name.split("_")[0] for name in job.problems] == ["F8NBS"]
    assert "gfx942 has no e2m1" in job.skipped[0].reason


def test_an_unsupported_entry_is_an_unknown_row_with_its_line():
    Path("bench.log").write_text("# a comment\nhipblaslt-bench -m 8 -n 8 -k 8 --gradient\n")
    job = plan_of(suite="bench.log").job("plan", None)
    (row,) = gathered_rows(job, {"plan": "1", "audit": "2"}, "plan", "audit", read_record)
    assert (row.verdict, row.kinds, row.m) == ("unknown", ["unsupported"], 8)
    assert "bench.log, line 2" in row.causes


def renamed(before, after):
    """The stages whose jobs have new names in the second plan, and so would run."""
    (group,) = before.groups
    jobs = [("validate", None), *((stage, group) for stage in GROUP_STAGES), ("plan", None)]
    return [job[0] for job in jobs if before.record(*job) != after.record(*job)]


def test_a_job_is_renamed_only_by_what_it_depends_on():
    before = plan_of()
    assert renamed(before, plan_of(print_max=0)) == []
    assert renamed(before, plan_of(run_id="other")) == ["plan"]
    shipped = find_device("gfx950").path
    Path("devices").mkdir()
    Path("devices", shipped.name).write_text(shipped.read_text() + "\n")
    assert renamed(before, plan_of(device_lib="devices")) == ["validate", "outputs", "compare", "plan"]


def test_edited_code_redoes_all_but_inputs_and_references(monkeypatch):
    assert (before := plan_of()).records
    copy = shutil.copytree(digests.PACKAGE, "package", ignore=shutil.ignore_patterns("__pycache__"))
    Path(copy, "report/templates/report.css").write_text("edited")
    monkeypatch.setattr(digests, "PACKAGE", Path(copy))
    monkeypatch.setattr(sources, "package_digest", digests.package_digest.__wrapped__)
    assert renamed(before, plan_of()) == ["validate", "outputs", "compare", "plan"]


def test_a_new_version_rebuilds_the_cache(monkeypatch):
    references(plan_of())
    monkeypatch.setitem(sources.VERSIONS, "reference", 1000)
    assert not any(result["reused"] for result in references(plan_of()).results.values())
