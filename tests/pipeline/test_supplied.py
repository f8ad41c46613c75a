"""outputs=DIR."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gemmcheck.formats.tensor_files import read_tensors, write_tensors

KERNEL = Path("out/gfx950/mine")


def supply(run, product=lambda a, b: (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)):
    for path in run.folder.glob("inputs/*.safetensors"):
        write_tensors(KERNEL / path.name, {"d": product(**read_tensors(path).tensors)})
    return next(KERNEL.glob("BBS*"))


def test_correct_outputs_pass_as_supplied_and_nothing_stands_in(pipeline):
    supply(pipeline.run())
    run = pipeline.run(outputs="out")
    assert run.passed
    assert [(row["kernel"], row["origin"]) for row in run.rows] == [("mine", "supplied")] * 2
    assert "no gfx950 output" not in run.said.lower()


def test_pytorchs_products_pass_until_the_last_32_of_k_are_dropped(pipeline):
    pytest.importorskip("torch")
    from gemmcheck.formats.arrays import as_torch

    first = pipeline.run([{"type": ["BBS_TN", "SSS_TN"], "size": [[67, 45, 1031], [16, 16, 65536]]}])
    supply(first, lambda a, b: as_torch(a) @ as_torch(b))
    assert pipeline.run(suite="tiny.yaml", outputs="out").passed
    supply(first, lambda a, b: as_torch(a)[:, :-32] @ as_torch(b)[:-32])
    assert [row["verdict"] for row in pipeline.run(suite="tiny.yaml", outputs="out").rows] == [
        "likely_bug"
    ] * 4


def tensor(**tensors):
    return lambda path: write_tensors(path, tensors)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-7]), "safetensors"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: (path.unlink(), path.mkdir()), "not a regular file"),
        (tensor(d=np.zeros((20, 24), "bfloat16")), "[20, 24]"),
        (tensor(d=np.zeros((24, 20), np.float32)), "float32"),
        (tensor(out=np.zeros((24, 20), "bfloat16")), "no tensor named d"),
    ],
)
def test_a_bad_output_is_one_unknown_row(pipeline, damage, cause):
    file = supply(pipeline.run())
    damage(file)
    run = pipeline.run(outputs="out")
    bad, good = run.rows
    assert (run.passed, bad["verdict"], good["verdict"]) == (False, "unknown", "expected")
    assert str(file) in bad["causes"]
    assert cause in bad["causes"]
    assert not pipeline.run(outputs="out").passed


@pytest.mark.parametrize("folder", [KERNEL, KERNEL.parent, Path("out")])
def test_a_file_that_matches_no_problem_is_an_unknown_row(pipeline, folder):
    stray = shutil.copy(supply(pipeline.run()), folder / "BBS_TN_1x2x3.safetensors")
    run = pipeline.run(outputs="out")
    assert (run.passed, [row["verdict"] for row in run.rows]) == (False, ["expected", "expected", "unknown"])
    assert str(stray) in run.rows[2]["causes"]


def test_an_absent_folder_leaves_every_output_missing(pipeline):
    run = pipeline.run(outputs="nowhere")
    assert (run.passed, {row["cause_kinds"] for row in run.rows}) == (False, {"missing"})


def test_new_content_with_an_older_date_is_judged_again(pipeline):
    file = supply(pipeline.run())
    assert pipeline.run(outputs="out").passed
    write_tensors(file, {"d": -read_tensors(file).tensors["d"]})
    os.utime(file, (0, 0))
    run = pipeline.run(outputs="out")
    assert (run.passed, run.redone) == (False, ["outputs", "compare", "plan"])


def test_a_copied_stand_in_stays_a_stand_in(pipeline):
    shutil.copytree(pipeline.run().folder / "outputs", KERNEL.parent)
    run = pipeline.run(outputs="out")
    assert {row["origin"] for row in run.rows} == {"host"}
    assert "no gfx950 output was checked" in run.said.splitlines()[0].lower()


@pytest.mark.parametrize("print_max", [-1, 0, 4])
def test_a_mismatch_fails_whatever_is_printed(pipeline, print_max):
    supply(pipeline.run(), lambda a, b: np.ones((len(a), b.shape[1]), a.dtype))
    assert not pipeline.run(outputs="out", print_max=print_max).passed
