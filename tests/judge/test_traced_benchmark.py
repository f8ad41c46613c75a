"""A slice of `python -m benchmarks.traced` that needs only PyTorch."""

import random

import pytest

torch = pytest.importorskip("torch")

from benchmarks.traced import trials  # noqa: E402
from benchmarks.traced.__main__ import summary  # noqa: E402
from benchmarks.traced.families import FAMILIES  # noqa: E402
from benchmarks.traced.inputs import Random  # noqa: E402
from benchmarks.traced.peers import PEERS, References, passed_by  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread():
    """As in the benchmark. On busy cores, PyTorch's threads spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_first_case_passes_its_kernels_and_fails_its_faults(family):
    run = trials.run(every=len(FAMILIES[family]), families=[family], kinds=["random"])
    assert len(run.scored.correct) >= 3
    assert len(run.scored.faulty) >= 4
    assert not run.scored.false_alarms
    assert len(run.scored.missed) <= 1
    assert "Goal, no false alarm: met" in summary(run)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_planted_fault_changes_the_output(family):
    for make in FAMILIES[family].values():
        case = make(Random(torch.float16, random.Random(0)))
        d = case.computed(torch.float32)
        assert [fault.name for fault in case.faults if torch.equal(fault.spoil(case, d), d)] == []


def test_every_rule_passes_the_reference_and_fails_ten_times_it():
    case = FAMILIES["epilogue"]["bias"](Random(torch.bfloat16, random.Random(0)))
    references, d = References.of(case, torch.float32), case.computed(torch.float32)
    assert passed_by(case, references, d) == set(PEERS)
    assert not passed_by(case, references, 10 * d)
