"""Every kind of problem through a function and a command: correct, and with a fault in each output."""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

from gemmcheck.errors import InputError
from gemmcheck.formats.tensor_files import write_tensors
from gemmcheck.judge.decoys import of_zeroed
from gemmcheck.judge.guards import shown
from gemmcheck.judge.stated import judge_of
from gemmcheck.kernels import decoys
from gemmcheck.kernels.backends import NumpyBackend
from gemmcheck.kernels.command import CommandRunner
from gemmcheck.kernels.function import runner_of
from gemmcheck.kernels.launches import launch_all
from gemmcheck.kernels.runner import Request
from gemmcheck.kernels.stand_ins import stand_in_output
from gemmcheck.operation.grouping import gemms_of
from gemmcheck.outputs.evidence import Evidence
from gemmcheck.outputs.output import read_output
from gemmcheck.outputs.site import Site
from gemmcheck.problems.problem import MX, VECTOR, Problem, Scaling
from gemmcheck.problems.recipes.inputs import generate
from gemmcheck.problems.tensors import output_specs
from tests.groups.kinds import KINDS as EVERY_KIND
from tests.kernels import any_gemm

BASE = {"m": 20, "n": 32, "k": 64, "layout": "TN", "a_format": "bf16", "b_format": "bf16", "d_format": "bf16"}
FP4 = {"a_format": "e2m1", "b_format": "e2m1", "a_scale": MX, "b_scale": MX}
EXPERTS = {"experts": 5, "topk": 2, "topk_weights": True, "bias": "bf16"}
FIELDS = {
    "groups": {"groups": 3, "group_sizes": (9, 0, 7), "aux": "f32", "activation": "relu", "ldd": 24},
    "groups along n": {"groups": 2, "group_axis": "n", "layout": "NT", "alpha_vector": True},
    "groups along k": {"groups": 3, "group_axis": "k", "beta": 2, "d_format": "f32"},
    "masked": {"batch": 3, "masked": "m", "a_format": "e4m3", "b_format": "e4m3", "a_scale": VECTOR},
    "list": {"sizes": ((20, 32, 64), (1, 1, 8), (0, 3, 5)), "bias": "bf16", "alpha": 2, "aux": "bf16"},
    "stage 1": {**EXPERTS, **FP4, "n": 64, "activation": "swiglu", "b_storage": "aiter"}
    | {"d_format": "e2m1", "d_block_scale": MX},
    "stage 2": {**EXPERTS, "moe_stage": 2},
    "int4": {"b_format": "u4", "b_zero": True, "b_scale": Scaling("bf16", 1, 32)},
    "shuffled": {**FP4, "b_storage": "aiter", "a_scale_storage": "nvidia", "b_scale_storage": "nvidia"},
    "sparse a": {"sparse": "a", "batch": 2, "lda": 80, "bias": "f32", "bias_per_batch": True, "amax": True},
    "sparse b": {"sparse": "b", "layout": "NT", "e": "bf16", "activation": "drelu"}
    | dict.fromkeys(("bias_grad", "a_sum", "b_sum"), "f32"),
}
KINDS = {name: Problem(**BASE | fields) for name, fields in FIELDS.items()}
OUTPUTS = [(kind, name) for kind in KINDS for name, x in output_specs(KINDS[kind]).items() if all(x.shape)]


def function(*faults):
    return runner_of(lambda **given: any_gemm.gemm(faults, **given), NumpyBackend())


@pytest.fixture
def causes(kit):
    def found(runner, problem, repeats=1):
        result = kit.judged(problem, kit.run_here(runner, problem, repeats))
        assert result.verdict == ("likely_bug" if result.causes else "expected"), result
        return [(cause.kind, str(cause)) for cause in result.causes]

    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_correct_function_passes_from_its_file(kit, tmp_path, kind):
    kit.run_here(function(), KINDS[kind], repeats=2).write(tmp_path / "out.safetensors")
    output = read_output(tmp_path / "out.safetensors", KINDS[kind], None)
    result = kit.judged(KINDS[kind], output)
    assert (result.verdict, output.bounds_checked, len(output.results)) == ("expected", True, 1), result


@pytest.mark.parametrize(("kind", "name"), OUTPUTS)
def test_each_output_is_judged_guarded_and_prefilled(kit, causes, kind, name):
    problem = KINDS[kind]
    result = kit.judged(problem, kit.run_here(function(("wrong", name)), problem))
    assert result.verdict == "likely_bug"
    assert result.output == name or f"{name}: " in str(result)
    overrun, unwritten = causes(function(("overrun", name), ("unwritten", name)), problem)
    assert overrun[0] == "out_of_bounds"
    assert f"2 after {shown(name)}, up to 2 past its end" in overrun[1]
    assert unwritten[1].startswith(f"{shown(name)} still holds its sentinel")


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_is_told_all_and_every_output_is_guarded(kit, tmp_path, monkeypatch, kind):
    """Overruns leave the values right, so those show that the command found every input."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr("gemmcheck.kernels.launches.DECOYS", 0)  # for speed; they take the same path
    problem, names = KINDS[kind], [name for own, name in OUTPUTS if own == kind]
    words = (sys.executable, any_gemm.__file__, "{problem}", *(f"overrun={name}" for name in names))
    output = kit.run_here(CommandRunner(words, tmp_path / "files", Site()), problem)
    result = kit.judged(problem, output)
    assert [cause.kind for cause in result.causes] == ["out_of_bounds"] * len(names)
    assert output.results_sha256 == kit.run_here(function(), problem).results_sha256


def test_a_command_with_a_wrong_further_output(causes, tmp_path):
    words = (sys.executable, any_gemm.__file__, "{problem}", "wrong=aux")
    ((_, sentence),) = causes(CommandRunner(words, tmp_path / "files", Site()), KINDS["groups"])
    assert sentence.startswith("aux: group 0")


@pytest.mark.parametrize(
    ("kind", "placeholders", "words"),
    [
        ("groups", "{groups} {offsets} {aux} {activation}", "3 files/offsets.bin files/aux.bin relu"),
        (
            "list",
            "{sizes} {m} {alpha} {bias} {aux}",
            "20,32,64,1,1,8,0,3,5 20,1,0 2.0,2.0,2.0 files/bias.0.bin,",
        ),
        ("sparse a", "{lda} {stride_a} {amax} {a_metadata} {bias} {bias_per_batch}", "40 800 files/amax.bin"),
    ],
)
def test_placeholders(kit, tmp_path, kind, placeholders, words):
    command = ("sh", "-c", f'echo "$@" > {tmp_path}/seen', "sh", *placeholders.split())
    kit.run_here(CommandRunner(command, tmp_path / "files", Site()), KINDS[kind])
    assert (tmp_path / "seen").read_text().replace(f"{tmp_path}/", "").startswith(words)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kernel_for_dense_products_declines_every_other_kind(kit, tmp_path, kind):
    def dense(a, b, d, c=None, alpha=1, beta=0, bias=None, activation=None, a_scale=None, b_scale=None):
        raise AssertionError

    with pytest.raises(InputError, match="which the function does not take"):
        kit.run_here(runner_of(dense, NumpyBackend()), KINDS[kind])
    words = "false {d} {c} {alpha} {beta} {bias} {activation} {a_scale} {b_scale}"
    with pytest.raises(InputError, match="which the command is not given"):
        kit.run_here(CommandRunner((*words.split(),), tmp_path / "files", Site()), KINDS[kind])


def test_further_outputs_may_be_returned_but_not_left_out(kit):
    def kernel(a, b, d):
        d[...] = a @ b
        return {"aux": a @ b, "amax": float(np.abs(d).max())}

    runner, problem = runner_of(kernel, NumpyBackend()), kit.problem(aux="f32", amax=True)
    output = kit.run_here(runner, problem)
    assert (kit.judged(problem, output).verdict, output.bounds_checked) == ("expected", False)
    with pytest.raises(InputError, match="neither takes a_sum nor returns a_sum"):
        kit.run_here(runner, kit.problem(aux="f32", a_sum="f32"))


def test_a_list_may_be_returned(kit):
    problem = kit.problem(sizes=((24, 20, 64), (3, 4, 5)))
    output = kit.run_here(runner_of(lambda a, b, sizes: [*map(np.matmul, a, b)], NumpyBackend()), problem)
    assert (kit.judged(problem, output).verdict, output.d[1].shape) == ("expected", (3, 4))


@pytest.mark.parametrize("kind", ["groups", "masked"])
def test_rows_that_do_not_count_may_hold_anything(kit, kind):
    rng = np.random.default_rng(0)

    def kernel(**given):
        given["d"][...] = rng.normal(size=given["d"].shape)
        any_gemm.gemm(**given)

    output = kit.run_here(runner_of(kernel, NumpyBackend()), KINDS[kind], repeats=3)
    assert (kit.judged(KINDS[kind], output).verdict, len(output.results)) == ("expected", 1)


def test_an_unwritten_group_is_named(causes):
    def kernel(**given):
        any_gemm.gemm(**given | {"offsets": np.array([9, 9, 9])})

    found = causes(runner_of(kernel, NumpyBackend()), KINDS["groups"])
    assert [sentence.partition(": never")[0] for _, sentence in found] == [
        "D still holds its sentinel in d[9:16, :] (group 2)",
        "aux still holds its sentinel in aux[9:16, :] (group 2)",
    ]


@pytest.mark.parametrize(("kind", "name"), OUTPUTS)
def test_no_output_can_be_left_over_from_an_earlier_run(kit, causes, kind, name):
    problem, (term, _, member) = KINDS[kind], name.rstrip("]").partition("[")
    right = kit.run_here(function(), problem).outputs[name]

    def kernel(**given):
        any_gemm.gemm(**given)
        (given[term][int(member)] if member else given[term])[...] = right

    assert causes(runner_of(kernel, NumpyBackend()), problem)[0][0] in ("inherited", "intermittent")


def test_an_amax_that_is_never_reset(causes):
    workspace = [0.0]

    def kernel(**given):
        any_gemm.gemm(**given)
        workspace[0] = given["amax"][...] = max(workspace[0], float(given["amax"]))

    ((kind, sentence),) = causes(runner_of(kernel, NumpyBackend()), KINDS["sparse a"])
    assert (kind, sentence.startswith("amax stays the same")) == ("inherited", True)


def test_a_supplied_file_must_hold_every_output(kit, tmp_path):
    problem, path = KINDS["sparse a"], tmp_path / "out.safetensors"
    outputs = kit.run_here(function(), problem).outputs
    write_tensors(path, {**outputs, "amax": outputs["amax"].reshape(1)})
    assert kit.judged(problem, read_output(path, problem, None)).verdict == "expected"
    write_tensors(path, {"d": outputs["d"]})
    with pytest.raises(InputError, match="holds no tensor named amax, only d"):
        read_output(path, problem, None)


def test_a_large_table_of_weights_is_copied_once(monkeypatch):
    monkeypatch.setattr(decoys, "MOST_ROTATED_WEIGHTS", 1 << 20)
    problem = Problem(**BASE | {"experts": 64, "topk": 2, "moe_stage": 2, "n": 256, "k": 256})
    request = Request(problem, generate(problem), Evidence("", None, None), 2, False, None)
    run = partial(launch_all, runner_of(lambda **given: given["d"].fill(0), NumpyBackend()), request)
    tracemalloc.start()
    rows, columns = run().evidence.rotation
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows > 0, columns) == (True, 0)
    assert peak < 1.3 * request.tensors["b"].nbytes


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_the_decoys_of_every_kind_are_judged_rightly(kind):
    """The host passes on rotated inputs once it is rotated back, and on zeros by their own judge."""
    problem = EVERY_KIND[kind]
    tensors, rotation = generate(problem), decoys.random_rotation(problem)
    judge = judge_of(gemms_of(**problem.keywords(tensors), **problem.declared), None)
    rotated, zeroed = (
        stand_in_output("host", problem, inputs, None).outputs
        for inputs in (rotation.applied(tensors), decoys.with_zeros(tensors, output_specs(problem)))
    )
    real = rotation.applied(rotated, -1)
    assert (judge.fails(real), judge.fails(rotated)) == (False, bool(rotation.shifts))
    assert of_zeroed(judge, real, [zeroed]) is None
    assert of_zeroed(judge, real, [real]).kind == "inherited"
