"""Whatever befalls a night, the same command finishes it as if nothing had."""

import errno
import itertools
import os
import random
import shutil
import subprocess
import time
from contextlib import contextmanager
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from tests.cluster.nightly import DEVICES, Nightly, finish, wait_for

pytestmark = pytest.mark.cluster
JOB_ENDED = "Finished jobid"


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """`nights(folder, cold)` is ready for night-2, without results/ if cold. It should end in `.tables`."""
    first = Nightly(tmp_path_factory.mktemp("night-1"))
    jobs = {True: first.run("night-1").count(JOB_ENDED)}

    def ready(folder, cold=False):
        ignored = shutil.ignore_patterns("results", ".snakemake") if cold else None
        shutil.copytree(first.folder, folder, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        return Nightly(folder)

    undisturbed = ready(tmp_path_factory.mktemp("night-2"))
    jobs[False] = undisturbed.run("night-2").count(JOB_ENDED)
    ready.tables, ready.jobs = undisturbed.tables(), jobs
    assert len(ready.tables["store"]) == 2 * 2 * 2  # nights, devices and problems
    return ready


def assert_finishes(nightly, tables):
    nightly.run("night-2")
    assert nightly.tables() == tables
    assert not nightly.leftovers()
    for digest in nightly.store.history(["record_sha256"])["record_sha256"].to_pylist():
        assert nightly.store.attachment(digest)


def await_random_moment(process, jobs, chance):
    """Counted in jobs, so that the moments cover the whole run however slow the machine is."""
    wait_for(process, JOB_ENDED, chance.randrange(jobs - 4))
    time.sleep(chance.uniform(0, 0.5))


@pytest.mark.parametrize("seed", range(20))
def test_killed_at_a_random_moment(nights, tmp_path, seed):
    cold = seed % 2 == 0
    nightly = nights(tmp_path, cold)
    with nightly.started("night-2") as process:
        await_random_moment(process, nights.jobs[cold], random.Random(seed))
        os.killpg(process.pid, SIGKILL)
        assert process.wait() == -SIGKILL
    assert_finishes(nightly, nights.tables)


@pytest.mark.parametrize("part", ["objects", "revisions", "comparisons"])
def test_killed_while_writing_to_the_store(nights, tmp_path, part):
    nightly, folder = nights(tmp_path), tmp_path / "store" / part
    before = folder.stat().st_mtime_ns
    with nightly.started("night-2") as process:
        while folder.stat().st_mtime_ns == before and process.poll() is None:
            time.sleep(0.0005)
        os.killpg(process.pid, SIGKILL)
        assert process.wait() == -SIGKILL
    assert_finishes(nightly, nights.tables)


def test_killed_alone_with_its_jobs_left_running(nights, tmp_path):
    nightly = nights(tmp_path)
    with nightly.started("night-2") as process:
        wait_for(process, JOB_ENDED, 3)
        time.sleep(0.5)
        process.kill()
        process.wait()
        assert_finishes(nightly, nights.tables)


def test_a_second_run_in_the_same_folder_is_turned_away(nights, tmp_path):
    nightly = nights(tmp_path)
    with nightly.started("night-2") as process:
        wait_for(process, JOB_ENDED)
        os.killpg(process.pid, SIGSTOP)
        said = nightly.run("night-3", status=1)
        os.killpg(process.pid, SIGCONT)
        finish(process)
    assert f"results/gfx950/nightly is in use by process {process.pid} on " in said
    assert nightly.tables() == nights.tables


def test_one_devices_failure_leaves_the_others_summary(nights, tmp_path):
    nightly, blocked = nights(tmp_path), tmp_path / "results/gfx950/nightly/outputs"
    shutil.rmtree(blocked)
    blocked.touch()
    said = nightly.run("night-2", status=1)
    assert "Not a directory: 'results/gfx950/nightly/outputs" in said
    assert "results/gfx942/nightly/report.html" in said
    assert [path.parts[-3] for path in tmp_path.glob("results/*/*/report.html")] == ["gfx942"]
    blocked.unlink()
    assert_finishes(nightly, nights.tables)


@pytest.mark.parametrize("same_folder", [True, False])
def test_two_runs_write_to_one_store(nights, tmp_path, same_folder):
    """They share a folder and its cache, with a device each; or they do the very same work in two folders."""
    store = nights(tmp_path, cold=True).store.path
    if same_folder:
        runs = [Nightly(tmp_path, devices=[hw]) for hw in DEVICES]
    else:
        runs = [Nightly(tmp_path / name) for name in ("one", "other")]
        for run in runs:
            run.store.path.symlink_to(store)
    with runs[0].started("night-2") as one, runs[1].started("night-2") as other:
        finish(one)
        finish(other)
    assert runs[0].tables() | runs[1].tables() == nights.tables


@contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], capture_output=True)
    if mount.returncode:
        pytest.skip(f"cannot mount a small disk here: {mount.stderr.decode().strip()}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast):
    with ballast.open("ab", buffering=0) as file, pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        file.writelines(itertools.repeat(bytes(4096)))


@pytest.mark.parametrize("seed", range(4))
def test_the_disk_fills_at_a_random_moment(nights, tmp_path, seed):
    cold = seed % 2 == 0
    with small_disk(tmp_path):
        nightly = nights(tmp_path, cold)
        with nightly.started("night-2") as process:
            await_random_moment(process, nights.jobs[cold], random.Random(f"disk {seed}"))
            fill(tmp_path / "ballast")
            said = finish(process, status=1)
        assert "No space left on device" in said or "are free" in said
        (tmp_path / "ballast").unlink()
        assert_finishes(nightly, nights.tables)


def test_only_the_stores_disk_is_full(nights, tmp_path):
    with small_disk(tmp_path / "store") as store:
        nightly = nights(tmp_path)
        fill(store / "ballast")
        assert "cannot write it: No space left on device" in nightly.run("night-2", status=1)
        assert not list(tmp_path.glob("results/*/*/report.html"))
        (store / "ballast").unlink()
        assert_finishes(nightly, nights.tables)
