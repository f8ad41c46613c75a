"""The workflow through a real SLURM."""

import os
import shlex
import sys
import tempfile
from pathlib import Path
from signal import SIGKILL

import pytest

from tests.cluster.nightly import PATIENCE, Nightly, finish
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
    """The kernel notes which GPU it was given, and writes no output."""
    places = {"gpu_partition": "gfx950:new,gfx942:old", "gpu_type": "gfx950:mi355x,gfx942:mi300x"}
    kernel = """spy=sh -c 'echo "$CUDA_VISIBLE_DEVICES" >> given' {problem}"""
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
    assert set((tmp_path / "given").read_text().split()) == {"0", "1"}


def test_scrontab_runs_bare_snakemake_in_a_new_folder_under_the_default_run_id(slurm, tmp_path):
    """With a store, the default id is the time, so jobs that worked out their own would disagree."""
    nightly = Nightly(tmp_path)
    (tmp_path / "nightly.yaml").rename(tmp_path / "tiny.yaml")
    slurm.command(sys.executable, "-m", "gemmcheck", "init", str(tmp_path))
    settings = [f"{name}={slurm.env.get(name, '')}" for name in ("PATH", "PYTHONPATH")]
    config = ["hw=gfx950", "suite=tiny.yaml", "kernel=host", "store=store"]
    command = shlex.join(["env", *settings, sys.executable, "-m", "snakemake", *PROFILE, "--config", *config])
    (tmp_path / "table").write_text(
        f"#SCRON --chdir={tmp_path} --output=nightly.log --open-mode=append --time=30 --mem=4G\n"
        f"* * * * * [ -e status ] || {{ {command}; echo $? > status; }}\n"
    )
    slurm.command("scrontab", str(tmp_path / "table"))
    try:
        wait_until((tmp_path / "status").exists, "scrontab's job", PATIENCE)
    finally:
        slurm.command("scrontab", "-r")
    assert (tmp_path / "status").read_text() == "0\n", (tmp_path / "nightly.log").read_text()
    assert nightly.store.history(["verdict"])["verdict"].to_pylist() == ["expected"] * 2
