"""`gemmcheck probe`, from a kernel to the limits."""

import shlex
import sys
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

import gemmcheck
from gemmcheck.cli.main import app
from gemmcheck.devices.device import Device
from gemmcheck.devices.library import FOLDERS_VARIABLE, SHIPPED, find_device
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.kernels import probing, running
from gemmcheck.kernels.spec import KernelSpec
from gemmcheck.matrix_units.model import UnitModel
from gemmcheck.operation.arithmetic import Arithmetic
from gemmcheck.operation.emulated import emulated_sums
from gemmcheck.operation.keywords import operation_of
from gemmcheck.outputs.failure import KernelError
from gemmcheck.outputs.output import Output
from gemmcheck.outputs.site import Site
from tests.matrix_units.fitting.black_boxes import shorten_launches

UNIT = UnitModel("T", 32, 20, 23)
# A program that claims to be a gfx950, and whose unit is X(32) while the sums are exact in float64.
PROGRAM = """
import json, sys
import ml_dtypes, numpy as np
job = json.load(open(sys.argv[1]))
a, b = (np.fromfile(job[x], ml_dtypes.float8_e4m3fn).astype(float).reshape(-1, job["k"]) for x in "ab")
sums = np.zeros((job["n"], job["m"]), np.float32)
for start in range(0, job["k"], 32):
    sums = (sums + b[:, start : start + 32] @ a[:, start : start + 32].T).astype(np.float32)
d = np.fromfile(job["d"], np.float32)
d[job["d_offset"] :][: sums.size] = sums.ravel()
d.tofile(job["d"])
json.dump({"architecture": sys.argv[2], "device_name": "Pretend GPU"}, open(job["report"], "w"))
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    shorten_launches(monkeypatch)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.delenv(FOLDERS_VARIABLE, raising=False)
    return tmp_path / "work"


def probe(kernel, *arguments, hw="gfx950"):
    words = ["probe", "--hw", hw, "--kernel", kernel, "--size", "32", *arguments]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def program(folder, architecture):
    (script := folder / "pretend.py").write_text(PROGRAM)
    return shlex.join([sys.executable, str(script), "{problem}", architecture])


@dataclass
class Pretend:
    """An open kernel that runs UNIT in this process."""

    spec: KernelSpec
    device: Device
    origins: list
    takes: str
    spoil: object

    def run(self, problem, tensors):
        if problem.a_format != self.takes:
            raise KernelError("unsupported", f"it takes only {self.takes}")
        d = emulated_sums(operation_of(**problem.keywords(tensors)), Arithmetic(FORMATS["f32"], (UNIT,)))[0]
        self.spoil(d)
        return Output(
            {"d": d}, self.origins.pop() if self.origins else "measured", Site("mine 1.0", "gfx950")
        )


@pytest.fixture
def pretend(monkeypatch, torch_is_found):
    def install(origins=(), takes="e4m3", spoil=lambda d: None):
        def opened(spec, device, timeout):
            return nullcontext(Pretend(spec, device, list(origins), takes, spoil))

        monkeypatch.setattr(running, "open_kernel", opened)

    return install


def test_a_measured_unit_passes_the_audit_and_tightens_the_limits(tmp_path, empty_folder, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = (rng.random(shape).astype(FORMATS["e4m3"].dtype) for shape in ((32, 512), (512, 32)))
    coarse = gemmcheck.emulate(a, b, hw="h100")
    assert gemmcheck.check(a, b, coarse, hw="gfx950").verdict == "expected"

    result = probe(program(tmp_path, "gfx950:xnack-"), "--format", "e4m3")
    folder = empty_folder / "measured_devices"
    assert result.exit_code == 0
    assert result.output.startswith("e4m3: X(32)\n")
    assert f"export {FOLDERS_VARIABLE}={folder}" in result.output
    audited = CliRunner().invoke(app, ["devices", "audit", str(folder)])
    assert audited.exit_code == 0
    assert "own measurement" in audited.output

    monkeypatch.setenv(FOLDERS_VARIABLE, str(folder))
    assert "Pretend GPU" in find_device("gfx950").document["Sources"]["probe-1"]["Note"]
    assert gemmcheck.check(a, b, coarse, hw="gfx950").verdict != "expected"
    assert gemmcheck.check(a, b, gemmcheck.emulate(a, b, hw="gfx950"), hw="gfx950").verdict == "expected"


def test_another_gpu_is_refused(tmp_path, empty_folder):
    with pytest.raises(KernelError, match="ran on gfx942"):
        probe(program(tmp_path, "gfx942"), "--format", "e4m3")
    assert not any(empty_folder.iterdir())


def test_the_emulator_is_probed_but_not_recorded(empty_folder):
    result = probe("emulated", "--format", "TF32", hw="h100")
    assert result.exit_code == 0
    assert result.output.startswith("tf32: T(8,25,23)\n")
    assert "Nothing was written, since the emulator" in result.output
    assert not any(empty_folder.iterdir())


@pytest.mark.parametrize("origins", [["host", "host"], ["supplied", "measured"]], ids=["CPU", "once"])
def test_a_kernel_that_did_not_always_find_the_device_is_not_recorded(pretend, empty_folder, origins):
    pretend(origins)
    result = probe("torch", "--format", "e4m3")
    assert result.exit_code == 1
    assert "Nothing was written" in result.output
    assert not any(empty_folder.iterdir())


def test_formats_that_the_kernel_declines_fail_only_if_asked_for(pretend):
    pretend(takes="e2m1")
    result = probe("torch")
    assert result.exit_code == 0
    assert "bf16: not probed: it takes only e2m1" in result.output
    assert "too narrow to make the unit round" in result.output  # said of unscaled e2m1
    entries = find_device("gfx950", ["measured_devices"]).units
    assert [(entry.inputs, entry.model) for entry in entries] == [(("mxfp4",), UNIT)]
    assert probe("torch", "--format", "bf16").exit_code == 1
    assert probe("torch", hw="h100").exit_code == 1


def test_by_default_the_outputs_grow_until_the_library_no_longer_splits_k(pretend, monkeypatch):
    monkeypatch.setattr(probing, "_SIZES_ON_A_GPU", (32, 128))
    pretend(spoil=lambda d: d.shape[1] % 128 and d.fill(7))
    arguments = ["probe", "--hw", "gfx950", "--kernel", "torch", "--format", "e4m3"]
    assert CliRunner().invoke(app, arguments).output.startswith(f"e4m3: {UNIT}\n")


def test_a_format_that_pytorch_refuses_comes_with_no_advice_on_suites():
    pytest.importorskip("torch")
    said = probe("torch+cpu", "--format", "tf32", hw="h100").output
    assert said == "tf32: not probed: PyTorch has no switch for tf32 on a CPU\n"


def test_fast_accumulation_does_not_become_the_default(pretend):
    pretend()
    assert probe("torch+fp8_fast", "--format", "e4m3").exit_code == 0
    device = find_device("gfx950", ["measured_devices"])
    assert [entry.model for entry in device.units] == [UNIT]
    assert device.unit_for("e4m3", "e4m3") is None


def test_nor_does_fast_accumulation_that_was_not_declared(pretend, monkeypatch):
    monkeypatch.setitem(globals(), "UNIT", UnitModel("T", 32, 13, 13))
    pretend()
    assert "not as the default" in probe("torch", "--format", "e4m3").output
    assert find_device("gfx950", ["measured_devices"]).unit_for("e4m3", "e4m3") is None


def test_f32_is_not_probed_through_a_narrower_multiplier():
    result = probe("emulated+tf32", "--format", "f32", hw="h100")
    assert (result.exit_code, result.output) == (1, "f32: not probed: the kernel multiplies f32 as tf32\n")


@pytest.mark.parametrize("spoil", [lambda d: d[-1:].fill(np.nan), lambda d: d[:1].fill(7)])
def test_no_fit_shows_the_error_alone_even_if_only_one_repeat_is_off(pretend, empty_folder, spoil):
    pretend(spoil=spoil)
    result = probe("torch", "--format", "e4m3", "--size", "100")
    assert result.exit_code == 1
    assert result.output.startswith("e4m3: no model fits")
    assert "differ between equal rows" in result.output
    assert "T(" not in result.output
    assert not any(empty_folder.iterdir())


@pytest.mark.parametrize(
    ("kernel", "arguments", "complaint"),
    [
        ("emulated", ["--format", "e4m3fnuz"], "did you mean e4m3"),
        ("emulated", ["--format", "i8"], "unknown format to probe on gfx950"),
        ("emulated", ["--out", str(SHIPPED)], "shipped device library"),
        ("missing.py:gemm", [], "missing.py: No such file"),
    ],
)
def test_bad_arguments_are_refused_before_any_launch(kernel, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        probe(kernel, *arguments)
