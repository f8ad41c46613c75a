"""What jobs ask of a cluster."""

import pytest

from gemmcheck.errors import InputError
from gemmcheck.pipeline import plan as plans
from gemmcheck.pipeline import supplied
from gemmcheck.pipeline.cluster import gpu_request, resources_of
from tests.pipeline.planning import plan_of

pytestmark = pytest.mark.usefixtures("torch_is_found")
PLACES = {"gpu_partition": "MI355X:new,gfx942:old", "gpu_type": "instinct"}


def test_only_a_kernel_that_needs_a_gpu_asks_for_one():
    for config in ({"kernel": "host,emulated,torch+cpu"}, {"outputs": "out"}):
        assert gpu_request(plan_of(**config, **PLACES)) == {}
    assert gpu_request(plan_of(kernel="host,torch")) == {"gpu": 1}


@pytest.mark.parametrize(("hw", "partition"), [("gfx950", "new"), ("gfx942", "old")])
@pytest.mark.parametrize(
    "written", ["MI355X:new, gfx942: old", {"gfx950": "new", "gfx942": "old"}, "old,gfx950:new"]
)
def test_each_device_has_its_place(hw, partition, written):
    plan = plan_of(hw=hw, kernel="torch", gpu_partition=written, gpu_type="instinct")
    assert gpu_request(plan) == {"gpu": 1, "slurm_partition": partition, "gpu_model": "instinct"}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("gfx942:old", "leaves out gfx950"),
        ("gfx905:new", "unknown hw 'gfx905'"),
        ("gfx950:new,MI355X:old", "one name for each device"),
        ("new,old", "one name for each device"),
        ("gfx950:$HOME", "one name for each device"),
        ({"gfx950": None}, "one name for each device"),
    ],
)
def test_an_unclear_place_is_refused(written, message):
    with pytest.raises(InputError, match=message):
        gpu_request(plan_of(kernel="torch", gpu_partition=written))


def test_a_gpu_type_that_the_executor_would_refuse_is_refused_before_any_job():
    assert gpu_request(plan_of(kernel="torch", gpu_type="a100_3g.20gb", gpu_partition="a100-80gb"))
    with pytest.raises(InputError, match="hyphen in gpu_type a100-80gb"):
        gpu_request(plan_of(kernel="torch", gpu_type="a100-80gb"))


def asked(plan, stage, attempt=1):
    return resources_of(plan, stage, next(iter(plan.groups)), attempt)


def test_resources_grow_with_the_problem_and_double_on_each_retry():
    small, large = plan_of(), plan_of(suite="maf")
    operands_as_float64 = 2 * 4096 * 65536 * 8
    assert (
        asked(small, "reference")["mem_mb"] < operands_as_float64 / 1e6 < asked(large, "reference")["mem_mb"]
    )
    assert asked(small, "reference")["runtime"] < asked(large, "reference")["runtime"]
    assert asked(large, "compare", 3) == {name: 4 * value for name, value in asked(large, "compare").items()}


def test_a_hung_kernel_times_out_before_its_job_does():
    assert asked(plan_of(kernel="torch", timeout=7200), "outputs")["runtime"] > 120


def test_a_job_refuses_to_do_other_work_than_was_planned(monkeypatch):
    planned = plan_of()
    (group,) = planned.groups
    digest = planned.record("inputs", group).stem.split("-")[1]
    assert plan_of().confirmed_job("inputs", group, digest) == planned.job("inputs", group)
    monkeypatch.setattr(plans, "stage_code", lambda _: "upgraded")
    with pytest.raises(InputError, match="not as it was when this job was planned"):
        plan_of().confirmed_job("inputs", group, digest)


def test_a_job_hashes_only_its_own_outputs(monkeypatch):
    hashed = []
    monkeypatch.setattr(supplied, "content_of", hashed.append)
    plan = plan_of(suite="maf", outputs="out")
    name, group = next(iter(plan.groups.items()))
    plan.job("compare", name)
    assert [path.stem for path in hashed] == list(group.problems)
