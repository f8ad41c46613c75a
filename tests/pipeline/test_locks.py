"""One live run to a folder, whatever becomes of the one before."""

import os
import subprocess
import sys
import threading
import time

import pytest

from gemmcheck.errors import InputError
from gemmcheck.pipeline import locks
from gemmcheck.pipeline.upkeep import starting
from tests.pipeline.planning import live, plan_of

JOB = """
from gemmcheck.pipeline.locks import joined
with joined():
    print("working", flush=True)
    input()
"""
RUN = """
import sys
from pathlib import Path
from gemmcheck.pipeline.locks import owning
with owning([Path(sys.argv[1])]):
    print("working", flush=True)
    input()
"""


def start(code, *arguments, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, text=True, **pipes)


def come_and_go(plan):
    with live(plan):
        pass


def test_a_live_run_turns_away_another_in_its_folder_but_not_in_others():
    plan = plan_of()
    with live(plan):
        with pytest.raises(InputError, match=f"tiny is in use by process {os.getpid()} on "), live(plan):
            pass
        with locks.joined(), live(plan_of(hw="gfx942")):
            assert locks.in_use(plan.folder.path)
    assert not locks.in_use(plan.folder.path)


def test_a_start_that_is_turned_away_leaves_the_live_runs_report():
    with live(plan := plan_of()):
        (report := plan.folder.path / "junit.xml").touch()
        with pytest.raises(SystemExit), starting({"hw": "gfx950", "suite": "tiny.yaml"}, True), live(plan):
            pass
        assert report.exists()


def test_a_killed_run_leaves_no_lock():
    plan = plan_of()
    with start(RUN, plan.folder.path) as run:
        assert run.stdout.readline() == "working\n"
        assert locks.in_use(plan.folder.path)
        run.kill()
    assert not locks.in_use(plan.folder.path)


def test_the_next_run_waits_for_a_job_that_outlived_its_own(capsys):
    plan = plan_of()
    with live(plan):
        job = start(JOB)
        assert job.stdout.readline() == "working\n"
    with job:
        assert locks.in_use(plan.folder.path)
        waiting = threading.Thread(target=come_and_go, args=[plan])
        waiting.start()
        waiting.join(0.2)
        assert waiting.is_alive()
        job.communicate("\n")
        waiting.join()
    assert "waiting for a killed run's jobs in results/gfx950/tiny" in capsys.readouterr().err


def test_a_job_that_starts_after_the_next_run_does_nothing():
    plan = plan_of()
    with live(plan):
        inherited = dict(os.environ)
    with live(plan), start(JOB, env=inherited) as job:
        printed, complaint = job.communicate("\n")
    assert (job.returncode, printed) == (1, "")
    assert "this job's run has ended" in complaint


def test_partial_files_go_unless_their_writer_may_be_alive(tmp_path):
    def partial(folder, age=0, name=None):
        path = tmp_path / folder / f".{name or f'{age:032x}'}.partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
        return path

    plan = plan_of(kernel="host", store="store")
    with live(plan_of(hw="gfx942")):
        partial("results/gfx950/tiny/outputs/host")
        partial("store/objects", age=2 * 86400)
        cache = partial("results/_cache/references")
        others = {partial("results/gfx942/tiny/records"), partial("store/objects")}
        others.add(partial("store", age=2 * 86400, name="the users own"))
        with live(plan):
            assert set(tmp_path.rglob("*.partial")) == {cache, *others}
    with live(plan):
        assert set(tmp_path.rglob("*.partial")) == others
