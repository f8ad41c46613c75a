"""The API on tensors that stay where they are: correct kernels pass, and planted faults are named."""

import pytest

import gemmcheck
from gemmcheck.judge.screened import ScreenedJudge
from tests.gpu.box import summary
from tests.resident.pretending import assert_alike, counted_gpu, on_host, pretended_gpu, stayed

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
functional = torch.nn.functional
attention = pytest.importorskip("torch.nn.attention")
cases = pytest.importorskip("tests.resident.cases")


def operands(box):
    m, n, k = box.scale.gemm
    return (torch.randn(shape, device=box.place).bfloat16() for shape in ((m, k), (k, n)))


def less_a_tile(a, b):
    d = a @ b
    d[16:32, 32:48] = 0
    return d


def truncated(a, b):
    return ((a.float() @ b.float()).view(torch.int32) & -(1 << 16)).view(torch.float32).bfloat16()


# The kernel, the verdict, and the kind of the first cause.
GEMMS = {
    "correct": (torch.mm, "expected", None),
    "last tile of k lost": (lambda a, b: a[:, :-32] @ b[:-32], "likely_bug", "k_range"),
    "tile unwritten": (less_a_tile, "likely_bug", "unwritten"),
    "doubled": (lambda a, b: 2 * (a @ b), "likely_bug", "scale"),
    "output truncated": (truncated, "suspicious", "output_rounding"),
}


@pytest.mark.parametrize("name", GEMMS)
def test_a_gemm(box, record_property, name):
    (kernel, verdict, kind), (a, b) = GEMMS[name], operands(box)
    result = gemmcheck.check(a, b, kernel(a, b), None if box.site.is_gpu else box.device.key)
    record_property("result", summary(result))
    assert (result.verdict, next((cause.kind for cause in result.causes), None)) == (verdict, kind), result


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention(box, record_property, backend):
    q, k, v = torch.randn(3, *box.scale.attention, device=box.place).bfloat16()
    future = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=box.place).triu(1)
    scale = q.shape[-1] ** -0.5

    def reference():
        return (q.float() @ k.float().mT * scale).masked_fill(future, -torch.inf).softmax(-1) @ v.float()

    def kernel(**changed):
        with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
            return functional.scaled_dot_product_attention(q, k, v, **{"is_causal": True} | changed)

    try:
        outputs = {"correct": kernel(), "scale 10% off": kernel(scale=1.1 * scale)}
    except RuntimeError as error:
        if "No viable backend" not in str(error) and "No available kernel" not in str(error):
            raise
        pytest.skip(f"PyTorch has no {backend} on this {box.place} device")
    checker = gemmcheck.Checker.from_reference(reference, box.device.key)
    results = {name: checker.check(d) for name, d in outputs.items()}
    for name, result in results.items():
        record_property(name, summary(result))
    assert [result.verdict for result in results.values()] == ["expected", "likely_bug"], results


@pytest.mark.parametrize("name", cases.NAMES)
def test_the_exact_path_passes_on_the_device_as_on_the_host(box, record_property, monkeypatch, name):
    if (format := cases.NEEDS.get(name)) and format not in box.device.formats:
        pytest.skip(f"{box.device.key} has no {format}")
    sides = (max(side, 160) for side in box.scale.gemm)  # so that a sample of rows is a small part
    case, hw = getattr(cases.Maker(box.place, *sides), name)(), box.device.key
    gpu = (counted_gpu if box.site.is_gpu else pretended_gpu)(monkeypatch)
    monkeypatch.setattr(ScreenedJudge, "passes", lambda *_: False)
    with torch.device("meta"):  # so that a tensor that is not made beside the others is an error
        result = case.checker(hw).check(case.d)
    record_property("result", summary(result) | {"elements_to_host": gpu.crossed})
    assert stayed(result), result
    assert gpu.copied < case.d.numel() / 2
    (wanted,) = on_host(case, case.d, hw=hw)
    case.d.zero_()
    assert_alike(result, wanted)
