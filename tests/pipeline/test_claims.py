"""One live run to a folder, whatever becomes of the one before."""

import os
import subprocess
import sys
import threading
import time

import pytest

from gemmcheck.errors import InputError
from gemmcheck.pipeline import locks as claims
from gemmcheck.pipeline.upkeep import prepared

JOB = """
from gemmcheck.pipeline.locks import joined
with joined():
    print("working", flush=True)
    input()
"""
RUN = """
import sys
from pathlib import Path
from gemmcheck.pipeline.locks import claimed
with claimed([Path(sys.argv[1])]):
    print("working", flush=True)
    input()
"""


def start(code, *arguments, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, text=True, **pipes)


def live(plan):
    return prepared([plan], plan.settings)


def test_a_live_run_turns_away_another_in_its_folder_but_not_in_others(pipeline):
    plan = pipeline.plan()
    with live(plan):
        with pytest.raises(InputError, match=f"tiny is in use by process {os.getpid()} on "), live(plan):
            pass
        with claims.joined(), live(pipeline.plan(hw="gfx942")):
            assert claims.in_use(plan.folder.path)
    assert not claims.in_use(plan.folder.path)


def test_a_killed_run_leaves_no_lock(pipeline):
    plan = pipeline.plan()
    with start(RUN, plan.folder.path) as run:
        assert run.stdout.readline() == "working\n"
        assert claims.in_use(plan.folder.path)
        run.kill()
    assert not claims.in_use(plan.folder.path)


def test_the_next_run_waits_for_a_job_that_outlived_its_own(pipeline, capsys):
    plan = pipeline.plan()
    with live(plan):
        job = start(JOB)
        assert job.stdout.readline() == "working\n"
    with job:
        assert claims.in_use(plan.folder.path)
        waiting = threading.Thread(target=claims.outlast_orphans, args=[plan.folder.path])
        waiting.start()
        waiting.join(0.2)
        assert waiting.is_alive()
        job.communicate("\n")
        waiting.join()
    assert "waiting for a killed run's jobs in results/gfx950/tiny" in capsys.readouterr().err


def test_a_job_that_starts_after_the_next_run_does_nothing(pipeline):
    plan = pipeline.plan()
    with live(plan):
        inherited = dict(os.environ)
    with live(plan), start(JOB, env=inherited) as job:
        printed, complaint = job.communicate("\n")
    assert (job.returncode, printed) == (1, "")
    assert "this job's run has ended" in complaint


def test_partial_files_go_unless_their_writer_may_be_alive(pipeline, tmp_path):
    def partial(folder, age=0, name=None):
        path = tmp_path / folder / f".{name or f'{age:032x}'}.partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
        return path

    plan = pipeline.plan(kernel="host", store="store")
    with live(pipeline.plan(hw="gfx942")):
        partial("results/gfx950/tiny/outputs/host")
        partial("store/objects", age=2 * 86400)
        cache = partial("results/_cache/references")
        others = {partial("results/gfx942/tiny/records"), partial("store/objects")}
        others.add(partial("store", age=2 * 86400, name="the users own"))
        with live(plan):
            assert set(tmp_path.rglob("*.partial")) == {cache, *others}
    with live(plan):
        assert set(tmp_path.rglob("*.partial")) == others
