"""The rules, under Snakemake itself."""

import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from gemmcheck.formats.tensor_files import read_tensors, write_tensors

SUITE = "problems: [{type: [BBS_TN, F8F8S_NN], size: [[24, 20, 96]]}]"


def python(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True)
    done.jobs = sorted(re.findall(r"Finished jobid: \d+ \(Rule: (\w+)\)", done.stderr))
    return done


def test_a_users_day_in_a_new_folder(tmp_path):
    def snakemake(*config):
        return python(tmp_path, "snakemake", "--config", "hw=gfx950", "suite=tiny.yaml", *config)

    def verdicts():
        return pq.read_table(folder / "comparisons.parquet")["verdict"].to_pylist()

    folder = tmp_path / "results/gfx950/tiny"
    (tmp_path / "tiny.yaml").write_text(SUITE)
    assert python(tmp_path, "gemmcheck", "init").returncode == 0

    first = snakemake()
    assert first.returncode == 0, first.stderr
    assert "no gfx950 output was checked" in first.stdout.splitlines()[0].lower()
    assert first.stdout.rstrip().endswith("report.html")
    for name in ("comparisons.parquet", "baselines.parquet", "report.html", "report.json", "junit.xml"):
        assert (folder / name).stat().st_size

    idle = snakemake()
    assert (idle.returncode, idle.jobs, idle.stdout) == (0, ["gate", "gate_device"], first.stdout)

    # A wrong output with an old date, and Snakemake's own memory gone.
    for path in folder.glob("outputs/host/*"):
        d = read_tensors(path).tensors["d"]
        write_tensors(
            supplied := tmp_path / "out/gfx950/mine" / path.name, {"d": -d if "BBS" in path.name else d}
        )
        os.utime(supplied, (0, 0))
    shutil.rmtree(tmp_path / ".snakemake")
    failed = snakemake("outputs=out")
    assert (failed.returncode, verdicts()) == (1, ["likely_bug", "expected"])
    assert not {"generate_inputs", "compute_references", "audit_devices"} & set(failed.jobs)
    assert "likely_bug" in failed.stdout
    assert "Traceback" not in failed.stderr

    again = snakemake("outputs=out", "print_max=0")
    assert (again.returncode, again.jobs) == (1, [])


@pytest.mark.parametrize("config", [[], ["--config", "hw=gfx950", "sweet=quick"]])
def test_bad_config_gets_one_line_and_no_traceback(tmp_path, config):
    done = python(tmp_path, "gemmcheck", "run", *config)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("gemmcheck: ")
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "results").exists()


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "Snakefile").write_text("mine")
    done = python(tmp_path, "gemmcheck", "init")
    assert (done.returncode, (tmp_path / "Snakefile").read_text()) == (2, "mine")
    assert not (tmp_path / "profiles").exists()
