"""Old outputs, vanished kernels, and a store that has lost runs."""

import shutil
from pathlib import Path

import pytest

from gemmcheck.baselines.decisions import retire
from gemmcheck.baselines.receipts import keep_receipts, require_receipted
from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.schema import rows_in
from gemmcheck.baselines.store import Store
from gemmcheck.errors import InputError
from tests.baselines.nights import row, started

STORE = Store("store")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tonight(night, kernels="a", root="out", **changes):
    """Each kernel's row, by its name."""
    files = {name: {"file": f"{root}/gfx950/{name}/p", "output_sha256": f"{night}{name}"} for name in kernels}
    rows = [row(night, kernel=name, **file | changes) for name, file in files.items()]
    return {row.kernel: row for row in rows_in(classify_run(rows, STORE, outputs=Path(root)).comparisons)}


def vanished(*arguments, **changes):
    return "".join(name for name, row in tonight(*arguments, **changes).items() if row.kinds == ["vanished"])


def plain(night, written, kernels="a"):
    modified = started(written).isoformat() if written is not None else None
    return tonight(night, kernels, output_sha256="same", file_modified=modified)[kernels].verdict


def test_a_capture_counts_for_one_run_under_any_name():
    tonight(0, output_sha256="same")
    old = tonight(1, "ab", output_sha256="same")
    assert [(r.verdict, r.kinds, r.mean_abs_diff) for r in old.values()] == [("unknown", ["stale"], None)] * 2
    assert "run night-0" in old["a"].causes
    assert tonight(0, output_sha256="same")["a"].verdict == "expected"


def test_a_file_that_only_a_repeated_id_judged_is_old_too():
    for capture in ("at one", "at five", "at five"):
        assert tonight(0, "c", output_sha256=capture)["c"].verdict == "expected"
    assert tonight(1, "c", output_sha256="at five")["c"].kinds == ["stale"]
    assert [plain(2, 2), plain(2, 2.2), plain(3, 2.2), plain(4, 4)] == [
        *["expected"] * 2,
        "unknown",
        "expected",
    ]


def test_an_old_capture_of_a_bug_is_no_verdict_on_tonight():
    tonight(0, output_sha256="same", verdict="likely_bug")
    assert tonight(1, output_sha256="same", verdict="likely_bug")["a"].verdict == "unknown"


def test_a_plain_file_must_be_written_again_whatever_the_writers_clock():
    verdicts = [plain(night, written) for night, written in enumerate([-9, -9, -10, -8, -8, 50, 50])]
    assert verdicts == ["expected", "unknown", "unknown", "expected", "unknown", "expected", "unknown"]


def test_a_row_stored_without_a_date_is_dated_by_its_run():
    plain(0, None)
    assert [plain(1, -0.5), plain(2, 0.5), plain(3, 0.5)] == ["unknown", "expected", "unknown"]


def test_another_kernels_equal_plain_file_is_its_own():
    plain(0, 0)
    assert plain(1, -1, "b") == "expected"


def test_the_workflows_own_outputs_are_never_old():
    for night in range(2):
        assert tonight(night, root="results", output_sha256="same")["a"].verdict == "expected"


def test_a_vanished_kernel_fails_every_night_until_it_is_retired():
    assert [vanished(0, "abc"), vanished(1, "a"), vanished(2, "a"), vanished(3, "ab")] == [
        "",
        "bc",
        "bc",
        "c",
    ]
    assert retire(STORE.path, "c", "replaced by b") == ["gfx950"]
    assert [vanished(3, "ab"), vanished(4, "ab"), vanished(5, "abc"), vanished(6, "ab")] == ["", "", "", "c"]
    assert "replaced by b" in next(STORE.retired.iterdir()).read_text()


def test_a_kernel_is_missed_from_a_dated_folder_and_when_none_is_left():
    tonight(0, "ab", "monday")
    assert [vanished(1, "a", "tuesday"), vanished(2, "z", "tuesday")] == ["b", "ab"]


def test_a_kernel_is_missed_after_a_night_of_missing_files_or_of_other_runs():
    tonight(0, "ab")
    tonight(1, "ab", verdict="unknown", output_sha256=None)
    classify_run([row(2, kernel="a", file="results/gfx950/s/outputs/a/p")], STORE)
    assert vanished(3, "a") == "b"


def test_nobody_misses_another_jobs_kernels_or_a_folder_that_never_had_outputs():
    tonight(0, "x", "ours", verdict="unknown", output_sha256=None)
    for night in range(3):
        assert vanished(night, "a", "ours") == vanished(night, "b", "theirs") == ""
    assert vanished(3, "c", "ours", suite="other") == ""


@pytest.mark.parametrize(
    ("kernel", "reason", "hw", "message"),
    [
        ("a", " ", None, "give a reason"),
        ("z", "why", None, "unknown kernel"),
        ("a", "why", "sm_90", "unknown hw"),
    ],
)
def test_a_refused_retirement_changes_nothing(kernel, reason, hw, message):
    tonight(0)
    with pytest.raises(InputError, match=message):
        retire(STORE.path, kernel, reason, hw)
    assert not STORE.retired.exists()


def test_a_store_that_lacks_this_folders_runs_is_refused_until_the_receipts_go():
    tonight(0)
    shutil.copytree("store", "backup")
    keep_receipts(STORE, tonight(1)["a"])
    require_receipted(STORE)
    shutil.rmtree("store")
    with pytest.raises(InputError, match="is missing"):
        require_receipted(Store(Path.cwd() / "x/../store"))
    shutil.move("backup", "store")
    with pytest.raises(InputError, match="lacks 1 file, such as run-night-1") as refused:
        require_receipted(STORE)
    shutil.rmtree(str(refused.value).rpartition("delete ")[2])
    require_receipted(STORE)


def test_a_lost_record_is_mentioned():
    tonight(0, record_sha256="f" * 64)
    (note,) = classify_run([row(1)], STORE).results.notes
    assert "1 record missing" in note.text
