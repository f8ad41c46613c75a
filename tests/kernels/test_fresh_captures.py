"""A capture holds the kernel as it is now, or nothing."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from gemmcheck.cli.main import app
from gemmcheck.errors import InputError
from gemmcheck.formats.tensor_files import read_tensors, write_tensors
from gemmcheck.importers.suites import load_suite
from gemmcheck.kernels.capturing import capture_suite
from gemmcheck.kernels.spec import parse_kernels
from gemmcheck.outputs.failure import KernelError, read_failure
from gemmcheck.outputs.output import capture_evidence, read_output
from gemmcheck.problems.identity import problem_id

GOOD = "--kernel=k=kernel.py:gemm+numpy"


@pytest.fixture(autouse=True)
def box(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text("problems: [{type: SSS_TN, size: [[24, 20, 64], [8, 8, 32]]}]")
    Path("library.py").write_text("FACTOR = 1")
    Path("kernel.py").write_text("import library\ndef gemm(a, b, d):\n    d[...] = a @ b * library.FACTOR")


def capture(*words):
    return CliRunner().invoke(app, ["capture", "--hw=gfx950", "--suite=suite.yaml", "--out=cap", *words])


def outputs(folder="cap/gfx950/k"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.safetensors")}


def interrupted(device, *kernels, after=1):
    running = capture_suite(
        parse_kernels(kernels), load_suite("suite.yaml").problems, device, Path("cap"), 1, 60
    )
    saved = [next(running) for _ in range(after)]
    running.close()
    return saved


def test_each_capture_runs_the_kernel_as_it_is_now(gfx950):
    first = interrupted(gfx950, "k=kernel.py:gemm+numpy", after=2)[-1]  # with nothing left to do
    Path("library.py").write_text("FACTOR = 2")
    assert "kept" not in capture(GOOD).output
    assert np.array_equal(read_tensors(first.path).tensors["d"], 2 * first.outcome.d)
    assert capture_evidence(first.path).made_at > first.outcome.evidence.made_at
    assert not outputs("cap/.earlier/gfx950/k")


def test_a_failed_problem_does_not_keep_a_capture_unfinished():
    Path("kernel.py").write_text("def gemm(a, b, d):\n    d[...] = a @ b + 0 / (len(a) - 8)")
    assert capture(GOOD).exit_code == 1
    before = outputs()
    assert (capture(GOOD).exit_code, len(before), outputs() == before) == (1, 1, False)


def test_an_interrupted_capture_is_finished_and_says_so(gfx950):
    (first,) = interrupted(gfx950, "k=kernel.py:gemm+numpy")
    made_at = first.outcome.evidence.made_at
    assert (
        f"1 outputs were kept from the unfinished capture, made since {made_at[:19]}" in capture(GOOD).output
    )
    assert (capture_evidence(first.path).made_at, len(outputs())) == (made_at, 2)


@pytest.mark.parametrize("change", ["--again", "--repeats=2", "--kernel=host", "edit", "damage"])
def test_only_the_same_capture_is_finished(gfx950, change):
    (first,) = interrupted(gfx950, "k=kernel.py:gemm+numpy")
    if change in ("edit", "damage"):
        path = Path("kernel.py") if change == "edit" else first.path
        path.write_bytes(path.read_bytes() + b" ")
    done = capture(GOOD, *([change] if change.startswith("-") else []))
    assert (done.exit_code, "kept" in done.output) == (0, False)


@pytest.mark.parametrize(("hours", "factor"), [(11, 1), (13, 2)])
def test_last_nights_interrupted_capture_is_not_finished_tonight(gfx950, hours, factor):
    (first,) = interrupted(gfx950, "k=kernel.py:gemm+numpy")
    then = time.time() - hours * 3600
    for path in first.path.parent.iterdir():
        os.utime(path, (then, then))
    Path("library.py").write_text("FACTOR = 2")
    assert capture(GOOD).exit_code == 0
    assert np.array_equal(read_tensors(first.path).tensors["d"], factor * first.outcome.d)


def test_an_interruption_leaves_nothing_earlier_of_any_kernel(gfx950):
    capture("--kernel=host", GOOD)
    before = outputs()
    interrupted(gfx950, "host", "k=kernel.py:gemm+numpy")
    assert (outputs(), outputs("cap/.earlier/gfx950/k")) == ({}, before)


@pytest.mark.parametrize(
    ("words", "others_stay"),
    [
        (["--kernel=k=kernle.py:gemm+numpy"], True),
        (["--kernel=k=kernel.py:gem+numpy"], True),
        ([GOOD, "--suite=absent.yaml"], True),
        ([GOOD, "--hw=gfx95o"], True),
        (["--kernel=kernle.py:gemm+numpy"], False),
        (["--kernel=tourch"], False),
    ],
)
def test_a_failed_capture_sets_earlier_outputs_aside(words, others_stay):
    capture(GOOD, "--kernel=host")
    before, mine = outputs(), Path("cap/gfx950/k/mine.safetensors")
    write_tensors(mine, {"d": np.ones(1)})
    assert isinstance(capture(*words).exception, InputError)
    assert (list(outputs()), outputs("cap/.earlier/gfx950/k")) == ([mine.name], before)
    assert bool(outputs("cap/gfx950/host")) == others_stay


def test_a_kernel_that_cannot_start_leaves_logs_and_stops_no_other():
    Path("broken.py").write_text("import triton_that_is_absent")
    done = capture("--kernel=b=broken.py:gemm+numpy", GOOD)
    logs = sorted(Path("cap/gfx950/b").glob("*.log"))
    assert "triton_that_is_absent'; its log is cap/gfx950/b/" in str(done.exception)
    assert ([read_failure(log).kind for log in logs], len(outputs())) == (["crashed"] * 2, 2)


def test_a_users_own_file_is_never_replaced():
    path = Path(f"cap/gfx950/k/{problem_id(load_suite('suite.yaml').problems[0])}.safetensors")
    write_tensors(path, {"d": np.ones(1)})
    before = outputs()
    assert ("is not a capture" in str(capture(GOOD).exception), outputs()) == (True, before)


def test_a_copy_is_not_another_kernels_output_but_a_renamed_folder_is():
    capture(GOOD)
    problem = load_suite("suite.yaml").problems[0]
    copy = shutil.copytree("cap/gfx950/k", Path("cap/gfx950/other")) / f"{problem_id(problem)}.safetensors"
    with pytest.raises(KernelError, match="copy of the output of kernel k"):
        read_output(copy, problem, None)
    shutil.rmtree("cap/gfx950/k")
    assert read_output(copy, problem, None).evidence.kernel == "k"


def test_a_stand_ins_files_never_vary():
    capture("--kernel=k=host")
    before = outputs()
    assert ("(kept)" in capture("--kernel=k=host").output, outputs()) == (True, before)
    assert ("(kept)" in capture("--kernel=k=host", "--again").output, outputs()) == (False, before)
