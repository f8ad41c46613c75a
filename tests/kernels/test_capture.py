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
from tests.pipeline.planning import compare_supplied, do, plan_of
from tests.workflow.running import run_workflow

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

    launches = iter(range(12))

    def gemm(a, b, d):
        d[...] = a @ b
        if next(launches) % 6 < 5:
            return
        if len(a) == 8:
            as_strided(d[-1:, -1], (2,), (4,))[1] = 0
        else:
            d[3, 4] += 1
"""


@pytest.fixture(autouse=True)
def _suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text(yaml.safe_dump({"problems": PROBLEMS}))


def compared(**config):
    do(plan := plan_of(PROBLEMS, outputs="cap", **config), "inputs")
    return compare_supplied(plan)


def rows(**config):
    return sorted((vars(each.row) for each in compared(**config)), key=lambda row: -row["m"])


def capture(*words):
    return CliRunner().invoke(app, ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", *words])


def test_a_bare_box_captures_pytorch_for_the_workflow():
    pytest.importorskip("torch")
    absent = ("snakemake", "pandas", "pyarrow", "onnxruntime", "jinja2")
    Path("absent").mkdir()
    for name in (*absent, "numba"):  # for the worker
        Path(f"absent/{name}.py").write_text("raise ModuleNotFoundError(__name__)")
    code = f"""if True:
        import atexit, os, sys
        sys.modules.update(dict.fromkeys({absent}))
        atexit.register(lambda: print("only the worker imported it:", "torch" not in sys.modules))
        os.environ["PYTHONPATH"] = os.pathsep.join(["absent", *sys.path[1:]])
        from gemmcheck.cli.main import main
        main()"""
    words = ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", "--kernel=torch+cpu", "--repeats=2"]
    said = subprocess.check_output([sys.executable, "-c", code, *words], text=True)
    assert "2 outputs ran on a CPU" in said
    assert "only the worker imported it: True" in said
    assert [row["verdict"] for row in rows()] == ["expected"] * 2
    facts = {(r["origin"], r["repeats"], r["bounds_checked"], r["tflops"], r["library"][:5]) for r in rows()}
    assert facts == {("host", 2, True, None, "torch")}


def test_check_judges_all_that_a_capture_holds(script):
    assert capture(f"--kernel=k={script(RACING)}:gemm+numpy+tf32", "--repeats=2").exit_code == 0
    kinds, commands = set(), []
    for judged in compared():
        _, verb, inputs, d, hw, _ = shlex.split(judged.details["command"])  # the file tells of tf32 too
        done = CliRunner().invoke(app, [verb, inputs, d, hw, "--json"])
        result, row = json.loads(done.output), vars(judged.row)
        assert (done.exit_code, result["verdict"], result["origin"]) == (1, "likely_bug", "host")
        assert "\n".join(cause["sentence"] for cause in result["causes"]) == row["causes"]
        assert result["arithmetic"] == row["unit_model"]
        kinds |= {cause["kind"] for cause in result["causes"]}
        commands.append((inputs, d))
    assert kinds >= {"intermittent", "out_of_bounds"}
    assert "other inputs" in str(CliRunner().invoke(app, ["check", commands[0][0], commands[1][1]]).exception)


def test_a_captured_crash_and_declaration_reach_the_rows(script):
    done = capture(f"--kernel=k={script(TF32)}:gemm+numpy+tf32")
    assert (done.exit_code, "Captured 1 of 2" in done.output) == (1, True)
    good, crashed = rows()
    assert (good["verdict"], good["compute"]) == ("expected", "tf32")
    assert (crashed["verdict"], crashed["cause_kinds"]) == ("unknown", "crashed")
    assert "in gemm" in Path(crashed["causes"].split("its log is ")[1]).read_text()
    assert "--compute=tf32" in compared()[0].details["command"]


def test_a_gpus_capture_is_measured_only_for_that_gpu(script):
    report = {"architecture": "gfx950", "device_name": "Pretended", "driver": "1.2", "seconds": [1e-15]}
    wrapper = shlex.join(HARNESS[:3]) + f' "$1" "$2" && echo {shlex.quote(json.dumps(report))} > "$2"'
    assert capture(f"--kernel=sh {script(wrapper, 'gpu.sh')} {{problem}} {{report}}").exit_code == 0
    row = rows()[0]
    assert (row["kernel"], row["origin"], row["verdict"], row["driver"]) == (
        "gpu",
        "measured",
        "expected",
        "1.2",
    )
    assert (row["tflops"], row["above_peak"]) == (pytest.approx(2 * 24 * 20 * 64 * 1e3), True)
    check = ["check", str(plan_of(PROBLEMS).folder.inputs(row["problem"])), f"--d={row['file']}"]
    assert "measured" in CliRunner().invoke(app, [*check, "--hw=gfx950"]).output
    assert "not on gfx942" in str(CliRunner().invoke(app, [*check, "--hw=gfx942"]).exception)
    shutil.move("cap/gfx950", "cap/gfx942")
    assert {(row["verdict"], row["cause_kinds"], row["tflops"]) for row in rows(hw="gfx942")} == {
        ("unknown", "other_device", None)
    }


def test_the_workflow_repeats_only_real_kernels(script):
    rows = run_workflow(PROBLEMS, kernel=f"{script(PLAIN)}:gemm+numpy,host", repeats=3).rows
    facts = {(row["kernel"], row["verdict"], row["repeats"], row["bounds_checked"]) for row in rows}
    assert facts == {("kernel.gemm+numpy", "expected", 3, True), ("host", "expected", 1, False)}
