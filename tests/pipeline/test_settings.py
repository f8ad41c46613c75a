import shutil
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.kernels.spec import parse_kernel
from gemmcheck.pipeline.settings import folders_named, require_nothing_dropped, settings_from
from tests.pipeline.planning import plan_of


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"hw": "gfx95"}, "unknown hw 'gfx95'; did you mean gfx950"),
        ({"suite": "nighty"}, "unknown suite 'nighty'; did you mean nightly"),
        ({"ouputs": "out"}, "unknown config key 'ouputs'; did you mean outputs"),
        ({"kernel": "emulate"}, "emulated"),
        ({"suite": "nightly"}, "suite=nightly needs something to check"),
        ({"suite": "Nightly"}, "suite=nightly needs something to check"),
        ({"store": "store"}, "store= needs something to check"),
        ({"outputs": "results"}, "lies in results/"),
        ({"kernel": "host", "store": "x/../results/store"}, "lies in results/"),
        ({"outputs": ""}, "outputs is empty"),
        ({"outputs": None}, "outputs is empty"),
        ({"run_id": 1.1}, "read as a number"),
        ({"kernel": "torch", "repeats": 0}, "repeats must be a whole number from 1 to"),
        ({"kernel": "torch", "timeout": "1h"}, "timeout must be a whole number from 1 to"),
        ({"outputs": "cap", "repeats": 3}, "needs a real kernel"),
        ({"kernel": "absent.py:f"}, "No such file"),
        ({"kernel": " , "}, "kernel is empty"),
        ({"type": ["BBS", "HHS"]}, "type must be text"),
        ({"print_max": "many"}, "print_max must be a count"),
    ],
)
def test_a_bad_setting_gets_one_line(config, message):
    with pytest.raises(InputError, match=message) as raised:
        plan_of(**config)
    assert "\n" not in str(raised.value)


def test_a_missing_hw_lists_the_devices():
    with pytest.raises(InputError, match=r"hw=gfx950.*sm_90"):
        settings_from({"suite": "quick", "print_max": 4})


def test_an_alias_shares_its_devices_folder():
    assert plan_of(hw="MI355X").folder.path.as_posix() == "results/gfx950/tiny"


def test_a_thousand_small_problems_share_a_few_jobs():
    plan = plan_of([{"type": "BBS_TN", "size": [[m, 64, 64] for m in range(1, 1001)]}])
    assert sum(len(group.problems) for group in plan.groups.values()) == 1000
    assert len(plan.groups) < 10


def test_each_maf_problem_has_a_job_of_its_own():
    assert [len(group.members) for group in plan_of(suite="maf").groups.values()] == [1] * 4


def test_no_device_file_is_dropped_for_another_with_its_name():
    shutil.copy(find_device("gfx950").path, "gfx950.json")
    with pytest.raises(InputError, match="are both gfx950"):
        plan_of(hw="gfx950,./gfx950.json")
    assert plan_of(hw="gfx950,MI355X").device.key == "gfx950"


def test_a_config_file_may_hold_lists_dates_and_numbers():
    plan = plan_of(hw=["gfx950"], kernel=["host", "emulated"], run_id=date(2027, 1, 2), store=7, timeout="9")
    assert (list(plan.kernels), plan.run_id) == (["host", "emulated"], "2027-01-02")
    assert (plan.settings.store, plan.settings.timeout) == (Path("7"), 9)


def test_the_default_run_id_follows_the_start():
    noon = datetime(2027, 1, 2, 12).astimezone()
    assert plan_of(started=noon).run_id == "local"
    assert plan_of(started=noon, suite="nightly", kernel="host").run_id == "2027-01-02"
    assert plan_of(started=noon.replace(tzinfo=UTC), store="s", kernel="host").run_id == "20270102T120000Z"


@pytest.mark.parametrize(
    ("config", "insists"), [({}, False), ({"store": "store"}, True), ({"suite": "nightly"}, True)]
)
def test_an_unattended_run_needs_its_gpu(config, insists):
    kernel = "torch,k=./run '{problem}',torch+cpu,f.py:f+numpy,host"
    specs = settings_from(
        {"hw": "gfx950", "suite": "quick", "print_max": 4, "kernel": kernel} | config
    ).kernels
    assert [spec.name for spec in specs] == ["torch", "k", "torch+cpu", "f.f+numpy", "host"]
    assert ["gpu" in parse_kernel(spec.text).options for spec in specs] == [True, insists] + [False] * 3


@pytest.mark.parametrize(
    "words",
    ["--config kernel=a kernel=b", "-C outputs=a hw=x outputs=b", "--config kernel=a -n --config hw=x"],
)
def test_a_setting_that_snakemake_would_drop_is_refused(words):
    require_nothing_dropped(["--config", "kernel=a", "run_id=a", "run_id=b", "--resources", "kernel=1"])
    with pytest.raises(InputError, match="ignores all but the last"):
        require_nothing_dropped(words.split())


def test_an_unusable_config_still_names_its_folders():
    config = {"hw": "MI355X,gfx95,./lost.json", "suite": "gone/mine.yaml", "device_lib": "gone", "repeats": 0}
    assert [str(f.path) for f in folders_named(config)] == ["results/gfx950/mine", "results/lost/mine"]


@pytest.mark.parametrize(
    "config",
    [
        {"kernel": "~no-such-user/run {problem}"},
        {"kernel": "~no-such-user/kernel.py:run"},
        {"kernel": "kernel.py:run", "sweep": "~no-such-user/sweep.yaml"},
        {"device_lib": "~no-such-user/devices"},
    ],
)
def test_a_tilde_before_no_users_name_is_a_missing_path(config):
    with pytest.raises(InputError, match="~no-such-user/"):
        plan_of(**config)


@pytest.mark.parametrize("kernel", ["torch", "torch+cpu", "k.py:gemm"])
def test_a_kernel_that_needs_pytorch_is_refused_before_any_job_without_it(monkeypatch, kernel):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("k.py").touch()
    with pytest.raises(InputError, match="PyTorch is not installed"):
        plan_of(kernel=kernel)
    assert plan_of(kernel="k.py:gemm+numpy")
