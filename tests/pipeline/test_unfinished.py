"""Which starts may reuse a real kernel's outputs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from gemmcheck.errors import InputError
from gemmcheck.pipeline.upkeep import final_summary
from tests.pipeline.planning import live, plan_of
from tests.workflow.running import TINY

FIRST = datetime(2027, 1, 1, 1, tzinfo=UTC)


def start(hours=1, **config):
    return plan_of(started=FIRST + timedelta(hours=hours), **{"kernel": "k.py:gemm+numpy"} | config)


@pytest.fixture
def killed():
    Path("k.py").write_text("def gemm(a, b): return a @ b")
    with live(plan := start(0)):
        return plan


def shares_outputs(plan, other):
    return any(record in other.records for record in plan.records if record.parent.name == "outputs")


@pytest.mark.parametrize("config", [{}, {"print_max": 0}, {"cache_limit": "1GB"}, {"hours": 11.9}])
def test_the_same_command_finishes_a_killed_run(killed, config):
    assert start(**config).records == killed.records


@pytest.mark.parametrize(
    "config",
    [
        {"hours": 12},
        {"hours": -1},
        {"run_id": "other"},
        {"repeats": 2},
        {"timeout": 5},
        {"store": "store", "run_id": "local"},
        {"problems": TINY[:1]},
    ],
)
def test_any_other_start_runs_its_kernels(killed, config):
    assert not shares_outputs(start(**config), killed)


def test_so_does_one_with_an_edited_kernel(killed):
    Path("k.py").write_text("def gemm(a, b): return -a @ b")
    assert not shares_outputs(start(), killed)


def test_so_does_one_that_cannot_read_the_marker(killed):
    killed.folder.unfinished.write_bytes(b"")
    assert not shares_outputs(start(), killed)


def test_a_restart_does_not_prolong_a_run(killed):
    with live(start(11)):
        assert not shares_outputs(start(13), killed)


def test_a_run_that_finishes_while_another_starts_lends_it_nothing(killed):
    second = start()
    killed.folder.unfinished.unlink()
    with pytest.raises(InputError, match="while this one was starting"), live(second):
        pass


def test_a_run_that_died_without_a_word_still_gets_a_line(killed):
    assert final_summary(killed).startswith("gfx950: stopped before it had a verdict")
