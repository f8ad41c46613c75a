import shutil
from pathlib import Path

import pytest

from gemmcheck.devices.library import find_device
from gemmcheck.errors import InputError
from gemmcheck.pipeline.settings import settings_from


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
        ({"print_max": "many"}, "print_max must be a count"),
    ],
)
def test_a_bad_setting_gets_one_line(pipeline, config, message):
    with pytest.raises(InputError, match=message) as raised:
        pipeline.plan(**config)
    assert "\n" not in str(raised.value)


def test_a_missing_hw_lists_the_devices():
    with pytest.raises(InputError, match=r"hw=gfx950.*sm_90"):
        settings_from({"suite": "quick", "print_max": 4})


def test_an_alias_shares_its_devices_folder(pipeline):
    assert pipeline.plan(hw="MI355X").folder.path.as_posix() == "results/gfx950/tiny"


def test_a_thousand_small_problems_share_a_few_jobs(pipeline):
    plan = pipeline.plan([{"type": "BBS_TN", "size": [[m, 64, 64] for m in range(1, 1001)]}])
    assert sum(len(group.problems) for group in plan.groups.values()) == 1000
    assert len(plan.groups) < 10


def test_each_maf_problem_has_a_job_of_its_own(pipeline):
    assert [len(group.members) for group in pipeline.plan(suite="maf").groups.values()] == [1] * 4


def test_no_device_file_is_dropped_for_another_with_its_name(pipeline):
    shutil.copy(find_device("gfx950").path, "gfx950.json")
    with pytest.raises(InputError, match="are both gfx950"):
        pipeline.plan(hw="gfx950,./gfx950.json")
    assert pipeline.plan(hw="gfx950,MI355X").device.key == "gfx950"


def test_no_folder_of_outputs_is_dropped_for_its_alias(pipeline):
    for name in ("gfx950", "MI355X"):
        Path("out", name).mkdir(parents=True)
    with pytest.raises(InputError, match="merge them"):
        pipeline.plan(hw="MI355X", outputs="out")


def test_a_run_can_be_repeated_from_its_own_copy_of_the_suite(pipeline):
    copy = pipeline.run().folder / "sources/suite/tiny.yaml"
    assert pipeline.run(suite=str(copy)).passed
    assert copy.read_text() == Path("tiny.yaml").read_text()
