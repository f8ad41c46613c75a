"""Kernels that hand in an earlier launch's answer, or spoil their inputs, and correct look-alikes."""

import sys
from itertools import count

import numpy as np
import pytest

from gemmcheck.bundle import ROOT
from gemmcheck.kernels.backends import NumpyBackend
from gemmcheck.kernels.command import CommandRunner
from gemmcheck.kernels.decoys import random_rotation
from gemmcheck.kernels.function import runner_of
from gemmcheck.kernels.stand_ins import stand_in_output
from gemmcheck.outputs.output import read_output
from gemmcheck.outputs.site import Site
from gemmcheck.pipeline.needs import variant_bytes
from gemmcheck.problems.problem import LAYOUTS, MX, SCALAR, VECTOR, Scaling
from gemmcheck.problems.recipes.inputs import generate


@pytest.fixture
def judge(kit):
    def causes_of(kernel, problems, repeats=1):
        """For each problem in turn, the sentence of each kind of cause."""
        runner = runner_of(kernel, NumpyBackend()) if callable(kernel) else kernel
        results = [kit.judged(problem, kit.run_here(runner, problem, repeats)) for problem in problems]
        assert [r.verdict for r in results] == ["likely_bug" if r.causes else "expected" for r in results]
        return [{cause.kind: str(cause) for cause in result.causes} for result in results]

    return causes_of


@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize("returns", [True, False], ids=["pool", "workspace"])
def test_a_kernel_with_only_one_layout_passes_only_that(kit, judge, slots, returns):
    pool, calls = np.zeros((slots, 240, 200), np.float32), count()

    def kernel(a, b, d, problem):
        out = pool[next(calls) % slots]
        if problem.layout == "NN":
            np.matmul(a, b, out=out)
        return out if returns else np.copyto(d, out)

    first, *others = judge(kernel, [kit.problem(m=240, n=200, layout=x) for x in LAYOUTS], repeats=3)
    assert (first, all(others)) == ({}, True)
    assert slots > 1 or all(list(causes) == ["inherited"] for causes in others)


@pytest.mark.parametrize(("dtype", "batch"), [("f32", 1), ("c64", 2)])
def test_an_inherited_tile_is_placed(kit, judge, dtype, batch):
    workspace = {}

    def kernel(a, b, d, problem):
        out = workspace.setdefault("out", np.zeros_like(d))
        columns = 20 if problem.layout == "NN" else 16
        out[..., :columns] = a @ b[..., :columns]
        d[...] = out

    _, causes = judge(kernel, [kit.problem(dtype, batch=batch, layout=x) for x in ("NN", "TN")])
    assert "columns 16-19" in causes["inherited"]


@pytest.mark.parametrize("size", [(1, 1), (1, 20), (24, 1)])
def test_even_a_dot_product_cannot_be_inherited(kit, judge, size):
    out = np.zeros(size, np.float32)

    def kernel(a, b, problem):
        return np.matmul(a, b, out=out) if problem.layout == "NN" else out

    found = judge(kernel, [kit.problem(m=size[0], n=size[1], layout=x) for x in ("NN", "TT")])
    assert list(map(bool, found)) == [False, True]


@pytest.mark.parametrize("skipped", [2, 3, 5, 6, 8])
def test_a_launch_that_does_nothing_is_seen_among_repeats(kit, judge, skipped):
    out, calls = np.zeros((24, 20), np.float32), count()
    (causes,) = judge(
        lambda a, b: out if next(calls) == skipped else np.matmul(a, b, out=out), [kit.problem()], repeats=3
    )
    assert "inherited" in causes
    assert causes.keys() <= {"inherited", "intermittent"}


def test_a_race_in_a_decoy_is_not_called_inherited(kit, judge):
    errors = iter([1, 0, 0])

    def kernel(a, b, d):
        d[...] = a @ b
        d[:8, :4] += next(errors)

    (causes,) = judge(kernel, [kit.problem()])
    assert list(causes) == ["intermittent"]
    assert "rows 0-7 of columns 0-3" in causes["intermittent"]


def command(tmp_path, line):
    words = ("sh", "-c", f'"$0" -S {ROOT}/examples/harness.py "$1" "$2"; {line}', sys.executable)
    return CommandRunner((*words, "{problem}", "{report}", "{d}", "{b}"), tmp_path / "files", Site())


def test_a_command_cannot_hand_in_an_earlier_runs_file(kit, judge, tmp_path):
    assert judge(command(tmp_path, f'cp "$3" {tmp_path}/last'), [kit.problem()]) == [{}]
    (causes,) = judge(command(tmp_path, f'cp {tmp_path}/last "$3"'), [kit.problem()])
    assert list(causes) == ["inherited"]


def test_a_kernel_that_caches_by_address_is_not_accused(kit, judge):
    packed = {}

    def kernel(a, b, d):
        x, y = (packed.setdefault(side.ctypes.data, side.copy()) for side in (a, b))
        d[...] = x @ y

    assert not any(judge(kernel, [kit.problem(layout=layout) for layout in LAYOUTS * 3], repeats=2))


@pytest.mark.parametrize(
    ("types", "fields"),
    [
        (("f32",), {"m": 20, "alpha_vector": True, "beta": 2, "bias": "f32", "activation": "relu"}),
        (("f32",), {"m": 20, "batch": 3, "stride_b": 0, "bias": "f32", "bias_per_column": True}),
        (("e2m1", "bf16"), {"m": 64, "a_scale": MX, "b_scale": MX}),
        (("e4m3", "e4m3"), {"a_scale": VECTOR, "b_scale": SCALAR, "d_scale": True}),
        (("e4m3", "f32"), {"n": 64, "a_scale": Scaling("f32", 16, 16), "b_scale": Scaling("f32", 16, 16)}),
    ],
)
def test_rotating_the_inputs_rotates_the_output(kit, gfx950, types, fields):
    problem = kit.problem(*types, **fields)
    tensors, rotation = generate(problem), random_rotation(problem)
    d, moved = (
        stand_in_output("emulated", problem, inputs, gfx950).d
        for inputs in (tensors, rotation.applied(tensors))
    )
    assert rotation.rows or rotation.columns
    assert np.array_equal(np.roll(d, (rotation.rows, rotation.columns), (-2, -1)), moved)


def test_decoys_survive_the_file_and_are_no_repeats(kit, tmp_path):
    calls = count()

    def kernel(a, b, d):
        d[...] = a @ b if next(calls) else 0

    output = kit.run_here(runner_of(kernel, NumpyBackend()), kit.problem())
    output.write(tmp_path / "out.safetensors")
    read = read_output(tmp_path / "out.safetensors", kit.problem(), None)
    assert (read.evidence, len(read.results), len(read.launches)) == (output.evidence, 1, 1)
    assert kit.judged(kit.problem(), read).verdict == "likely_bug"


@pytest.mark.parametrize("name", ["a", "b", "c", "a_scale", "bias"])
def test_a_changed_input_is_named_and_later_repeats_get_a_fresh_one(kit, judge, name):
    def kernel(**given):
        a, b = (given[x].astype(np.float32) for x in "ab")
        given["d"][...] = given["a_scale"] * (a @ b) + given["c"] + given["bias"]
        given[name][0, 0] = 3

    problem = kit.problem("e4m3", "f32", beta=1, bias="f32", a_scale=VECTOR)
    shown = name.upper() if len(name) == 1 else name
    assert judge(kernel, [problem], repeats=3) == [
        {"changed_inputs": f"the kernel changed its inputs: {shown}"}
    ]


def test_a_command_that_changes_an_input_file(kit, judge, tmp_path):
    found = judge(command(tmp_path, 'cp "$3" "$4"'), [kit.problem()], repeats=2)
    assert found == [{"changed_inputs": "the kernel changed its inputs: B"}]


def test_c_may_be_updated_in_place_if_it_is_the_output(kit, judge):
    assert judge(lambda a, b, c, beta: np.add(a @ b, c, out=c), [kit.problem(beta=1)], repeats=3) == [{}]


@pytest.mark.parametrize("right_in_d", [True, False])
def test_d_is_judged_if_the_function_also_returns_a_tensor(kit, judge, right_in_d):
    def kernel(a, b, d):
        d[...], returned = (a @ b, np.zeros_like(d)) if right_in_d else (5, a @ b)
        return returned

    (causes,) = judge(kernel, [kit.problem()])
    assert list(causes)[:1] == ([] if right_in_d else ["two_outputs"])


@pytest.mark.parametrize("size", [(24, 20), (1, 1)])
@pytest.mark.parametrize("stale", [0, 1])
def test_one_stale_half_of_a_double_buffer_is_seen(kit, judge, size, stale):
    halves, calls = np.zeros((2, *size), np.float32), count()

    def kernel(a, b, d, problem):
        half = next(calls) % 2
        if problem.layout == "NN" or half != stale:
            np.matmul(a, b, out=halves[half])
        d[...] = halves[half]

    found = judge(kernel, [kit.problem(m=size[0], n=size[1], layout=x) for x in ("NN", "TN")], repeats=2)
    assert list(map(bool, found)) == [False, True]


@pytest.mark.parametrize("fields", [{"m": 1, "n": 1}, {"batch": 2, "lda": 24, "stride_a": 0, "n": 1, "m": 1}])
def test_a_remembered_dot_product_is_inherited(kit, judge, fields):
    problem = kit.problem(**fields)
    a, b = generate(problem).values()
    assert list(judge(lambda: a @ b, [problem])[0]) == ["inherited"]


def test_a_dot_product_that_zeros_give_too_is_not_accused(kit, judge):
    problem = kit.problem(m=1, n=1, k=0, bias="f32")
    assert judge(lambda a, b, bias: a @ b + bias, [problem]) == [{}]


@pytest.mark.parametrize("fields", [{}, {"amax": True}])
def test_a_job_has_memory_for_a_kernel_whose_every_launch_differs(kit, fields):
    def gemm(a, b, d, **further):
        d[...] = next(launches)
        return {"amax": 1.0}

    launches, problem = count(), kit.problem(m=128, n=128, **fields)
    output = kit.run_here(runner_of(gemm, NumpyBackend()), problem, repeats=30)
    kept = sum(x.nbytes for result in (*output.variants, *output.decoy_results) for x in result.values())
    assert kept <= variant_bytes(problem, 30) < 2 * kept
