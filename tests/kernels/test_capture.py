"""From `gemmcheck capture`, or kernel=, to the workflow's rows."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gemmcheck.bundle import ROOT
from gemmcheck.cli.main import app
from gemmcheck.errors import InputError
from gemmcheck.kernels.spec import parse_kernel
from gemmcheck.pipeline.settings import settings_from
from gemmcheck.runs.record import read_record
from tests.pipeline.conftest import Pipeline

PROBLEMS = [{"type": "SSS_TN", "size": [[24, 20, 64], [8, 8, 32]]}]
HARNESS = [sys.executable, "-S", str(ROOT / "examples/harness.py"), "{problem}", "{report}"]
PLAIN = "def gemm(a, b, d):\n    d[...] = a @ b"
TF32 = """
    import os

    def gemm(a, b, d):
        if len(a) == 8:
            os.abort()
        a, b = ((x.view("u4") & 0xFFFFE000).view("f4") for x in (a, b))
        d[...] = a @ b
"""
RACING = """
    from numpy.lib.stride_tricks import as_strided

    launches = iter(range(8))

    def gemm(a, b, d):
        d[...] = a @ b
        if next(launches) % 4 < 3:
            return
        if len(a) == 8:
            as_strided(d[-1:, -1], (2,), (4,))[1] = 0
        else:
            d[3, 4] += 1
"""


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text(yaml.safe_dump({"problems": PROBLEMS}))
    return Pipeline()


def capture(*words):
    return CliRunner().invoke(app, ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", *words])


def test_a_bare_box_captures_pytorch_for_the_workflow(pipeline):
    pytest.importorskip("torch")
    absent = ("snakemake", "pandas", "pyarrow", "onnxruntime", "jinja2")
    Path("absent").mkdir()
    for name in (*absent, "numba"):  # for the worker
        Path(f"absent/{name}.py").write_text("raise ModuleNotFoundError(__name__)")
    code = f"""if True:
        import os, sys
        sys.modules.update(dict.fromkeys([*{absent}, "torch"]))
        os.environ["PYTHONPATH"] = os.pathsep.join(["absent", *sys.path[1:]])
        from gemmcheck.cli.main import main
        main()"""
    words = ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", "--kernel=torch+cpu", "--repeats=2"]
    said = subprocess.check_output([sys.executable, "-c", code, *words], text=True)
    assert "2 outputs ran on a CPU" in said
    run = pipeline.run(PROBLEMS, outputs="cap")
    assert run.passed
    facts = {
        (r["origin"], r["repeats"], r["bounds_checked"], r["tflops"], r["library"][:5]) for r in run.rows
    }
    assert facts == {("host", 2, True, None, "torch")}


def test_check_judges_all_that_a_capture_holds(pipeline, script):
    assert capture(f"--kernel=k={script(RACING)}:gemm+numpy+tf32", "--repeats=2").exit_code == 0
    (record,) = pipeline.run(PROBLEMS, outputs="cap").folder.glob("records/compare/*")
    kinds, commands = set(), []
    for judged in read_record(record).results:
        _, verb, inputs, d, hw, _ = shlex.split(judged["details"]["command"])  # the file tells of tf32 too
        done = CliRunner().invoke(app, [verb, inputs, d, hw, "--json"])
        result, row = json.loads(done.output), judged["row"]
        assert (done.exit_code, result["verdict"], result["origin"]) == (1, "likely_bug", "host")
        assert "\n".join(cause["sentence"] for cause in result["causes"]) == row["causes"]
        assert result["arithmetic"] == row["unit_model"]
        kinds |= {cause["kind"] for cause in result["causes"]}
        commands.append((inputs, d))
    assert kinds >= {"intermittent", "out_of_bounds"}
    assert "other inputs" in str(CliRunner().invoke(app, ["check", commands[0][0], commands[1][1]]).exception)


@pytest.mark.parametrize(
    ("config", "insists"), [({}, False), ({"store": "store"}, True), ({"suite": "nightly"}, True)]
)
def test_an_unattended_run_needs_its_gpu(config, insists):
    kernel = "torch,k=./run '{problem}',torch+cpu,f.py:f+numpy,host"
    specs = settings_from(
        {"hw": "gfx950", "suite": "quick", "print_max": 4, "run_id": "x", "kernel": kernel} | config
    ).kernel
    assert [spec.name for spec in specs] == ["torch", "k", "torch+cpu", "f.f+numpy", "host"]
    assert ["gpu" in parse_kernel(spec.text).options for spec in specs] == [True, insists] + [False] * 3


def test_a_captured_crash_and_declaration_reach_the_rows(pipeline, script):
    done = capture(f"--kernel=k={script(TF32)}:gemm+numpy+tf32")
    assert (done.exit_code, "Captured 1 of 2" in done.output) == (1, True)
    run = pipeline.run(PROBLEMS, outputs="cap")
    good, crashed = sorted(run.rows, key=lambda row: -row["m"])
    assert (good["verdict"], good["compute"]) == ("expected", "tf32")
    assert (crashed["verdict"], crashed["cause_kinds"], run.passed) == ("unknown", "crashed", False)
    assert "in gemm" in Path(crashed["causes"].split("its log is ")[1]).read_text()
    assert any("--compute=tf32" in path.read_text() for path in run.folder.glob("records/compare/*"))


def test_a_gpus_capture_is_measured_only_for_that_gpu(pipeline, script):
    report = {"architecture": "gfx950", "device_name": "Pretended", "driver": "1.2", "seconds": [1e-15]}
    wrapper = shlex.join(HARNESS[:3]) + f' "$1" "$2" && echo {shlex.quote(json.dumps(report))} > "$2"'
    assert capture(f"--kernel=sh {script(wrapper, 'gpu.sh')} {{problem}} {{report}}").exit_code == 0
    run = pipeline.run(PROBLEMS, outputs="cap")
    row = max(run.rows, key=lambda row: row["m"])
    assert (row["kernel"], row["origin"], row["verdict"], row["driver"]) == (
        "gpu",
        "measured",
        "expected",
        "1.2",
    )
    assert (row["tflops"], row["above_peak"]) == (pytest.approx(2 * 24 * 20 * 64 * 1e3), True)
    check = ["check", str(run.plan.folder.inputs(row["problem"])), f"--d={row['file']}"]
    assert "measured" in CliRunner().invoke(app, [*check, "--hw=gfx950"]).output
    assert "not on gfx942" in str(CliRunner().invoke(app, [*check, "--hw=gfx942"]).exception)
    shutil.move("cap/gfx950", "cap/gfx942")
    rows = pipeline.run(PROBLEMS, outputs="cap", hw="gfx942").rows
    assert {(row["verdict"], row["cause_kinds"], row["tflops"]) for row in rows} == {
        ("unknown", "other_device", None)
    }


def test_the_workflow_reruns_a_changed_kernel(pipeline, script):
    config = {"kernel": f"{script(PLAIN)}:gemm+numpy,host", "repeats": 3}
    run = pipeline.run(PROBLEMS, **config)
    facts = {(row["kernel"], row["repeats"], row["bounds_checked"]) for row in run.rows}
    assert (run.passed, facts) == (True, {("kernel.gemm+numpy", 3, True), ("host", 1, False)})
    assert pipeline.run(PROBLEMS, **config).redone == []
    (group,) = run.plan.groups
    for change in ({"run_id": "again"}, {"repeats": 4}):
        assert pipeline.plan(PROBLEMS, **config | change).record("outputs", group) != run.plan.record(
            "outputs", group
        )
    script(PLAIN.replace("a @ b", "-a@ b"))
    assert pipeline.plan(PROBLEMS, **config).record("outputs", group) != run.plan.record("outputs", group)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kernel": "torch", "repeats": 0}, "from 1 to"),
        ({"kernel": "torch", "timeout": "1h"}, "from 1 to"),
        ({"outputs": "cap", "repeats": 3}, "needs a real kernel"),
        ({"kernel": "absent.py:f"}, "No such file"),
    ],
)
def test_unusable_settings(pipeline, config, message):
    with pytest.raises(InputError, match=message):
        pipeline.plan(PROBLEMS, **config)
