import subprocess
import sys

import pytest

from gemmcheck.baselines.decisions import accept
from gemmcheck.baselines.runs import classify_run
from gemmcheck.baselines.schema import table_of
from gemmcheck.baselines.store import Store
from gemmcheck.errors import InputError
from gemmcheck.profiles.database import BaselineDB
from tests.baselines.nights import row, run, started


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def judged(store, night, error=1.0, **changes):
    return classify_run(run(night, error, **changes), store)[0].to_pylist()[0]


def verdicts(store, errors):
    return [judged(store, night, error)["verdict"] for night, error in enumerate(errors)]


def test_without_a_store_the_baselines_are_this_runs_expected_rows():
    table = [row(0), row(0, problem="bad", verdict="likely_bug")]
    classified, baselines, *_ = classify_run(table, None)
    assert classified == table_of(table)
    assert baselines["problem"].to_pylist() == ["SSS_TN-a1"]


def test_a_run_without_rows_stores_nothing(store):
    assert [table.num_rows for table in classify_run([], store)[:2]] == [0, 0]
    assert not store.path.exists()


def test_drift_names_the_last_good_run_and_what_changed(store):
    verdicts(store, [1, 1])
    drifted = judged(store, 2, 3, library="hipBLASLt\n1.1", device_sha256="f" * 64)
    assert (drifted["verdict"], drifted["cause_kinds"]) == ("suspicious", "drift")
    assert drifted["causes"] == (
        "Within the limit, but mean_abs_diff has drifted to 3e-06, 3.0 times its baseline of 1e-06; "
        "changed since the last good run, night-1: library from hipBLASLt 1.0 to hipBLASLt 1.1, "
        "device file from unrecorded to ffffffffffff."
    )
    assert drifted["mean_abs_diff_bound"] == pytest.approx(2.4e-6)
    assert judged(store, 3, 3)["last_good_run"] == "night-1"


def test_an_exact_output_that_becomes_inexact_has_drifted(store):
    judged(store, 0, 0)
    assert judged(store, 1, 0)["verdict"] == "expected"
    assert "where its baseline is 0" in judged(store, 2, 1)["causes"]


def test_a_run_is_not_classified_against_later_runs(store):
    judged(store, 0, 1)
    judged(store, 1, 1)
    assert judged(store, 0, 1, run_started=started(5))["last_good_run"] is None
    assert judged(store, 0, 3, suite="quick", run_started=started(0.5))["last_good_run"] is None
    assert store.history(run_id="night-0", suite="nightly")["run_started"].to_pylist() == [started(0)]


def test_a_worse_kernel_cannot_reset_its_first_night(store):
    judged(store, 0)
    worse = classify_run(run(0, 6), store)
    assert worse.comparisons["verdict"].to_pylist() == ["suspicious"]
    assert "1 failure not stored" in worse.results.notes[0].text
    assert judged(store, 0, 2)["verdict"] == "expected"
    assert classify_run(run(0, 2), store).baselines.select(["count", "mean_abs_diff_level"]).to_pylist() == [
        {"count": 1, "mean_abs_diff_level": 1e-6}
    ]
    assert judged(store, 1, 3)["verdict"] == "suspicious"


@pytest.mark.parametrize("failure", [{"verdict": "likely_bug", "cause_kinds": "k_range"}, {"error": 3}])
def test_a_stored_failure_keeps_its_run_red(store, failure):
    judged(store, 0)
    verdict = judged(store, 1, output_sha256="failed", **failure)["verdict"]
    again = judged(store, 1)
    assert (again["verdict"], again["cause_kinds"]) == (verdict, "stored_failure")
    assert "use a new run_id" in again["causes"]
    assert judged(store, 2)["verdict"] == "expected"


def test_renewing_an_accepted_run_with_new_bits_keeps_the_acceptance(store):
    verdicts(store, [1, 6])
    accept(store.path, "night-1", "atomics")
    stored = store.history()
    renewed = judged(store, 1, 6.1)
    assert (renewed["verdict"], renewed["accepted_reason"]) == ("expected", "atomics")
    assert "has drifted to 6e-06" in renewed["causes"]
    assert store.history() == stored
    assert judged(store, 2, 6)["verdict"] == "expected"


def test_rerunning_an_old_night_gives_the_same_tables(store):
    judged(store, 0)
    before = classify_run(run(1, 3), store)
    judged(store, 2)
    assert classify_run(run(1, 3), store) == before


@pytest.mark.parametrize("column", ["hw", "problem", "kernel", "origin"])
def test_baselines_are_never_pooled(store, column):
    judged(store, 0)
    assert judged(store, 1, 10, **{column: "other"})["verdict"] == "expected"


def test_other_verdicts_are_kept_and_enter_no_baseline(store):
    judged(store, 0, 100, verdict="likely_bug")
    assert judged(store, 1, 1)["last_good_run"] is None
    assert judged(store, 2, 50, verdict="likely_bug")["verdict"] == "likely_bug"
    assert judged(store, 3, 3)["verdict"] == "suspicious"


def test_a_slow_creep_is_caught_and_stays_caught(store):
    assert verdicts(store, [1.05**night for night in range(22)]) == ["expected"] * 18 + ["suspicious"] * 4


def test_a_lasting_improvement_becomes_the_baseline(store):
    assert verdicts(store, [10] + [1] * 27 + [3])[-2:] == ["expected", "suspicious"]


def test_a_tighter_limit_on_the_same_bits_is_no_drift(store):
    judged(store, 0, result_sha256="same")
    tighter = {"error_over_limit": 0.8, "rms_error_over_limit": 0.1, "unit_model": "probed"}
    assert judged(store, 1, result_sha256="same", **tighter)["verdict"] == "expected"


def test_accepting_restarts_the_baseline_and_classifies_afresh(store):
    verdicts(store, [1, 3])
    assert accept(store.path, "night-1", "no more split-k") == 1
    (stored,) = store.history(run_id="night-1").to_pylist()
    assert ("has drifted to 3e-06" in stored["causes"], stored["mean_abs_diff_bound"]) == (True, 2.4e-6)
    assert store.history()["verdict"].to_pylist() == ["expected", "expected"]

    classified, baselines, *_ = classify_run(run(1, 3), store)
    assert classified.to_pylist() == [stored]
    assert baselines.select(["runs", "accepted_reason"]).to_pylist() == [
        {"runs": ["night-1"], "accepted_reason": "no more split-k"}
    ]
    assert [judged(store, 2, 3)["verdict"], judged(store, 3, 9)["verdict"]] == ["expected", "suspicious"]


def test_accepting_covers_only_the_outputs_that_were_seen(store):
    verdicts(store, [1, 3])
    accept(store.path, "night-1", "fine")
    assert judged(store, 1, 9)["verdict"] == "suspicious"


def test_accepting_covers_only_the_chosen_drift(store):
    classify_run([row(0, problem=name) for name in "abc"], store)
    bug = row(1, 3, problem="c", verdict="suspicious", cause_kinds="output_rounding")
    classify_run([row(1, 3, problem="a"), row(1, 3, problem="b"), bug], store)
    accept(store.path, "night-1", "fine", problem="a")
    assert store.history(run_id="night-1")["verdict"].to_pylist() == ["expected", "suspicious", "suspicious"]
    with pytest.raises(InputError, match="nothing to accept"):
        accept(store.path, "night-1", "fine", problem="c")


@pytest.mark.parametrize(
    ("run_id", "reason", "only", "message"),
    [
        ("night-1", " ", {}, "give a reason"),
        ("nigth-1", "fine", {}, "did you mean night-1"),
        ("night-1", "fine", {"hw": "gfx95"}, "did you mean gfx950"),
        ("night-0", "fine", {}, "nothing to accept"),
    ],
)
def test_a_refused_acceptance_changes_nothing(store, run_id, reason, only, message):
    verdicts(store, [1, 3])
    with pytest.raises(InputError, match=message):
        accept(store.path, run_id, reason, **only)
    assert not store.accepted.exists()


def test_profiles_need_no_table_library():
    code = (
        "import sys, gemmcheck.cli.baseline_db;print({'pyarrow', 'pandas', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_two_suites_with_one_name_each_keep_their_baselines(store):
    for problem in ("first", "second", "first"):
        judged(store, 0, problem=problem)
    assert sorted(store.history()["problem"].to_pylist()) == ["first", "second"]
    assert [judged(store, 1, 3, problem=name)["verdict"] for name in ("first", "second")] == [
        "suspicious"
    ] * 2


def test_a_kernels_crash_is_superseded_only_by_that_kernel(store):
    judged(store, 0, kernel="crashing", origin=None, verdict="unknown")
    judged(store, 0)
    assert sorted(store.history()["verdict"].to_pylist()) == ["expected", "unknown"]
    judged(store, 0, kernel="crashing")
    assert store.history()["verdict"].to_pylist() == ["expected"] * 2


def test_no_profile_hides_a_baseline(store, tmp_path):
    name, export = "gfx950/SSS_TN-a1/hipblaslt/measured", tmp_path / "export.json"
    judged(store, 0)
    old = BaselineDB(store.path).get_profile(name)
    BaselineDB(store.path).export_json(export)
    judged(store, 1)
    BaselineDB(store.path).import_json(export)
    assert BaselineDB(store.path).get_profile(name).metadata["count"] == 2
    with pytest.raises(InputError, match="is a baseline"):
        BaselineDB(store.path).add_profile(old)
