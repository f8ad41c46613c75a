"""The workflow through a real SLURM."""

import os
import shlex
import sys
import tempfile
from pathlib import Path
from signal import SIGKILL

import pytest

from gemmcheck.baselines.store import Store
from tests.cluster.nightly import Nightly, finish
from tests.cluster.slurm import one_node_slurm, wait_until

pytestmark = pytest.mark.cluster
PROFILE = ("--workflow-profile", "slurm", "--slurm-init-seconds-before-status-checks", "1")


@pytest.fixture
def slurm():
    """Not under tmp_path, since a socket's path must be short."""
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, one_node_slurm(Path(folder)) as running:
        yield running


@pytest.fixture(scope="module")
def local_tables(tmp_path_factory):
    local = Nightly(tmp_path_factory.mktemp("local"))
    local.run("night-1")
    assert len(local.tables()["store"]) == 4
    return local.tables()


def test_slurm_gives_the_same_tables_as_a_local_run(slurm, local_tables, tmp_path):
    nightly = Nightly(tmp_path, *PROFILE, env=slurm.env)
    nightly.run("night-1")
    assert nightly.tables() == local_tables
    assert [job["JobState"] for job in slurm.jobs()] == ["COMPLETED"] * 8
    assert not any("gpu" in job.get("TresPerJob", "") for job in slurm.jobs())


def test_a_killed_runs_queued_jobs_do_nothing_and_a_lost_job_is_retried(slurm, local_tables, tmp_path):
    nightly = Nightly(tmp_path, *PROFILE, env=slurm.env)
    slurm.command("scontrol", "update", "PartitionName=main", "State=DOWN")
    with nightly.started("night-1") as killed:
        wait_until(lambda: len(slurm.jobs()) == 2, "the first run's jobs")
        os.killpg(killed.pid, SIGKILL)
    with nightly.started("night-1") as process:
        wait_until(lambda: len(slurm.jobs()) == 4, "the second run's jobs")
        lost = slurm.jobs()[-1]
        slurm.command("scancel", lost["JobId"])
        slurm.command("scontrol", "update", "PartitionName=main", "State=UP")
        finish(process)
    assert nightly.tables() == local_tables
    jobs = slurm.jobs()
    for orphan in jobs[:2]:
        assert "this job's run has ended" in Path(orphan["StdOut"]).read_text()
    (retry,) = (job for job in jobs[4:] if job["Comment"] == lost["Comment"])
    assert int(retry["MinMemoryNode"][:-1]) == 2 * int(lost["MinMemoryNode"][:-1])


def test_only_the_outputs_jobs_get_a_gpu_and_each_its_own_devices(slurm, tmp_path):
    """The kernel notes where it ran, in words that must pass through two shells, and writes no output."""
    places = {"gpu_partition": "gfx950:new,gfx942:old", "gpu_type": "gfx950:mi355x,gfx942:mi300x"}
    kernel = """spy=sh -c 'echo "$SLURM_JOB_PARTITION" >> given' {problem}"""
    Nightly(tmp_path, *PROFILE, env=slurm.env, kernel=kernel, **places).run("night-1", status=1)
    jobs = slurm.jobs()
    assert [job["JobState"] for job in jobs] == ["COMPLETED"] * 8
    elsewhere = {
        job["Comment"].rsplit("_", 2)[0]: (job["Partition"], job.get("TresPerJob"))
        for job in jobs
        if job["Partition"] != "main" or "TresPerJob" in job
    }
    assert elsewhere == {
        "rule_obtain_outputs_wildcards_gfx950": ("new", "gres:gpu:mi355x:1"),
        "rule_obtain_outputs_wildcards_gfx942": ("old", "gres:gpu:mi300x:1"),
    }
    assert set((tmp_path / "given").read_text().split()) == {"new", "old"}


def test_the_main_process_may_be_a_batch_job_as_under_scrontab(slurm, tmp_path):
    """Bare snakemake in a new folder, with a config file and no run_id.

    The id is then the time, so jobs that worked out their own would disagree.
    """
    (tmp_path / "tiny.yaml").write_text("problems: [{type: BBS_TN, size: [8, 8, 524288]}]")
    (tmp_path / "config.yaml").write_text(
        "{hw: [gfx950], suite: tiny.yaml, kernel: host, store: store, gpu_partition: {gfx950: new}}"
    )
    slurm.command(sys.executable, "-m", "gemmcheck", "init", str(tmp_path))
    command = shlex.join([sys.executable, "-m", "snakemake", *PROFILE, "--configfile", "config.yaml"])
    slurm.command("sbatch", f"--chdir={tmp_path}", "--output=log", "--mem=8G", f"--wrap={command}")
    slurm.wait_until_idle()
    assert [job["JobState"] for job in slurm.jobs()] == ["COMPLETED"] * 5, (tmp_path / "log").read_text()
    assert Store(tmp_path / "store").history(["verdict"])["verdict"].to_pylist() == ["expected"]
    assert [job["NumCPUs"] for job in slurm.jobs()] == ["1", "1", "3", "3", "3"]
