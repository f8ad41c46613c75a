"""One two-night run, made once, with a row of every kind. Each test gets its own copy to damage."""

import shutil
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gemmcheck.cli.main import main
from gemmcheck.devices.library import SHIPPED
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.operation.keywords import operation_for
from gemmcheck.outputs.output import Evidence, Launch, Output
from gemmcheck.outputs.site import Site
from tests.pipeline.conftest import Pipeline, pipeline

__all__ = ["pipeline"]
SUITE = """\
problems:
  - {type: SSS_NN, size: [20, 33, 200]}
  - {type: BBS_TN, size: [24, 20, 96]}
  - {type: F8BS_TN, size: [16, 16, 256], compute: fp8_fast}
  - {type: tf32x3, size: [16, 12, 64], reduction: f16}
  - {type: HHS_NT, size: [9, 8, 64], batch: 2, alpha: 1.5, beta: 0.5}
  - {type: HHS_NN, size: [8, 8, 32]}
"""
RUN = Path("results/sm_90/suite")
DEVICE, OTHER_DEVICE = Path("lib/nvidia-gpu-sm_90.json"), Path("lib/amd-gpu-gfx942.json")
KERNEL = Path("out/sm_90/mine")


def supply(plan, step):
    """Outputs as a capture seals them, with made-up timings. BBS has a bug, and HHS_NN is missing."""
    for group in plan.groups.values():
        for name, problem in group.problems.items():
            tensors = read_tensors(plan.folder.inputs(name)).tensors
            a, b = (tensors[side].astype(np.float32) for side in "ab")
            sums = sum(a[..., :, [i]] * b[..., [i], :] for i in range(problem.k)[::step])
            operation = operation_for(problem, tensors)
            d = operation.epilogue().apply(operation.flatten(sums)).reshape(sums.shape)
            if name.startswith("BBS"):
                d[5, 7] += 3
            evidence = Evidence(name, problem.compute, problem.reduction, (Launch(),) * 3, seconds=1e-5)
            site = Site("a test's library", "sm_90")
            output = Output(d.astype(FORMATS[problem.d_format].dtype), "measured", site, None, evidence)
            if not name.startswith("HHS_NN"):
                output.write(KERNEL / f"{name}.safetensors")


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    with chdir(folder):
        DEVICE.parent.mkdir()
        for path in (DEVICE, OTHER_DEVICE):
            shutil.copy(SHIPPED / path.name, path)
        Path("suite.yaml").write_text(SUITE)
        config = {"hw": "sm_90", "suite": "suite.yaml", "device_lib": "lib"}
        plan = Pipeline().run(**config).plan  # which leaves the host's outputs behind
        KERNEL.mkdir(parents=True)
        (KERNEL / "stray.safetensors").touch()
        for night, step in (("night-1", 1), ("night-2", -1)):
            supply(plan, step)
            run = Pipeline().run(**config, outputs="out", kernel="emulated", store="store", run_id=night)
            assert run.rows, run.said
    return folder


@pytest.fixture
def work(made, tmp_path, monkeypatch):
    """A copy of the working folder. The test itself runs somewhere else."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return Path(shutil.copytree(made, tmp_path / "work", symlinks=True))


@pytest.fixture
def gemmcheck(monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["gemmcheck", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return command
