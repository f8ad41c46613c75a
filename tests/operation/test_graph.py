"""The graph and its table of functions, against mpmath and against sampling."""

from dataclasses import replace
from functools import partial

import mpmath
import numpy as np
import pytest

import gemmcheck
from gemmcheck.judge.judging import Judge
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.functions import ACTIVATIONS
from gemmcheck.operation.graph import edited, evaluate, fold, formula, step
from gemmcheck.operation.keywords import operation_of

RNG = np.random.default_rng(0)
A, B = (RNG.normal(size=shape).astype(np.float32) for shape in ((40, 64), (64, 24)))
C, BIAS = (RNG.normal(size=shape).astype(np.float32) for shape in ((40, 24), 24))
TERMS = {"alpha": 0.5, "beta": 2.0, "c": C, "bias": BIAS, "activation": "relu", "d_scale": 3.0}
SUMS = A.astype(np.float64) @ B
TRUTH = {
    "relu": lambda x: max(x, 0),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "swish": lambda x, beta=1: x / (1 + mpmath.exp(-beta * x)),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "tanh": lambda x, inner=1, outer=1: outer * mpmath.tanh(inner * x),
    "silu": lambda x: x / (1 + mpmath.exp(-x)),
    "abs": abs,
    "exp": mpmath.exp,
    "leakyrelu": lambda x, slope: x if x > 0 else slope * x,
    "clippedrelu": lambda x, threshold, top: min(x if x > threshold else 0, top),
    "geluscaling": lambda x, factor: factor * TRUTH["gelu"](x),
    "gelu_erf": lambda x: x * mpmath.ncdf(x),
    "gelu": lambda x: x / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))),
}
USES = [(name, (-0.5, 1.75)[:count]) for name, row in ACTIVATIONS.items() for count in row.arguments]


@pytest.mark.parametrize(("name", "arguments"), USES)
def test_an_activations_value(name, arguments):
    x = np.linspace(-6, 6, 49)
    with mpmath.workprec(200):
        truth = [float(TRUTH[name](mpmath.mpf(value), *arguments)) for value in x]
    np.testing.assert_allclose(ACTIVATIONS[name].value(x, *arguments), truth, rtol=1e-13)


@pytest.mark.parametrize(("name", "arguments"), USES)
def test_an_activations_bounds_are_the_furthest_that_it_moves(name, arguments):
    function, rng = ACTIVATIONS[name], np.random.default_rng(1)
    x, radius = rng.uniform(-6, 6, 300), rng.uniform(0, 4, 300)
    centre, carried = function.carry([Bounds(x, radius)], arguments)
    sampled = function.value(x + radius * np.linspace(-1, 1, 4001)[:, None], *arguments)
    furthest = np.abs(sampled - centre).max(axis=0)
    assert (furthest <= carried + 1e-13).all()
    # No sample lands just beside a jump.
    np.testing.assert_allclose(carried, furthest, atol=2e-3 if name == "clippedrelu" else 1e-6)


def test_the_formula_names_every_term_and_gives_the_reference():
    text = formula(operation_of(A, B, **TERMS).outputs["d"], "sum")
    assert text == "relu((({sum} * {alpha} + {c}) + {bias})) * {d_scale}"
    values = {"total": SUMS, "alpha": 0.5, "c": 2.0 * C, "bias": BIAS, "d_scale": 3.0}
    code = text.replace("{sum}", "total").replace("{", "").replace("}", "")
    written_out = eval(code, {"relu": partial(np.maximum, 0), **values})
    np.testing.assert_allclose(gemmcheck.reference(A, B, **TERMS), written_out, atol=1e-12)


def test_an_edit_changes_a_copy():
    operation = operation_of(A, B, bias=BIAS, activation="relu")
    addition, relu = operation.epilogue().steps
    swapped = edited(relu, {addition: lambda node: node.inputs[0], relu: addition.on})
    known = {operation.product: SUMS[None]}
    assert np.array_equal(evaluate(swapped, known)[0], np.maximum(SUMS, 0) + BIAS)
    assert np.array_equal(evaluate(relu, known)[0], np.maximum(SUMS + BIAS, 0))


def test_a_deep_graph_with_shared_nodes_is_walked_once():
    node = operation_of(A, B).product
    for _ in range(3000):
        node = step("add", node, node)
    assert fold(node, lambda _, counts: sum(counts) or 1) == 2**3000


def test_each_named_output_is_judged_and_diagnosed_by_its_own_path():
    operation = operation_of(A, B, bias=BIAS, activation="relu")
    before = operation.epilogue().linear_end
    judge = Judge(replace(operation, outputs={**operation.outputs, "aux": before}))
    aux = A @ B + BIAS
    assert judge.judge(aux, output="aux")
    assert judge.judge(np.maximum(aux, 0))
    assert "relu was left out" in str(judge.judge(aux))
    assert "the bias was left out" in str(judge.judge(A @ B, output="aux"))
