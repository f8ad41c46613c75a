import pytest
from junitparser import JUnitXml

from gemmcheck.report.junit import write_junit
from tests.report.made_up import HOSTILE, failed, hostile_report, missing, report, row


@pytest.fixture
def read_back(tmp_path):
    def read_back(made):
        write_junit(made, tmp_path / "junit.xml")
        return JUnitXml.fromfile(str(tmp_path / "junit.xml"))

    return read_back


def outcomes(xml):
    return {case.name: [type(r).__name__ for r in case.result] for suite in xml for case in suite}


def totals(xml):
    return xml.tests, xml.failures, xml.errors, xml.skipped


def test_each_verdict_has_its_outcome_and_each_origin_its_suite(read_back):
    rows = [row("a"), failed("b"), failed("c", verdict="suspicious"), missing("d"), row("e", origin="host")]
    xml = read_back(report(rows, skipped=[{"problem": "f", "type": "F4", "reason": "no fp4"}]))
    assert outcomes(xml) == {
        "a": [],
        "b": ["Failure"],
        "c": ["Failure"],
        "d": ["Error"],
        "e": [],
        "f": ["Skipped"],
    }
    assert {suite.name: totals(suite) for suite in xml} == {
        "gfx950.quick.supplied": (4, 2, 1, 0),
        "gfx950.quick.host": (1, 0, 0, 0),
        "gfx950.quick.skipped": (1, 0, 0, 1),
    }
    assert totals(xml) == (6, 2, 1, 1)
    (failure,) = next(iter(next(iter(xml)))).result
    assert (failure.type, failure.message) == ("likely_bug", "a fault of kind k_range")
    assert "gemmcheck check inputs.safetensors" in failure.text


def test_an_unrequested_stand_in_is_skipped_unless_it_fails(read_back):
    xml = read_back(report([row("a", origin="host"), failed("b", origin="host")], stand_in=True))
    assert outcomes(xml) == {"a": ["Skipped"], "b": ["Failure"]}


def test_a_run_without_rows_is_an_error(read_back):
    assert totals(read_back(report([]))) == (1, 0, 1, 0)


def test_a_run_of_empty_outputs_is_an_error(read_back):
    assert totals(read_back(report([row(elements=0)]))) == (2, 0, 1, 0)


def test_a_row_without_a_problem_is_named_after_its_file_or_its_cause(read_back):
    rows = [missing(None, file="stray.txt"), missing(None, kernel=None, origin=None, causes="line 3: sparse")]
    assert outcomes(read_back(report(rows))) == {"stray.txt": ["Error"], "line 3: sparse": ["Error"]}


def test_names_stay_text_and_control_characters_are_spelt_out(read_back):
    names = outcomes(read_back(hostile_report()))
    assert {name for name in HOSTILE if name.isprintable()} < set(names)
    assert r"bell\x07 nul\x00 \x1b[2J \ufffe ]]> \u202eright\nline" in names
