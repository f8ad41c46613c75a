"""What one night leaves to the next."""

from pathlib import Path

import pytest

from gemmcheck.baselines.runs import accept
from gemmcheck.baselines.store import Store
from gemmcheck.files.digests import file_digest
from gemmcheck.pipeline.upkeep import last_words
from gemmcheck.runs.record import read_record

# It rounds to float32 once in every `step` products, as set by a file that the workflow knows nothing of.
KERNEL = """
from pathlib import Path
def matmul(a, b):
    step = int(Path("driver").read_text())
    parts = (a[:, k : k + step].astype("f8") @ b[k : k + step] for k in range(0, len(b), step))
    return sum(part.astype("f4") for part in parts)
"""


def night(pipeline, run_id, **config):
    return pipeline.run(**{"kernel": "host", "store": "store", "run_id": run_id} | config)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(("folder", "stage"), [("references", "reference"), ("inputs", "inputs")])
def test_a_damaged_cached_file_is_named_and_rebuilt(pipeline, capsys, folder, stage):
    first = night(pipeline, "night-1")
    whole = file_digest(path := min(Path("results/_cache", folder).glob("*.safetensors")))
    flip_a_bit(path)
    second = night(pipeline, "night-2")
    assert (second.passed, file_digest(path)) == (True, whole)
    assert stage in second.redone
    assert "is not as it was written, so it will be made again" in capsys.readouterr().err
    assert [row["max_abs_diff"] for row in second.rows] == [row["max_abs_diff"] for row in first.rows]


def test_an_output_damaged_before_it_was_compared_is_made_again(pipeline):
    plan = night(pipeline, "night-1").plan
    (group,) = plan.groups
    plan.record("compare", group).unlink()
    flip_a_bit(Path(min(read_record(plan.record("outputs", group)).outputs)))
    again = night(pipeline, "night-1")
    assert (again.passed, again.redone) == (True, ["outputs", "compare"])


def test_a_damaged_store_file_is_named_and_fails_the_night(pipeline):
    night(pipeline, "night-1")
    flip_a_bit(path := min(Path("store/comparisons").iterdir()))
    second = night(pipeline, "night-2")
    assert (second.passed, second.report) == (False, None)
    assert f"{path}: damaged" in second.said


def test_a_run_that_died_without_a_word_still_gets_a_line(pipeline):
    assert last_words(pipeline.plan()).startswith("gfx950: stopped before it had a verdict")


def test_a_driver_update_is_seen_on_the_next_night_and_can_be_accepted(pipeline):
    def tonight(run_id):
        problems = [{"type": "SSS_NN", "size": [64, 64, 1024]}]
        return night(pipeline, run_id, problems=problems, kernel="kernel.py:matmul+numpy")

    Path("kernel.py").write_text(KERNEL)
    Path("driver").write_text("1024")
    assert tonight("night-1").passed
    Path("driver").write_text("1")
    resumed = tonight("night-1")
    assert (resumed.passed, resumed.redone) == (True, [])

    drifted = tonight("night-2")
    assert drifted.redone == ["outputs", "compare", "plan"]
    assert [(row["verdict"], row["cause_kinds"]) for row in drifted.rows] == [("suspicious", "drift")]
    assert not tonight("night-2").passed

    accept(Store("store"), "night-2", "it no longer sums in float64")
    afresh = tonight("night-2")
    assert (afresh.passed, afresh.redone) == (True, ["plan"])
    stored = Store("store").history(["run_id", "verdict"]).to_pydict()
    assert stored == {"run_id": ["night-1", "night-2"], "verdict": ["expected"] * 2}
