"""A run tests the kernel as it is now, and a store's history stays as it was."""

import os
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gemmcheck.baselines.store import Store
from gemmcheck.cli.main import app
from gemmcheck.formats.tensor_files import read_tensors, write_tensors
from gemmcheck.pipeline.settings import start_time
from tests.pipeline.planning import do, live, plan_of
from tests.workflow.running import flip_a_bit, run_workflow

PROBLEMS = [{"type": "SSS_TN", "size": [64, 64, 256]}]
KERNEL = "from library import product\ndef gemm(a, b, d): d[...] = product(a, b)"
NOISY = """import numpy
def product(a, b): return a.astype("f8") @ b + {} * numpy.random.default_rng().normal(size=(64, 64))"""


@pytest.fixture(autouse=True)
def _kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("k.py").write_text(KERNEL)
    Path("library.py").write_text("def product(a, b): return a @ b")


def gemmcheck(command):
    done = CliRunner().invoke(app, command.split())
    assert done.exit_code == 0, (done.output, done.exception)


def kinds(run):
    return {row["kernel"]: row["cause_kinds"] for row in run.rows}


def test_outputs_are_reused_only_to_finish_an_unfinished_run():
    def run(*options):
        return run_workflow(PROBLEMS, *options, kernel="k=k.py:gemm+numpy,host")

    stopped = run("--until", "obtain_outputs")
    assert ("obtain_outputs" in stopped.jobs, stopped.rows) == (True, None)
    (stand_in,) = stopped.folder.glob("outputs/host/*")
    written = stand_in.stat().st_ino

    finished = run()
    assert (finished.passed, "obtain_outputs" in finished.jobs) == (True, False)
    assert re.search(r"1 output reused .* at \d{4}-\d\d-\d\d \d\d:\d\d", finished.said)

    Path("library.py").write_text("def product(a, b): return 0 * a @ b")
    broken = run()
    assert (broken.status, [row["verdict"] for row in broken.rows]) == (1, ["likely_bug", "expected"])
    assert not {"generate_inputs", "compute_references"} & broken.jobs
    assert stand_in.stat().st_ino == written

    Path("library.py").write_text("def product(a, b): return a @ b")
    mended = run("results/gfx950/tiny/report.json")
    assert (mended.report["verdict"], "reused" in str(mended.report["notes"])) == ("expected", False)


def test_a_cluster_job_reads_the_snakefile_again_and_finds_its_own_work(monkeypatch):
    """It is started as Snakemake's cluster executors start it, with the main process's environment."""

    def job():
        options = "--mode remote --no-hooks --nolock -c1 -f --allowed-rules obtain_outputs"
        return run_workflow(PROBLEMS, *options.split(), "--target-jobs", target, **config)

    config = {"kernel": "k.py:gemm+numpy", "store": "store"}  # so the default run_id is the time
    monkeypatch.setenv("GEMMCHECK_STARTED", "")  # so that it is restored
    plan = plan_of(PROBLEMS, start_time(is_main=True), **config)
    (group,) = plan.groups
    record = plan.record("outputs", group)
    target = f"obtain_outputs:hw=gfx950,group={group},digest={record.stem.partition('-')[2]}"
    with live(plan):
        do(plan, "inputs")
        (plan.folder.records / "audit.json").touch()
        assert ((done := job()).passed, record.exists()) == (True, True), done.log
        Path("k.py").write_text(f"{KERNEL}\n")
        assert ("not as it was when this job was planned" in job().log, record.exists()) == (True, True)


def test_torch_without_a_gpu_fails():
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this machine has a GPU")
    run = run_workflow(PROBLEMS, kernel="torch")
    assert (run.passed, kinds(run)) == (False, {"torch": "other_device"})


def test_history_is_neither_rewritten_nor_lost_unnoticed():
    def night(run_id, noise):
        Path("library.py").write_text(NOISY.format(noise))
        return run_workflow(PROBLEMS, kernel="k=k.py:gemm+numpy", store="store", run_id=run_id)

    first = night("n1", 4e-7)
    assert (first.passed, "Created a new store, store" in first.said) == (True, True)
    drifted = night("n2", 2.4e-6)
    assert (drifted.passed, kinds(drifted), "Created" in drifted.said) == (False, {"k": "drift"}, False)

    stored = Store("store").history()
    again = night("n1", 2.4e-6)
    assert (again.passed, kinds(again), "1 failure not stored" in again.said) == (False, {"k": "drift"}, True)
    assert Store("store").history() == stored

    gemmcheck("baseline-db accept --store store --run-id n2 --reason WAIVED")
    stored = Store("store").history()
    renewed = night("n2", 2.4e-6)
    assert (renewed.passed, renewed.rows[0]["accepted_reason"]) == (True, "WAIVED")
    assert Store("store").history() == stored
    gemmcheck(f"verify {renewed.folder} --recompute")

    flip_a_bit(path := min(Path("store/comparisons").iterdir()))
    damaged = night("n2", 2.4e-6)
    assert (damaged.status, damaged.report, damaged.jobs) == (1, None, set())
    assert f"{path}: damaged" in damaged.said

    for folder in ("store", "results", ".snakemake"):
        shutil.rmtree(folder)
    lost = night("n3", 2.4e-6)
    assert (lost.status, Path("store").exists()) == (1, False)
    assert "the store store is missing" in lost.said
    assert Path(lost.said.rpartition("delete ")[2]).is_dir()


def test_old_outputs_are_not_tonights():
    def night(run_id):
        return run_workflow(None, suite="s.yaml", outputs="out", store="store", run_id=run_id)

    def capture(*names):
        kernels = (f"--kernel={name}={'host' if 'host' in name else 'k.py:gemm+numpy'}" for name in names)
        gemmcheck(f"capture --hw gfx950 --suite s.yaml --out out {' '.join(kernels)}")

    def write_plain(name):
        (path,) = Path("out/gfx950/kept").glob("*.safetensors")
        write_tensors(Path("out/MI355X", name, path.name), {"d": read_tensors(path).tensors["d"]})

    Path("s.yaml").write_text(f"problems: {PROBLEMS}")
    capture("kept", "redone", "gone", "kept_host", "redone_host")
    write_plain("plain")
    write_plain("rewritten")
    assert night("n1").passed

    capture("redone", "redone_host")
    write_plain("rewritten")
    os.utime(*Path("out/gfx950/kept").glob("*.safetensors"))
    shutil.rmtree("out/gfx950/gone")
    second = night("n2")
    fresh = dict.fromkeys(["redone", "redone_host", "rewritten"])
    assert kinds(second) == fresh | dict.fromkeys(["kept", "kept_host", "plain"], "stale") | {
        "gone": "vanished"
    }
    assert (second.status, second.report["verdict"]) == (1, "unknown")
    gemmcheck(f"verify {second.folder} --recompute")

    gemmcheck("baseline-db retire --store store --kernel gone --reason replaced")
    capture("kept", "kept_host")
    write_plain("plain")
    assert night("n2").passed
    assert Store("store").history(run_id="n2")["verdict"].to_pylist().count("expected") == 6
