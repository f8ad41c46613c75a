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
from gemmcheck.kernels.capturing import capture_suite
from gemmcheck.kernels.running import open_kernel
from gemmcheck.stages.cluster import gpu_request
from tests.stages.conftest import Pipeline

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


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text(yaml.safe_dump({"problems": PROBLEMS}))
    return Pipeline()


def capture(*words):
    return CliRunner().invoke(app, ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", *words])


def test_a_bare_box_captures_pytorch_for_the_workflow(pipeline):
    pytest.importorskip("torch")
    code = """if True:
        import sys
        for name in ("snakemake", "pandas", "pyarrow", "onnxruntime", "jinja2", "torch"):
            sys.modules[name] = None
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


def test_the_worker_imports_nothing_heavy():
    heavy = "{'snakemake', 'pandas', 'pyarrow', 'onnxruntime', 'numba', 'torch'}"
    code = f"import sys, gemmcheck.kernels.worker; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_capture_resumes_and_redoes_what_is_damaged_or_outdated(kit, script, gfx950, tmp_path):
    problems, path = [kit.problem(seed=seed) for seed in range(3)], script(PLAIN)
    with open_kernel(f"{path}:gemm+numpy", gfx950) as kernel:

        def captures(again=False):
            return capture_suite(kernel, problems, gfx950, tmp_path / "cap", again)

        first = next(captures())  # and then it is interrupted
        assert [captured.kept for captured in captures()] == [True, False, False]
        first.path.write_bytes(first.path.read_bytes()[:-4] + b"oops")
        assert [captured.kept for captured in captures()] == [False, True, True]
        assert not any(captured.kept for captured in captures(again=True))
        script(f"{PLAIN} * 2")
        next(captures())
        assert list(first.path.parent.iterdir()) == [first.path]


def test_a_captured_crash_and_declaration_reach_the_rows(pipeline, script):
    done = capture(f"--kernel=k={script(TF32)}:gemm+numpy+tf32")
    assert (done.exit_code, "Captured 1 of 2" in done.output) == (1, True)
    run = pipeline.run(PROBLEMS, outputs="cap")
    good, crashed = sorted(run.rows, key=lambda row: -row["m"])
    assert (good["verdict"], good["compute"]) == ("expected", "tf32")
    assert (crashed["verdict"], crashed["cause_kinds"], run.passed) == ("unknown", "crashed", False)
    assert "in gemm" in Path(crashed["causes"].split("its log is ")[1]).read_text()
    assert any("--compute=tf32" in path.read_text() for path in run.folder.glob("records/compare/*"))


def test_a_kernel_that_cannot_start_stops_the_capture_with_one_line(pipeline, script):
    error = capture(f"--kernel=k={script('import absent')}:gemm+numpy").exception
    assert str(error).endswith("No module named 'absent'; its log is cap/k.log")
    assert "import absent" in Path("cap/k.log").read_text()


def test_a_gpus_capture_is_measured_only_for_that_gpu(pipeline, script):
    report = {"architecture": "gfx950", "device_name": "Pretended", "driver": "1.2", "seconds": [1e-15]}
    wrapper = shlex.join(HARNESS[:3]) + f' "$1" "$2" && echo {shlex.quote(json.dumps(report))} > "$2"'
    assert capture(f"--kernel=sh {script(wrapper, 'gpu.sh')} {{problem}} {{report}}").exit_code == 0
    row = max(pipeline.run(PROBLEMS, outputs="cap").rows, key=lambda row: row["m"])
    assert (row["kernel"], row["origin"], row["verdict"], row["driver"]) == (
        "gpu",
        "measured",
        "expected",
        "1.2",
    )
    assert (row["tflops"], row["above_peak"]) == (pytest.approx(2 * 24 * 20 * 64 * 1e3), True)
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
    assert {row["verdict"] for row in pipeline.run(PROBLEMS, **config).rows if row["kernel"] != "host"} == {
        "likely_bug"
    }


@pytest.mark.parametrize(
    ("kernel", "gpus"), [("host,emulated", None), ("torch+cpu", None), ("host,torch", 1)]
)
def test_a_cluster_is_asked_for_a_gpu_only_if_a_kernel_needs_one(pipeline, kernel, gpus):
    assert gpu_request(pipeline.plan(PROBLEMS, kernel=kernel)).get("gpu") == gpus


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
