from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmcheck.dumps.folders import read_dump
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.problems.problem import SCALAR, Problem

PROBLEM = Problem(m=2, n=2, k=3, a_format="bf16", b_format="bf16", d_format="bf16")
A = [[1, -2.5, 3], [4, 5, 15]]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("text")


def printed(rows):
    return "".join("".join(f"{value:15.6e}" for value in row) + "\n" for row in rows)


def dump_of_a(folder, text, problem=PROBLEM):
    (folder / "batch_0_A_input.txt").write_bytes(text.encode())
    return read_dump(folder, problem)


@pytest.mark.parametrize("index", ["0", "0_0"])
def test_rows_are_stored_rows_without_padding(tmp_path, index):
    a, b = np.array(A), np.array([[1, 0], [0, 2], [1, 1]])
    (tmp_path / f"batch_{index}_A_input.txt").write_text(printed(a.T))
    (tmp_path / f"batch_{index}_B_input.txt").write_text(printed(b))
    (tmp_path / "batch_0_D_output.txt").write_text(printed(a @ b))
    (tmp_path / "batch_0_D_Gold_output.txt").write_text(printed(0 * a @ b))
    dump = read_dump(tmp_path, replace(PROBLEM, layout="TN", lda=8, a_scale=SCALAR))
    tensors = {name: tensor.astype(float).tolist() for name, tensor in dump.tensors.items()}
    assert tensors == {"a": [A], "b": [b.tolist()], "d": [[[4, -2], [19, 25]]]}
    assert list(dump.missing) == ["a_scale"]


@pytest.mark.parametrize("name", ["f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_seven_digits_identify_every_narrow_value(tmp_path, name):
    format = FORMATS[name]
    codes = np.arange(1 << format.bits, dtype=f"u{format.bits // 8}").reshape(-1, 16)
    with np.errstate(invalid="ignore"):
        values = codes.view(format.dtype).astype(float)
    dump = dump_of_a(tmp_path, printed(values), replace(PROBLEM, m=len(codes), k=16, a_format=name))
    numbers = ~np.isnan(values)
    assert np.array_equal(dump.tensors["a"][0].view(codes.dtype)[numbers], codes[numbers])
    assert np.isnan(dump.tensors["a"][0].astype(float)[~numbers]).all()
    assert dump.lost_digits == {"a": 0}


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_the_lost_digits_bound_the_error_closely(tmp_path, name):
    rng = np.random.default_rng(0)
    values = (rng.uniform(1, 1.1, (300, 250)) * 10.0 ** rng.integers(-30, 30, 250)).astype(
        FORMATS[name].dtype
    )
    dump = dump_of_a(tmp_path, printed(values), replace(PROBLEM, m=300, k=250, a_format=name))
    error = np.abs(values.astype(float) / dump.tensors["a"][0] - 1).max()
    assert 0.9 * dump.lost_digits["a"] < error <= dump.lost_digits["a"]


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=8))
def test_any_float32_is_accepted_and_prints_the_same_again(scratch, row):
    dump = dump_of_a(scratch, printed([row]), replace(PROBLEM, m=1, k=len(row), a_format="f32"))
    assert printed(dump.tensors["a"][0]) == printed([row])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n  \n"),
        lambda text: text.upper().strip().replace("  ", "\t"),
    ],
)
def test_resaved_files_give_the_same_values(tmp_path, resave):
    assert dump_of_a(tmp_path, resave(printed(A))).tensors["a"].astype(float).tolist() == [A]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds 0 rows, but a is stored as 2×3"),
        (printed(A * 2), "holds 4 rows"),
        (printed(np.transpose(A)), "line 1 has 2 values, but a is stored as 2×3"),
        (printed(A)[:-2], r"line 2: '1\.500000e\+0' is cut short"),
        ("Matrix A\n" + printed(A), "line 1: expected only numbers.*Matrix"),
        (printed(A).replace("   ", ";"), "line 1: expected only numbers"),
        ("\n" + printed([A[0], [1, 1.001, 1]]), r"line 3: 1\.001000e\+00 is no bf16 value"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"batch_0_A_input\.txt: {message}"):
        dump_of_a(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "value"), [("e4m3fnuz", 448), ("e4m3", np.inf), ("f16", 1e9), ("f32", 1e99)]
)
def test_values_beyond_the_type_are_refused(tmp_path, name, value):
    with pytest.raises(InputError, match=f"is no {name} value"):
        dump_of_a(tmp_path, printed([[value]]), replace(PROBLEM, m=1, k=1, a_format=name))


def test_k_of_zero_is_blank_lines(tmp_path):
    assert dump_of_a(tmp_path, "\n\n", replace(PROBLEM, k=0)).tensors["a"].shape == (1, 2, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"batch": 4}, "only the first of 4 batches"), ({"a_format": "i32"}, "prints no i32")],
)
def test_problems_that_text_cannot_hold_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        dump_of_a(tmp_path, printed(A), replace(PROBLEM, **changes))
