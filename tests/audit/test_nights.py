"""Two nights of a real kernel. The second drifts, and is accepted."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from gemmcheck.baselines.decisions import accept
from gemmcheck.files.digests import file_digest
from tests.workflow.running import run_workflow

KERNEL = """\
import numpy as np
def gemm(a, b, d):
    d[...] = a.astype("f8") @ b + {} * np.random.default_rng(0).normal(size=d.shape)
"""
REASON = "1.1 no longer splits k"
DRIFT = "mean_abs_diff has drifted"
RUN = Path("results/gfx950/tiny")


def night(name, noise, *ks):
    Path("mine.py").write_text(KERNEL.format(noise))
    problems = [{"type": "SSS_NN", "size": [24, 24, k]} for k in ks]
    return run_workflow(problems, kernel="host,mine=mine.py:gemm+numpy", store="store", run_id=name)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("nights")):
        first, drifted = night("first", 1e-7, 200, 256), night("second", 8e-7, 256)
        assert (first.passed, drifted.passed) == (True, False), drifted.said
        accept(Path("store"), "second", REASON)
        return folder, first, night("second", 8e-7, 256)


@pytest.fixture(autouse=True)
def in_a_copy(nights, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(nights[0], tmp_path / "work", symlinks=True))


def test_the_summary_and_the_reports_show_the_accepted_drift_and_its_reason(nights):
    accepted = nights[2]
    assert accepted.passed, accepted.said
    note = f"The drift of 1 output: {REASON}"
    assert f"accepted   {note}" in accepted.said
    assert note in (RUN / "report.html").read_text()
    assert {"topic": "accepted", "text": note} in accepted.report["notes"]
    (row,) = (row for row in accepted.report["rows"] if row["accepted_reason"])
    assert DRIFT in row["causes"]


@pytest.mark.parametrize("run", [[RUN], ["--store", "store", "--run-id", "second"]])
def test_the_verdicts_trace_shows_them_too(gemmcheck, run):
    traced = json.loads(gemmcheck("trace", *run, "--kernel", "mine", "--json").out)
    assert traced["value"] == "expected"
    assert DRIFT in traced["note"]
    assert REASON in traced["note"]
    (bound,) = (operand for operand in traced["operands"] if operand["name"] == "mean_abs_diff_bound")
    assert "first" in str(bound)
    assert "These operands give" not in bound["note"]


def test_a_run_with_an_accepted_drift_recomputes(gemmcheck):
    said = gemmcheck("verify", RUN, "--recompute")
    assert said.status == 0, said.out


def test_the_summary_shows_what_the_stages_noted(nights):
    assert re.search(r"^  store +.*store", nights[1].said, re.M)
    assert not re.search(r"^  store ", nights[2].said, re.M)


def test_an_output_is_traced_to_its_kernels_file(gemmcheck):
    ran = file_digest(Path("mine.py"))
    assert f"made of: mine.py {ran}" in gemmcheck("trace", RUN, "--kernel", "mine").out
    assert "made of" not in gemmcheck("trace", RUN, "--kernel", "host").out
    Path("mine.py").write_text("")
    said = gemmcheck("verify", RUN)
    assert said.status == 0
    assert re.match(r"note +kernel's file \S+mine.py: is not what ran", said.out)


def test_a_baseline_of_a_problem_that_this_run_lacks_is_traced(gemmcheck):
    said = gemmcheck("trace", RUN, "--problem", "x200", "--kernel", "host", "--column", "k")
    assert said.out.startswith("k = 200 = last")
