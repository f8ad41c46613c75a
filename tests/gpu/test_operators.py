"""PyTorch's own kernels match themselves as references and pass a watch, and faulty variants do not."""

import copy
import warnings
from contextlib import contextmanager

import pytest

import gemmcheck
from gemmcheck.judge.graph_judge import GraphJudge
from tests.gpu.attending import FUSED, Attending, attention
from tests.gpu.box import summary
from tests.gpu.operators import BF16, PRODUCTS, normal, torch
from tests.pytorch.watching import switched, verdicts

tree_map = torch.utils._pytree.tree_map
CASES = PRODUCTS | FUSED
ATTENTION = {
    "causal": {"is_causal": True, "spread": 3},
    "grouped f16": {"shared_by": 2, "dtype": torch.float16},
    "with a bias": {"has_bias": True, "queries": 40},
    "f32": {"dtype": torch.float32},
}
# What PyTorch says if it has no kernel for a device, or is too old for a call.
DECLINED = (
    "No viable backend",
    "No available kernel",
    "only supported on",
    "not supported",
    "only supported in",
    "module 'torch",
    "unexpected keyword",
)


@pytest.fixture(autouse=True)
def in_place(box):
    with torch.device(box.place):
        yield


@pytest.fixture
def without_causes(monkeypatch):
    """For tests of limits, where the search for a planted fault's cause would take most of the time."""
    judge = GraphJudge.judge
    monkeypatch.setattr(
        GraphJudge, "judge", lambda self, expected, d, *_: judge(self, expected, d, explain=False)
    )


@contextmanager
def unless_declined():
    try:
        yield
    except (RuntimeError, AttributeError, TypeError) as error:
        if not any(words in str(error) for words in DECLINED):
            raise
        pytest.skip(f"PyTorch declines it: {error}"[:200])


@contextmanager
def on_a_cpu(results):
    """Gives a GPU's operators these results on a CPU, so that their rules are tested there too."""
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, result in results.items():
            library.impl(name, lambda *_, own=result, **__: copy.deepcopy(own), "CPU")
        yield


def watched(box, call, model=None):
    with gemmcheck.watch(model or torch.nn.Identity(), box.device.key) as seen:
        call()
    return seen


def judged(box, record_property, reference, outputs):
    checker = gemmcheck.Checker.from_reference(reference, box.device.key)
    results = {name: checker.check(d) for name, d in outputs.items()}
    for name, result in results.items():
        record_property(name, summary(result))
    return results


@pytest.mark.usefixtures("without_causes")
@pytest.mark.parametrize("name", CASES)
def test_an_operator(box, record_property, name):
    if name in FUSED and torch.version.hip:
        pytest.skip("these follow the conventions of CUDA's kernels")
    with unless_declined():
        case = CASES[name]()
    with on_a_cpu(case.results):
        with unless_declined():
            d = case.call()
        truth, faulty = (tree_map(lambda x, own: x.to(own.dtype), x, d) for x in (case.truth, case.faulty))
        results = judged(box, record_property, case.call, {"own": d, "exact": truth, "faulty": faulty})
        seen = watched(box, case.call)
    assert seen, seen
    assert results["own"], results["own"]
    assert results["exact"], results["exact"]
    assert results["faulty"].verdict in ("suspicious", "likely_bug")


@pytest.mark.usefixtures("without_causes")
@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attentions_gradients(box, record_property, backend, name):
    case = Attending(**ATTENTION[name])
    with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyTorch's reasons for declining
        with unless_declined():
            outputs = {"own": case.gradients(case.fused), "exact": case.exact()}
        outputs["dQ 4% too large"] = (1.04 * outputs["own"][0], *outputs["own"][1:])
        results = judged(box, record_property, lambda: case.gradients(case.fused), outputs)
        seen = watched(box, lambda: case.gradients(case.fused))
    assert [result.verdict for result in results.values()] == ["expected", "expected", "likely_bug"], results
    assert [*verdicts(seen).values()] == ["expected"] * 2, seen
    if box.site.is_gpu:  # on a CPU, PyTorch adds up the gradients in 16 bits, which this does not declare
        result = gemmcheck.matches(outputs["own"], lambda: case.gradients(case.written_out))
        assert result, result


@pytest.mark.parametrize("is_autocast", [False, True])
def test_a_step_of_training(box, record_property, is_autocast):
    dtype = torch.float32 if is_autocast else BF16
    block = torch.nn.TransformerEncoderLayer(128, 2, 256, 0.0, "gelu", batch_first=True, dtype=dtype)

    def step():
        with torch.autocast(box.place, BF16, is_autocast):
            output = block(normal(2, 48, 128, dtype=dtype))
        output.backward(torch.randn_like(output))

    seen = watched(box, step, block)
    record_property("verdicts", verdicts(seen))
    assert seen, seen
    assert sum("attention" in result.operator for result in seen.results) == 2
    assert len(seen.results) == 13


def test_f16_accumulation(box, record_property):
    if not box.site.is_gpu or torch.version.hip:
        pytest.skip("only CUDA heeds the switch")
    a, b = normal(2, 512, 512, dtype=torch.float16)
    with switched(torch.backends.cuda.matmul, allow_fp16_accumulation=True):
        seen, d = watched(box, lambda: a @ b), a @ b
    assert seen, seen
    assert [problem.accumulator for problem in seen.problems] == ["f16"]
    undeclared = gemmcheck.check(a, b, d)
    record_property("undeclared", summary(undeclared))
    assert undeclared.verdict == "suspicious", undeclared
