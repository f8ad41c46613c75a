"""Every number in every table has a complete trace, and its operands give that number."""

import json
import math
import re
import shlex
import shutil
from collections import defaultdict
from dataclasses import make_dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gemmcheck.baselines.schema import BASELINE_KEY, rows_in
from gemmcheck.files.digests import file_digest
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.runs.chain import read_chain
from gemmcheck.runs.rows import Row
from gemmcheck.trace.cells import Tracer
from gemmcheck.trace.runs import run_in_folder
from gemmcheck.trace.tree import Trace, as_json, as_text
from tests.audit.conftest import DEVICE, RUN

HASH = re.compile(r"\b[0-9a-f]{64}\b")
ARITHMETIC = {"sqrt": math.sqrt, "dot": np.dot, "maximum": np.maximum, "abs": abs, "max": max, "min": min}


def numeric_columns(table):
    return [f.name for f in table.schema if pa.types.is_integer(f.type) or pa.types.is_floating(f.type)]


def nodes_of(root):
    found = {root: None}
    waiting = [root]
    while waiting:
        new = [node for node in waiting.pop().operands if node not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return list(found)


def assert_complete(root):
    """Every operand that a formula names is there, and each branch ends in a hash, source or constant."""
    for node in nodes_of(root):
        assert set(re.findall(r"\{(.+?)\}", node.formula or "")) <= {
            operand.name for operand in node.operands
        }
        if not node.operands:
            kind = node.source.get("kind")
            assert kind in ("file", "code", "run", "citation", "constant"), node.name
            is_versioned = (
                node.value in ("the inputs stage", "the reference stage") and node.source["version"]
            )
            assert kind in ("citation", "constant") or is_versioned or HASH.search(str(node.source)), (
                node.name
            )
            assert kind != "code" or {"python", "gemmcheck", "numpy"} <= node.source["versions"].keys()
            assert kind != "citation" or node.source["Title"]
    json.dumps(as_json(root), allow_nan=False)


def evaluated(node, **functions):
    values = {operand.name: np.asarray(operand.value)[()] for operand in node.operands}
    code = re.sub(r"\{(.+?)\}", r"values['\1']", node.formula)
    return eval(code, {"values": values, **ARITHMETIC, **functions})


def by_name(root):
    return {node.name: node for node in nodes_of(root)}


@pytest.fixture(scope="module")
def tracer(made):
    return Tracer(run_in_folder(read_chain(made / RUN, "classify")))


@pytest.fixture(scope="module")
def checked(tracer):
    return [row for row in tracer.run.rows if row.elements]


def test_the_run_has_the_three_tables_that_are_walked(made):
    assert {path.stem for path in (made / RUN).glob("*.parquet")} == {"comparisons", "baselines", "audit"}


@pytest.mark.parametrize("name", ["comparisons", "baselines", "audit"])
def test_every_numeric_cell_has_a_complete_trace(made, tracer, name):
    table = pq.read_table(made / RUN / f"{name}.parquet")
    device = tracer.device(tracer.run.comparisons["audit_sha256"][0].as_py())
    trace, subjects = {
        "comparisons": (tracer.trace, tracer.run.rows),
        "baselines": (tracer.trace, rows_in(tracer.run.baselines.select(BASELINE_KEY))),
        "audit": (device.cell, device.figures),
    }[name]
    rows = table.to_pylist()
    for column in numeric_columns(table):
        assert table[column].null_count < len(rows), f"no row has a {column}, so its trace is untested"
        for row, subject in zip(rows, subjects, strict=True):
            node = trace(subject, column)
            assert node.value == row[column], (column, row)
            assert_complete(node)
            is_stated = name == "audit" or column in ("m", "n", "k", "batch")
            assert node.formula or is_stated or row[column] is None, column


@pytest.mark.parametrize(
    ("column", "behind"),
    [
        ("tensilelite_verdict", "tensilelite_tolerance"),
        ("origin", "output"),
        ("unit_model", "arithmetic"),
        ("layout", "problem"),
    ],
)
def test_a_column_of_text_is_traced_to_what_it_was_taken_from(tracer, checked, column, behind):
    assert [operand.name for operand in tracer.trace(checked[0], column).operands] == [behind]


def test_every_cell_of_text_has_a_complete_trace(tracer):
    table = tracer.run.comparisons
    for row in tracer.run.rows:
        for column in set(table.column_names) - set(numeric_columns(table)):
            assert_complete(tracer.trace(row, column))


def test_no_operand_is_hidden_by_a_column_of_the_same_name(tracer, checked):
    for row in checked:
        assert not tracer.comparison(row).operands.keys() & vars(row).keys()


def test_a_number_with_no_derivation_is_refused(tracer, checked):
    wider = make_dataclass("Wider", [("joules", float, 2.5)], bases=(Row,), frozen=True)
    with pytest.raises(KeyError, match="joules has no derivation"):
        tracer.trace(wider(**vars(checked[0])), "joules")
    with pytest.raises(AssertionError):
        assert_complete(Trace("power", 1.0, "{joules}", operands=(Trace("joules", 2.5),)))


def test_each_arithmetic_formula_gives_its_figure_from_the_traced_operands(tracer, checked):
    recomputed = defaultdict(int)
    for row in checked:
        roots = [tracer.trace(row, column) for column in ("verdict", "share_of_peak")]
        for node in (node for root in roots for node in nodes_of(root) if node.formula):
            calls = set(re.findall(r"(\w+)\(", node.formula))
            numbers = all(isinstance(operand.value, int | float | list) for operand in (node, *node.operands))
            if numbers and calls <= ARITHMETIC.keys() and "." not in node.name:
                assert evaluated(node) == pytest.approx(node.value, rel=1e-9, abs=0), (
                    node.name,
                    row.problem,
                )
                recomputed[node.name] += node.value != 0
    expected = "error_over_limit tau running in_chain one_signed"
    expected += " rounding_error truncation_error conversion_error reduction_error"
    expected += " mean_abs_diff_bound rms_error_over_limit_bound tflops peak_tflops share_of_peak"
    assert set(expected.split()) <= {name for name, count in recomputed.items() if count}


def test_the_limit_of_a_plain_product_is_its_traced_error(tracer, checked):
    for row in (row for row in checked if row.batch == 1):
        limit = tracer.trace(row, "limit")
        assert evaluated(limit, carried=lambda error, *_: error) == pytest.approx(
            limit.value, rel=1e-12, abs=0
        )


def test_the_rounding_weight_is_lambda_u_root_k(tracer, checked):
    row = next(row for row in checked if row.type == "SSS" and not row.compute)
    nodes = by_name(tracer.trace(row, "rounding_shape"))
    assert nodes["u"].value == 2.0**-24
    assert nodes["rounding_shape"].value[0] == pytest.approx(
        nodes["lambda"].value * 2.0**-24 * math.sqrt(200)
    )


def test_the_traced_files_give_the_traced_figures(made, tracer, checked):
    for row in (row for row in checked if row.batch == 1):
        nodes = by_name(tracer.trace(row))
        for name in ("inputs", "output"):
            assert file_digest(made / nodes[name].value) == nodes[name].source["sha256"]
        inputs, d = (
            read_tensors(made / nodes["inputs"].value).tensors,
            read_tensors(made / row.file).find("d"),
        )
        tensors = {"D": d.astype(float), "R": inputs["a"].astype(float) @ inputs["b"].astype(float)}
        for column in ("elements", "max_abs_diff", "mean_abs_diff", "cosine_sim"):
            code = tracer.trace(row, column).formula.format(D="D", R="R")
            assert eval(code, {**vars(np), "norm": np.linalg.norm}, tensors) == pytest.approx(
                vars(row)[column]
            )
        worst = tuple(nodes["worst"].value[1:])
        value, reference = tensors["D"][worst], tensors["R"][worst]
        assert (nodes["d"].value, nodes["r"].value) == (value, pytest.approx(reference))
        toward = FORMATS[nodes["d_format"].value].dtype.type(math.copysign(math.inf, reference - value))
        edge = (value + float(np.nextafter(d[worst], toward))) / 2
        excess = max(0, abs(reference - value) - abs(edge - value))
        assert nodes["excess"].value == pytest.approx(excess, abs=1e-13)


def test_a_bug_is_traced_to_its_element_and_the_unit_to_its_cited_sentence(made, tracer, checked):
    row = next(row for row in checked if row.verdict == "likely_bug")
    nodes = by_name(tracer.trace(row))
    assert nodes["worst"].value == [0, 5, 7]
    units = json.loads((made / DEVICE).read_text())["MatrixUnits"]
    (block,) = (node for name, node in nodes.items() if name.endswith(".Block"))
    unit = units[int(block.name.split(".")[1])]
    assert "bf16" in unit["Inputs"]
    assert block.value == unit["Block"]
    assert any(sentence in block.note for sentence in unit["Evidence"])


def test_a_peak_names_the_figure_of_its_own_precision(tracer, checked):
    for kind, figure in (("BBS", "BF16"), ("HHS", "FP16"), ("F8BS", "FP8")):
        row = next(row for row in checked if row.type.startswith(kind) and row.peak_tflops)
        (stated,) = by_name(tracer.trace(row, "peak_tflops"))["peaks"].operands
        assert stated.name == f"Chip.{figure} Dense"


def test_a_baseline_lists_the_runs_behind_it(tracer):
    for baseline in tracer.run.baselines.to_pylist():
        (runs,) = tracer.trace(
            Row(**{name: baseline[name] for name in BASELINE_KEY}), "mean_abs_diff_max"
        ).operands
        assert [run.name for run in runs.operands] == ["night-1", "night-2"]
        assert max(run.value for run in runs.operands) == baseline["mean_abs_diff_max"]


def test_a_derived_device_figure_is_the_product_of_its_operands(made, gemmcheck):
    figures = pq.read_table(made / RUN / "audit.parquet").to_pylist()
    figure = next(f for f in figures if f["formula"] and f["device"] != "sm_90" and "/" not in f["formula"])
    said = gemmcheck("trace", made / RUN, "--hw", figure["device"], "--figure", figure["path"], "--json")
    tree = json.loads(said.out)
    product = math.prod(operand["value"] for operand in tree["operands"] if operand["name"] != "code")
    assert math.log10(product / tree["value"]) == pytest.approx(
        round(math.log10(product / tree["value"])), abs=0.01
    )


@pytest.mark.parametrize(
    "words",
    [
        "--problem SSS_NN_20 --kernel mine",
        "--problem SSS_NN_20 --kernel mine --column rms_error_over_limit_bound",
        "--problem SSS_NN_20 --kernel mine --column mean_abs_diff_level",
        "--problem BBS --kernel mine --column share_of_peak",
        "--problem BBS --kernel emulated --column limit",
        "--figure 'chip.bf16 dense'",
    ],
)
def test_a_stored_run_traces_alike_once_results_are_gone_and_the_device_has_changed(work, gemmcheck, words):
    words = shlex.split(words)
    before = gemmcheck("trace", work / RUN, *words)
    shutil.rmtree(work / "results")
    (work / DEVICE).write_text("{}")
    after = gemmcheck("trace", "--store", work / "store", "--run-id", "night-2", *words)
    assert (before.status, after.out) == (0, before.out)


def test_an_earlier_night_is_traced_as_it_was(made, gemmcheck, checked):
    words = ["--problem", "sss_nn_20", "--kernel", "mine", "--column", "mean_abs_diff", "--json"]
    first = json.loads(gemmcheck("trace", "--store", made / "store", "--run-id", "night-1", *words).out)
    words[-2] = "mean_abs_diff_level"
    level = json.loads(gemmcheck("trace", made / RUN, *words).out)
    assert first["value"] == level["value"]
    assert first["value"] not in [row.mean_abs_diff for row in checked if row.kernel == "mine"]


def test_every_command_in_the_report_prints_its_rows_trace(made, gemmcheck, monkeypatch):
    monkeypatch.chdir(made)
    for row in json.loads((RUN / "report.json").read_text())["rows"]:
        said = gemmcheck(*shlex.split(row["trace_command"])[1:])
        assert (said.status, said.err) == (0, "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("RUN", r"name one with --problem:\n  BBS_TN_24x20x96_\w+\n"),
        ("RUN --problem HHS", r"name one with --problem:\n  HHS_NN\S+\n  HHS_NT\S+\n$"),
        ("RUN --problem BBS", r"name one with --kernel:\n  emulated\n  mine\n$"),
        ("RUN --problem DDD", r"--problem 'DDD' fits none of:\n  BBS"),
        ("RUN --problem BBS --kernel mine --column limt", "did you mean limit"),
        ("RUN --problem BBS --kernel mine --column count", "only an output that has been expected has a"),
        ("RUN --figure BF16", r"name one with --figure:\n  Chip.BF16 Dense\n"),
        ("RUN --figure BF16 --problem BBS", "takes no --problem"),
        ("RUN --run-id night-1", "choose among the runs of a --store"),
        ("--store STORE", r"name one with --run-id:\n  night-1\n  night-2\n$"),
        ("--store nowhere", "nowhere: holds no runs"),
        ("nowhere", "nowhere: holds no run's records"),
        ("", "name a run's folder"),
    ],
)
def test_a_vague_or_wrong_request_is_answered_with_the_choices(made, gemmcheck, words, message):
    places = {"RUN": made / RUN, "STORE": made / "store"}
    said = gemmcheck("trace", *(places.get(word, word) for word in words.split()))
    assert said.status == 2
    assert re.search(message, said.err)


def test_an_unchecked_row_says_why(made, gemmcheck):
    missing = gemmcheck(
        "trace", made / RUN, "--problem", "HHS_NN", "--kernel", "mine", "--column", "cosine_sim"
    )
    assert "the output is missing" in missing.out
    assert "matches no problem" in gemmcheck("trace", made / RUN, "--problem", "stray").out


def test_an_edited_table_is_not_traced(work, gemmcheck):
    table = pq.read_table(work / RUN / "comparisons.parquet")
    pq.write_table(table.slice(1), work / RUN / "comparisons.parquet")
    said = gemmcheck("trace", work / RUN, "--problem", "BBS", "--kernel", "mine")
    assert said.status == 2
    assert "comparisons.parquet: was edited" in said.err


def test_users_text_cannot_drive_the_terminal():
    text = as_text(
        Trace("output", "\x1b[2Jname\nverdict = expected", source={"kind": "file", "kernel": "\a"})
    )
    assert text.splitlines() == [r"output = \x1b[2Jname\nverdict = expected", r"    kernel: \x07"]
