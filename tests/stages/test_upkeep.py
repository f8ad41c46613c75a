"""What one night leaves to the next."""

from pathlib import Path

import pytest

from gemmcheck.provenance.digests import file_digest
from gemmcheck.provenance.record import read_record
from gemmcheck.stages.upkeep import last_words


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
