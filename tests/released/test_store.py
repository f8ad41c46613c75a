"""A store that release 0.1.0 wrote: five nights, of which the third and fifth drifted, and one acceptance."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gemmcheck import BaselineDB
from gemmcheck.baselines.store import Store
from gemmcheck.files.digests import file_digest
from tests.released.conftest import REASON

NIGHTS = [f"night-{number}" for number in range(1, 6)]


def history():
    """The f32 problem's rows, by night."""
    return {row["run_id"]: row for row in Store("store").history().to_pylist() if row["type"] == "SSS"}


def test_every_stored_cell_is_read_as_it_was_written():
    def key(row):
        return row["run_id"], row["problem"]

    written = sorted(pq.read_table("store/comparisons").to_pylist(), key=key)
    read = sorted(Store("store").history().to_pylist(), key=key)
    assert len(written) == 10
    assert all(old.items() <= new.items() for old, new in zip(written, read, strict=True))
    assert [history()[night]["verdict"] for night in NIGHTS] == [*["expected"] * 4, "suspicious"]
    assert history()["night-3"]["accepted_reason"] == REASON


def test_its_baselines_are_those_that_the_release_derived():
    for baseline in pq.read_table("results/gfx942/nights/baselines.parquet").to_pylist():
        name = "/".join(baseline[column] for column in ("hw", "problem", "kernel", "origin"))
        profile = BaselineDB("store").get_profile(name)
        for column in ("runs", "accepted_reason", "mean_abs_diff_level", "rms_error_over_limit_level"):
            assert profile.metadata[column] == baseline[column]
        assert profile.metadata["runs"] == (NIGHTS[2:4] if baseline["type"] == "SSS" else NIGHTS)


def test_the_users_profile_is_kept():
    assert BaselineDB("store").get_profile("lab-bf16").get_range("max_abs_diff").expected_max == 0.004


@pytest.mark.parametrize("night", NIGHTS)
def test_each_nights_verdict_and_limit_are_traced(gemmcheck, night):
    def traced(column):
        words = ["--store", "store", "--run-id", night, "--problem", "SSS", "--column", column, "--json"]
        return json.loads(gemmcheck("trace", *words).out)

    row = history()[night]
    assert traced("verdict")["value"] == row["verdict"]
    assert row["output_sha256"] in str(traced("verdict"))
    assert "kernels.py:noisy+numpy" in str(traced("verdict"))
    assert traced("excess")["value"] / traced("limit")["value"] == pytest.approx(row["error_over_limit"])


def test_the_accepted_drift_and_its_reason_are_traced(gemmcheck):
    def traced(*run):
        return gemmcheck("trace", *run, "--problem", "SSS").out

    accepted = traced("--store", "store", "--run-id", "night-3")
    assert "mean_abs_diff has drifted" in accepted
    assert f"accepted: {REASON}" in accepted
    assert f"accepted: {REASON}" in traced("crates/night-3")
    assert f"restarts at its accepted drift: {REASON}" in traced("--store", "store", "--run-id", "night-4")


def test_a_further_night_is_held_against_the_accepted_baseline_and_rewrites_nothing(gemmcheck, monkeypatch):
    before = {path: file_digest(path) for path in Path("store").rglob("*") if path.is_file()}
    monkeypatch.setenv("NOISE", "2.4e-6")
    config = "hw=gfx942 device_lib=lib suite=nights.yaml kernel=kernels.py:noisy+numpy store=store run_id=new"
    command = [sys.executable, "-m", "gemmcheck", "run", "--config", *config.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "suspicious, drift" in done.stdout, done.stderr
    new, last = history()["new"], history()["night-5"]
    for column in ("verdict", "last_good_run", "inputs_sha256", "reference_sha256", "problem"):
        assert new[column] == last[column]
    assert new["mean_abs_diff_bound"] == pytest.approx(last["mean_abs_diff_bound"])
    assert before == {path: file_digest(path) for path in before}
    assert gemmcheck("verify", "results/gfx942/nights", "--recompute").status == 0


def test_its_last_drift_can_be_accepted(gemmcheck):
    said = gemmcheck("baseline-db", "accept", "--store", "store", "--run-id", "night-5", "--reason", "tiles")
    assert said.status == 0
    assert (history()["night-5"]["verdict"], history()["night-5"]["accepted_reason"]) == ("expected", "tiles")
