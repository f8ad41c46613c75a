"""Whole sweeps: of a function in the workflow, of a command in a capture, and of the Triton example."""

import json
import shlex
import sys
from contextlib import chdir
from dataclasses import replace
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from gemmcheck.bundle import ROOT
from gemmcheck.cli.main import app
from gemmcheck.pipeline.cluster import resources_of
from gemmcheck.report.ranking import ranking_of
from gemmcheck.runs.jobs import OutputEntry
from gemmcheck.stages.compare import comparisons
from tests.pipeline.planning import compare_supplied, do, plan_of
from tests.workflow.running import run_workflow

PROBLEMS = [{"type": "SSS_NN", "size": [[8, 6, 32], [8, 6, 40]]}]
# The kernel keeps the clock, so that its times are known.
KERNEL = """
import os, time
now = 0.0
time.perf_counter = lambda: now
with open("starts", "a") as file:
    file.write("+")

def gemm(a, b, d, how):
    global now
    now += {"tail": 1, "picky": 2, "crash": 3, "fine": 4}[how]
    k = a.shape[1]
    if k == 40 and how == "crash":
        os._exit(3)
    if k == 32 and how == "picky":
        raise NotImplementedError("k is too short")
    end = 32 if how == "tail" else k
    d[...] = a[:, :end].astype("f8") @ b[:, :end].T
"""
COMMAND = """
import json, runpy, sys
problem = json.load(open(sys.argv[1]))
assert problem["config"] == {"ms": int(sys.argv[3])}
if problem["config"]["ms"] == 1 and problem["k"] == 40:
    sys.exit(77)
runpy.run_path(sys.argv[4])
json.dump({"architecture": "gfx950", "seconds": [problem["config"]["ms"] / 1000]}, open(sys.argv[2], "w"))
"""


def gemmcheck(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("sweep")):
        Path("k.py").write_text(KERNEL)
        Path("sweep.yaml").write_text("how: [tail, crash, picky, fine]")
        yield run_workflow(PROBLEMS, kernel="k.py:gemm+numpy+rowmajor", sweep="sweep.yaml", store="store")


def how(name):
    return name and name.removeprefix("k.gemm+numpy+rowmajor+how=")


def test_each_problem_gets_its_fastest_correct_configuration(swept):
    short, long = best = pq.read_table(swept.folder / "best.parquet").to_pylist()
    assert [(json.loads(x["config"]), x["median_seconds"], x["margin"], x["origin"]) for x in best] == [
        ({"how": "tail"}, 1, 2, "host"),
        ({"how": "picky"}, 2, 1, "host"),
    ]
    assert (short["wrong_on"], how(short["alternative"]), long["wrong_on"]) == ([long["problem"]], "fine", [])
    assert [(how(x["kernel"]), x["cause_kinds"]) for x in long["rejected"]] == [("tail", "k_range")]
    assert swept.report["ranking"]["best"] == best
    jsonschema.validate(
        swept.report, json.loads((files("gemmcheck.report") / "report.schema.json").read_text())
    )
    assert "8x6x32: how=tail, 1000 ms, next +200.0%; WRONG on 1 more" in swept.said
    assert "timed on the host CPU" in swept.said
    assert not swept.passed


def test_a_crash_costs_one_row_and_is_confirmed_and_a_decline_is_skipped(swept):
    failed = {(json.loads(x["config"])["how"], x["k"], x["cause_kinds"]) for x in swept.rows if x["causes"]}
    assert (failed, len(swept.rows)) == ({("tail", 40, "k_range"), ("crash", 40, "crashed")}, 7)
    assert Path("starts").read_text() == "+++"
    assert not any(row["tflops"] for row in swept.rows)
    (case,) = ElementTree.parse(swept.folder / "junit.xml").findall(".//testcase[skipped]")
    assert case.get("classname").endswith("how=picky")
    assert case[0].get("message").endswith("k is too short")


def test_a_configuration_has_baselines_a_trace_and_a_verification(swept):
    baselines = pq.read_table(swept.folder / "baselines.parquet")["kernel"].to_pylist()
    assert sorted(map(how, baselines)) == ["crash", "fine", "fine", "picky", "tail"]
    best = swept.report["ranking"]["best"][0]
    chosen = f"--problem={best['problem']}", f"--kernel={best['kernel']}"
    assert (
        "k.py:gemm+numpy+rowmajor+how=tail"
        in gemmcheck("trace", swept.folder, *chosen, "--column=config").output
    )
    assert (verified := gemmcheck("verify", swept.folder, "--recompute")).exit_code == 0, verified.output
    pq.write_table(pq.read_table(swept.folder / "best.parquet").slice(1), swept.folder / "best.parquet")
    assert "best.parquet" in gemmcheck("verify", swept.folder).output


def test_a_captured_sweep_of_a_command_is_ranked_where_it_is_judged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("go.py").write_text(COMMAND)
    Path("sweep.yaml").write_text("ms: [2, 1]")
    Path("tiny.yaml").write_text(json.dumps({"problems": PROBLEMS}))
    words = [
        sys.executable,
        "-S",
        "go.py",
        "{problem}",
        "{report}",
        "{ms}",
        str(ROOT / "examples/harness.py"),
    ]
    where = "--hw=gfx950", "--suite=tiny.yaml", "--out=out"
    captured = gemmcheck("capture", *where, "--sweep=sweep.yaml", f"--kernel=go={shlex.join(words)}")
    assert (captured.exit_code, "Captured 3 of 3" in captured.output) == (0, True), captured.output
    plan = plan_of(PROBLEMS, outputs="out")
    rows = [judged.row for judged in compare_supplied(plan)]
    assert [row.verdict for row in rows] == ["expected"] * 3
    best = ranking_of(plan.problems, rows, []).best
    assert [(x.config, x.median_seconds) for x in best] == [('{"ms": 1}', 0.001), ('{"ms": 2}', 0.002)]


def swept_here(problems=PROBLEMS, **config):
    plan = plan_of(problems, **config)
    do(plan, "inputs")
    entries = [OutputEntry(**entry) for entry in do(plan, "outputs").results]
    return plan, [judged.row for judged in comparisons(plan.job("compare", *plan.groups), entries)[0]]


def test_what_every_configuration_declines_or_one_gets_in_the_wrong_shape_is_unknown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "def f(a, b, x):\n if len(b) == 40: raise NotImplementedError\n return (a @ b)[x:]"
    Path("k.py").write_text(source)
    Path("sweep.yaml").write_text("x: [0, 1]")
    _, rows = swept_here(kernel="k.py:f+numpy", sweep="sweep.yaml")
    assert [row.cause_kinds for row in rows] == [None, "unsupported", "unsupported", "unsupported"]
    wins = replace(rows[0], kernel=rows[1].kernel, problem="another")
    assert ranking_of(["another"], [*rows, wins], []).best[0].wrong_on == [rows[1].problem]


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_the_triton_example_fails_exactly_where_a_bug_is_planted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel = f"{ROOT}/examples/triton_matmul.py:gemm+rowmajor+cpu"
    problems = [{"type": "HHS_TN", "size": [40, 24, 72]}]
    plan, rows = swept_here(problems, kernel=kernel, sweep=ROOT / "examples/triton_sweep.yaml")
    causes = {None: None, "k_tail": "k_range", "m_tail": "unwritten"}
    assert [row.cause_kinds for row in rows] == [causes[json.loads(row.config)["bug"]] for row in rows]
    (best,) = ranking_of(plan.problems, rows, []).best
    assert len(rows) == 24
    assert best.median_seconds == min(row.median_seconds for row in rows if '"bug": null' in row.config)


@pytest.mark.usefixtures("torch_is_found")
def test_a_large_sweep_is_shared_among_jobs_of_a_few_hours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").touch()
    Path("sweep.yaml").write_text(f"x: {[*range(200)]}")
    problems = [{"type": "SSS_NN", "size": [[m, 8, 8] for m in range(1, 51)]}]
    alone, swept = (plan_of(problems, kernel="k.py:f", **more) for more in ({}, {"sweep": "sweep.yaml"}))
    assert len(alone.groups) == 1 < len(swept.groups)
    assert alone.problems == swept.problems
    assert all(60 < resources_of(swept, "outputs", name, 1)["runtime"] <= 4 * 60 for name in swept.groups)
