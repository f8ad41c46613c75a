"""The reports of runs that went through every stage."""

import json
import shlex
from pathlib import Path

from jsonschema import Draft202012Validator
from junitparser import JUnitXml
from safetensors.numpy import save_file
from typer.testing import CliRunner

from gemmcheck.cli.main import app
from gemmcheck.formats.tensor_files import read_tensors
from tests.report.test_json import SCHEMA

PROBLEMS = [{"type": "SSS_NN", "size": [[64, 48, 96]]}, {"type": "MX_F4BS_TN", "size": [[8, 8, 32]]}]


def night(pipeline, inputs, name, unwritten=0, **config):
    tensors = read_tensors(inputs).tensors
    d = tensors["a"] @ tensors["b"]
    d[len(d) - unwritten :, 32:] = 0
    (folder := Path("out/gfx942/-it's mine")).mkdir(parents=True, exist_ok=True)
    save_file({"d": d}, folder / inputs.name)
    return pipeline.run(PROBLEMS, hw="gfx942", outputs="out", store="store", run_id=name, **config)


def typed(command):
    return CliRunner().invoke(app, shlex.split(command)[1:])


def test_from_a_stand_in_to_a_failure_with_its_history(pipeline, visit):
    first = pipeline.run(PROBLEMS, hw="gfx942")
    assert first.passed
    assert (
        (first.folder / "logs/summary.log").read_text().startswith("No gfx942 output was checked: the host")
    )
    assert "MX_F4BS (1 problem): gfx942 has no e2m1" in first.said
    assert JUnitXml.fromfile(str(first.folder / "junit.xml")).skipped == 2

    (inputs,) = first.folder.glob("inputs/*")
    good, bad = night(pipeline, inputs, "one"), night(pipeline, inputs, "two", unwritten=16, print_max=0)
    assert (good.passed, bad.passed) == (True, False)
    assert bad.said.endswith(f"Report: {bad.folder / 'report.html'}\n")
    Draft202012Validator(SCHEMA).validate(bad.report)
    (row,) = bad.report["rows"]
    assert row["history"]["mean_abs_diff"] == [
        float(f"{run.rows[0]['mean_abs_diff']:.3g}") for run in (good, bad)
    ]
    assert [run["origins"][0]["verdicts"]["expected"] for run in bad.report["runs"]] == [1, 0]
    outside = [[digit > "2" for digit in line] for line in row["heat_map"]["cells"]]
    assert outside == [[i >= 48 and j >= 32 for j in range(0, 48, 2)] for i in range(0, 64, 2)]

    assert json.loads(typed(f"{row['command']} --json").stdout)["verdict"] == row["verdict"]
    page = visit(bad.folder / "report.html")
    page.get_by_text("Its formulas and operands").click()
    assert typed(row["trace_command"]).stdout == f"{page.inner_text('.derivation')}\n"
    assert row["trace_command"] in page.inner_text(".detail")
    assert len(bad.report["device"]["figures"]) == page.locator("#device tbody tr").count() > 0


def test_an_old_run_shows_no_later_one(pipeline):
    (inputs,) = pipeline.run(PROBLEMS, hw="gfx942").folder.glob("inputs/*")
    runs = [night(pipeline, inputs, name).report["runs"] for name in ("one", "two", "one")]
    assert [[run["run_id"] for run in listed] for listed in runs] == [["one"], ["one", "two"], ["one"]]
