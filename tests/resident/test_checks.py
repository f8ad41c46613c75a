"""What no screen passes stays on the device too, and gets the host's result. tests/gpu/ has the passes."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import gemmcheck
from gemmcheck.cli.main import app
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.judge import on_device
from gemmcheck.judge.screened import ScreenedJudge
from gemmcheck.limits.compare import compare, sharpness_of
from gemmcheck.limits.limits import Interval
from gemmcheck.operation.softmax import share_radii
from gemmcheck.resident.places import beside
from gemmcheck.screen import placement
from tests.resident.pretending import assert_alike, on_host, stayed

torch = pytest.importorskip("torch")
cases = pytest.importorskip("tests.resident.cases")
PLACE = pytest.importorskip("gemmcheck.resident.array").Resident.of(torch.zeros(1))
SMALL = cases.Maker("cpu", 96, 80, 256)


@pytest.fixture
def unscreened(gpu, monkeypatch):
    monkeypatch.setattr(ScreenedJudge, "passes", lambda *_: False)
    return gpu


@pytest.mark.parametrize("name", ["zero_points", "gated", "traced_fp8", "attention"])
def test_a_failure_is_the_hosts(name, unscreened):
    case = getattr(cases.Maker("cpu", 40, 32, 128), name)()
    checker, wrong = case.checker(), case.d.clone()
    wrong[..., -1, :] = 0
    result = checker.check(wrong)
    assert not result
    assert [result] == on_host(case, wrong)
    assert stayed(checker.check(case.d))


@pytest.mark.parametrize("name", ["block_scaled", "swiglu"])
def test_what_crosses_grows_with_the_sides_of_the_output(name, unscreened):
    case = getattr(cases.Maker("cpu", 1024, 1024, 128), name)()
    unscreened.crossed = 0
    assert case.checked(case.d)
    assert unscreened.crossed < 1024 * 1024 / 8


@pytest.mark.parametrize("name", ["positive", "cast_inputs"])
def test_the_edge_of_a_limit_is_the_hosts(name, unscreened):
    case = getattr(SMALL, name)()
    checker, far = case.checker(), case.d.clone()
    place = np.unravel_index(int(case.d.argmax()), case.d.shape)
    far[place] *= 2
    (worst,) = on_host(case, far)[0].worst
    ends = np.float32(worst.reference + worst.limit).view(np.int32) + np.arange(-1, 3, dtype=np.int32)
    outputs = [case.d.clone() for _ in ends]
    for d, end in zip(outputs, ends.view(np.float32), strict=True):
        d[place] = float(end)
    verdicts = [*map(bool, on_host(case, *outputs))]
    assert (verdicts[0], verdicts[-1]) == (True, False)
    assert [stayed(checker.check(d)) for d in outputs] == verdicts


def test_faults_below_the_limits_are_found_there_too(unscreened):
    case = cases.Maker("cpu", 96, 80, 4096).half_sums()
    case.keywords, (a, b) = {"reduction": "bf16"}, (x.float() for x in (case.a, case.b))
    outputs = [x.half() for x in (a[:, :-1] @ b[:-1], 1.02 * a @ b)]
    wanted = on_host(case, *outputs)
    assert [(x.metrics["mismatches"], x.causes[0].kind) for x in wanted] == [(0, "k_range"), (0, "scale")]
    assert [*map(case.checker().check, outputs)] == wanted


@pytest.mark.parametrize("name", ["block_scaled", "zero_points", "swiglu"])
def test_a_nearly_full_device_takes_small_pieces(name, unscreened, monkeypatch):
    monkeypatch.setattr(on_device, "PIECES", (2**23, 2**15))
    case, matmul = getattr(cases.Maker("cpu", 600, 520, 128), name)(), torch.matmul

    def scarce(x, y):
        if x.shape[-2] * y.shape[-1] > 2**18:
            raise torch.cuda.OutOfMemoryError
        return matmul(x, y)

    monkeypatch.setattr(torch, "matmul", scarce)
    result = case.checked(case.d)
    assert stayed(result)
    assert_alike(result, *on_host(case, case.d))


@pytest.mark.parametrize("name", ["fp8", "swiglu"])
@pytest.mark.parametrize("error", [torch.cuda.OutOfMemoryError, NotImplementedError, None])
def test_the_host_takes_over_from_a_device_that_fails(name, error, unscreened, monkeypatch):
    case, matmul = getattr(SMALL, name)(), torch.matmul

    def failing(x, y):
        if error:
            raise error
        return matmul(x, y) * (1 + 2.0**-30)

    monkeypatch.setattr(on_device, "LEFT_TO_HOST", (Exception,))
    monkeypatch.setattr(torch, "matmul", failing)
    result = case.checked(case.d)
    assert not stayed(result)
    assert [result] == on_host(case, case.d)


def test_the_host_takes_over_from_a_screen_that_fails(gpu, monkeypatch):
    def failing(*_, **__):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

    a, b = SMALL._operands()
    case = cases.Case(SMALL._product(a, b), a, b)
    monkeypatch.setattr(on_device, "LEFT_TO_HOST", (Exception,))
    monkeypatch.setattr(torch, "matmul", failing)
    assert [case.checked(case.d), case.checker().check(case.d)] == 2 * on_host(case, case.d)


def test_a_failure_is_the_hosts_if_only_the_output_has_room(gpu):
    a, b = cases.Maker("cpu", 16, 16, 512)._operands()
    case = cases.Case((a @ b).roll(1), reference=lambda: ((a @ b) / 20).softmax(-1))
    gpu.free = a.nbytes
    assert [case.checked(case.d)] == on_host(case, case.d)


def test_a_checkers_copies_keep_their_layout(gpu):
    whole, b = SMALL._normal(40, 160), SMALL._normal(128, 32)
    case = cases.Case(SMALL._product(whole.ravel()[: 40 * 128].view(40, 128), b), whole[:, :128], b)
    checker, (wanted,) = case.checker(), on_host(case, case.d)
    whole.zero_()
    assert wanted.causes[0].kind == "indexing"
    assert checker.check(case.d) == wanted
    assert placement.snapshot(b.expand(9, -1, -1)).untyped_storage().nbytes() == b.nbytes


def test_bad_input_is_refused_as_on_the_host(unscreened):
    case = SMALL.zero_points()
    with pytest.raises(gemmcheck.InputError, match="does not tile"):
        gemmcheck.Checker(case.a, case.b, b_zero=case.keywords["b_zero"][:3])
    with pytest.raises(gemmcheck.InputError, match=r"d is \[95, 80\]"):
        case.checked(case.d[1:])


def test_lists_and_further_outputs(unscreened):
    case = SMALL.positive()
    result = gemmcheck.check([case.a, case.a[:9]], [case.b] * 2, [case.d, case.d[:9]])
    assert stayed(result)
    assert stayed(gemmcheck.check(case.a, case.b, case.d, aux=case.d, amax=case.d.max()))
    assert not gemmcheck.check(case.a, case.b, case.d, amax=case.d.min())


@pytest.mark.parametrize("name", ["block_scaled", "experts"])
def test_a_pass_is_saved_from_copies_of_its_own(name, unscreened, tmp_path):
    case = getattr(SMALL, name)()
    result = case.checked(case.d)
    case.d.zero_()
    result.save(path := tmp_path / "pass.safetensors")
    assert CliRunner().invoke(app, ["check", str(path)]).exit_code == 0


def test_a_watch_of_a_gated_layer_and_attention(gpu):
    class Block(torch.nn.Linear):
        def forward(self, x):
            q = super().forward(x)[None, None]
            return torch.nn.functional.scaled_dot_product_attention(q, q, q)

    model, x = Block(64, 64).bfloat16(), SMALL._normal(1024, 64)
    with gemmcheck.watch(model) as seen:
        gpu.crossed = 0
        model(x)
    assert seen
    assert len(seen.results) == 2
    assert gpu.crossed < 3 * x.numel()


@pytest.mark.parametrize("name", ["f32", "bf16", "e4m3", "i8"])
@pytest.mark.parametrize("rounding", ["nearest", "away", "toward_zero", "stochastic"])
def test_comparisons_agree_at_ties_and_beyond_the_range(name, rounding):
    rng, format, shape = np.random.default_rng(0), replace(FORMATS[name], rounding=rounding), (2, 30, 40)
    picked = [0, 0.5, 1, 1.5, 2, 16, 17, 1 + 2.0**-8, format.largest, 2 * format.largest, np.inf, np.nan]
    centre, d = rng.choice(picked, (2, *shape)) * rng.choice([-1, 1], shape)
    arrays = centre, rng.choice([0, 0.5, 2.0**-8, 1], shape), rng.random(shape) < 0.2
    with np.errstate(all="ignore"):
        d = d.astype(format.dtype)
    host, device = Interval(*arrays), Interval(*(beside(PLACE, x) for x in arrays))
    found, wanted = compare(beside(PLACE, d), device, format), compare(d, host, format)
    np.testing.assert_array_equal(np.asarray(found.ratios), wanted.ratios)
    assert vars(replace(found, ratios=0)) == pytest.approx(vars(replace(wanted, ratios=0)))
    assert vars(sharpness_of(device, format)) == pytest.approx(vars(sharpness_of(host, format)))


def test_shares_move_alike_whatever_the_radii():
    rng = np.random.default_rng(0)
    scores, radii = rng.normal(size=(4, 9)), rng.random((4, 9)) * [[0.1], [1], [5], [np.inf]]
    scores[:, 0], radii[:, 0] = -np.inf, 0
    shares = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    found = share_radii(*(beside(PLACE, x) for x in (shares, scores, radii)))
    np.testing.assert_allclose(np.asarray(found), share_radii(shares, scores, radii), 1e-12)
