"""The library's own kernels pass, as `kernel=torch` runs them."""

from pathlib import Path

from gemmcheck.importers.suites import load_suite
from gemmcheck.judge.repeats import judge_launches
from gemmcheck.judge.stated import judge_of
from gemmcheck.kernels.running import open_kernel
from gemmcheck.operation.grouping import gemms_of
from gemmcheck.outputs.failure import KernelError
from gemmcheck.problems.identity import problem_id
from gemmcheck.problems.recipes.inputs import generate
from tests.gpu.box import summary

SUITES = (str(Path(__file__).with_name("kernels.yaml")), "torch", "torch_extra")


def family_of(problem):
    if problem.groups:
        return "grouped"
    return "fp8" if all(x.kind == "float" and x.bits == 8 for x in problem.input_formats) else "dense"


def row_of(kernel, problem, origin):
    tensors = generate(problem)
    try:
        output = kernel.run(problem, tensors)
    except KernelError as failure:
        return {"verdict": failure.kind, "causes": [str(failure)]}
    assert output.origin == origin
    gemms = gemms_of(**problem.keywords(tensors), **output.declare(problem).declared)
    result = judge_launches(judge_of(gemms, kernel.device), output)[1]
    return summary(result) | {"run_as": output.evidence.run_as, "seconds": output.evidence.seconds}


def test_the_librarys_kernels_pass(box, record_property):
    problems = [
        problem
        for suite in SUITES
        for problem in load_suite(suite).settled_on(box.device)[0]
        if sum(x.batch * x.m * x.n * x.k for x in problem.members or [problem]) < box.scale.most_work
    ]
    rows, origin = {}, box.site.origin_on(box.device)
    with open_kernel(
        "torch+gpu" if box.site.is_gpu else "torch+cpu", box.device, timeout=60, timed=True
    ) as kernel:
        for problem in problems:
            assert not box.is_late, "the time is up"
            rows[problem] = row_of(kernel, problem, origin)
            record_property(problem_id(problem), rows[problem])
    assert not {
        problem_id(x): row for x, row in rows.items() if row["verdict"] not in ("expected", "unsupported")
    }
    # PyTorch may decline a problem, but not a whole family that the device has.
    assert {family_of(x) for x, row in rows.items() if row["verdict"] == "expected"} == {
        *map(family_of, problems)
    }
