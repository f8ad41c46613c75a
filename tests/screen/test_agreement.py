"""The screen passes what a plain kernel gives, and nothing that limits and replays alone would not."""

import numpy as np
import pytest

from benchmarks.agreement import agreement
from gemmcheck.devices.library import find_device
from gemmcheck.formats.catalog import FORMATS
from gemmcheck.formats.rounding import encode, spacing
from gemmcheck.judge.judging import Judge
from gemmcheck.judge.screened import ScreenedJudge
from gemmcheck.limits.replay import spread_out
from gemmcheck.operation.grouping import gemm_of
from gemmcheck.screen import multiplying
from gemmcheck.screen.certified import Certifier
from gemmcheck.screen.least import Least, Sample
from gemmcheck.screen.tally import Comparer

M, N = 72, 80  # enough to be made in tiles
INPUTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "positive": lambda rng, shape: rng.uniform(size=shape),
    "whole": lambda rng, shape: rng.integers(-6, 7, shape),
    "outliers": lambda rng, shape: rng.normal(size=shape) * np.where(rng.random(shape) < 0.004, 20, 1),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random((shape[0], 1)) < 0.8),
}
TYPES = [
    ("bf16", "bf16"),
    ("f16", "f16"),
    ("bf16", "f32"),
    ("f32", "f32"),
    ("e4m3", "bf16"),
    ("e4m3", "e5m2"),
]


def drawn(seed):
    """A problem, as its operands, keywords and output format."""
    rng = np.random.default_rng(seed)
    (inputs, output), draw = TYPES[seed % len(TYPES)], [*INPUTS.values()][seed % len(INPUTS)]
    k, m, lead = rng.choice([32, 160, 1056]), rng.choice([5, M]), (2,) * (seed % 7 == 0)
    a, b = (encode(draw(rng, (rows, k)), FORMATS[inputs]) for rows in (m, N))
    a, b = np.stack([a, a[::-1]]) if lead else a, b.T if rng.random() < 0.5 else b.T.copy()
    blocks = {"a_scale": rng.uniform(1, 2, (m, k // 32)), "b_scale": 2.0 ** rng.integers(-2, 2, (k // 32, N))}
    addends = {"c": rng.normal(size=(m, N)).astype("f"), "bias": rng.normal(size=N).astype("f")}
    keywords = [
        {},
        {},
        {"alpha": 0.75, "beta": 0.5, **addends},
        {"alpha": 0.125, "activation": rng.choice(["relu", "gelu", "silu"]).item()},
        {name: x.astype("f") for name, x in blocks.items()},
    ][rng.integers(5)]
    return a, b, keywords, FORMATS[output], rng


def judges(a, b, keywords, hw):
    device, gemm = hw and find_device(hw), gemm_of(a, b, **keywords)
    once, kept = (ScreenedJudge(a, b, device, keywords) for _ in range(2))
    kept.prepare()
    return Judge(gemm.parts[0].operation, device, **gemm.declared), once, kept


@pytest.mark.parametrize("seed", range(30))
def test_an_element_at_the_edge_of_its_limit(seed, monkeypatch, request):
    if seed // 6 % 2 == 0:
        request.getfixturevalue("as_if_large")
    monkeypatch.setattr(multiplying, "_SIDE", 48)
    a, b, keywords, format, rng = drawn(seed)
    exact, *screens = judges(a, b, keywords, [None, "gfx942", "sm_100"][seed // 10])
    interval, shape = exact.limits.everywhere, exact.limits.operation.output_shape
    centre, radius = interval.centre.reshape(-1), interval.radius.reshape(-1)
    clean = encode(centre, format)
    assert all(screen.passes(clean.reshape(shape), {}) for screen in screens)
    assert all(screen.passes(clean.reshape(shape).mT.copy().mT, {}) for screen in screens)
    # The elements whose first value beyond the limit, up or down, is nearest to it.
    for sign in (-1, 1):
        beyond = encode(centre + sign * radius, format).astype(np.float64)
        beyond += sign * spacing(beyond * (1 + sign * np.sign(beyond) * 2.0**-40), format)
        ratios = (np.abs(beyond - centre) - spacing(beyond, format) / 2) / (radius + 1e-200)
        for place in np.argsort(ratios)[:2]:
            for value in (beyond[place], *(centre[place] + sign * x * radius[place] for x in (0.3, 0.99))):
                d = clean.copy()
                d[place] = encode(np.array([value]), format)[0]
                if any(screen.passes(d.reshape(shape), {}) for screen in screens):
                    assert exact.judge(d.reshape(shape), explain=False)
    for share in (0.02, 0.1, 0.3, 0.9):  # and the root mean square
        d = encode(centre + share * radius * rng.uniform(-1, 1, centre.shape), format).reshape(shape)
        if any(screen.passes(d, {}) for screen in screens):
            assert exact.judge(d, explain=False)


@pytest.mark.parametrize(
    "declared",
    [{}, {"reduction": "bf16"}, {"accumulator": "f16"}, {"compute": "tf32"}, {"compute": "tf32x3"}],
)
def test_no_limit_is_below_the_least(declared):
    for seed in (3, 9, 15, 21, 27) if "compute" in declared else range(1, 30, 6):
        a, b, keywords, format, _ = drawn(seed)
        limits = judges(a, b, keywords | declared, ["sm_80", None][seed % 4 // 2])[0].limits
        reference, points = limits.reference, np.nonzero(np.ones(limits.operation.shape))
        sizes = reference.sums[points], reference.spread[points], reference.grid[points]
        least = Least.of(limits.operation, limits.arithmetic).limits(format, points, *sizes).everywhere
        assert np.array_equal(least.centre.ravel(), limits.everywhere.centre.ravel())
        assert np.all(least.radius.ravel() <= limits.everywhere.radius.ravel() * (1 + 1e-12))


@pytest.mark.parametrize("seed", range(30))
def test_the_quick_bound_on_the_root_mean_square_is_a_lower_one(seed):
    a, b, _, format, _ = drawn(seed)
    limits = judges(a, b, {"compute": "tf32"} if seed % 12 == 3 else {}, "sm_90")[0].limits
    points, reference = spread_out(limits.operation.shape, [512, 100, 9][seed % 3]), limits.reference
    least = Least.of(limits.operation, limits.arithmetic)
    sample = Sample(least, format, points, reference.sums[points], reference.spread[points])
    assert 0 < sample._least_rms_limit <= sample._rms_limit


@pytest.mark.parametrize("heavy_row", [0, M - 1])
def test_a_heavy_row_narrows_the_limits_of_every_tile(heavy_row, monkeypatch):
    monkeypatch.setattr(multiplying, "_SIDE", 32)
    monkeypatch.setattr(multiplying, "_THIN", 0)
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((M, 512), "f"), rng.standard_normal((512, N), "f")
    d = (a.astype(float) @ b).astype("f")
    wide = judges(a, b, {}, "gfx942")[0].limits.everywhere.radius[0]
    a[heavy_row, 7] = 1000
    d[heavy_row] = a[heavy_row].astype(float) @ b
    exact, *screens = judges(a, b, {}, "gfx942")
    assert all(screen.passes(d, {}) for screen in screens)
    shrunk = (exact.limits.everywhere.radius[0] / wide)[5:30]
    row, column = np.unravel_index(shrunk.argmin(), shrunk.shape)
    d[5 + row, column] += 1.1 * shrunk.min() * wide[5 + row, column]
    assert shrunk.min() < 0.7
    assert not exact.judge(d, explain=False)
    assert not any(screen.passes(d, {}) for screen in screens)


@pytest.mark.usefixtures("either_form")
def test_a_tile_of_zeros_passes_but_an_operand_of_zeros_is_handed_over(monkeypatch):
    monkeypatch.setattr(multiplying, "_SIDE", 16)
    monkeypatch.setattr(multiplying, "_THIN", 0)
    rng = np.random.default_rng(0)
    a, b, bias = (rng.standard_normal(x, "f") for x in ((M, 64), (64, N), N))
    for zeros, passes in ((20, True), (M, False)):
        a[:zeros] = 0
        d = (a.astype(float) @ b + bias).astype("e")
        assert ScreenedJudge(a, b, None, {"bias": bias}).passes(d, {}) == passes


@pytest.mark.usefixtures("either_form")
def test_a_plain_kernel_passes_although_it_is_not_the_nearest():
    rng = np.random.default_rng(0)
    a, b = (encode(rng.normal(size=x), FORMATS["f16"]) for x in ((128, 2048), (2048, 96)))
    exact, *screens = judges(a, b, {}, "sm_90")
    for name in ("f16", "f32"):
        d = encode(a.astype("f") @ b.astype("f"), FORMATS[name])
        assert np.any(d != encode(exact.limits.reference.sums[0], FORMATS[name]))
        assert all(screen.passes(d, {}) for screen in screens)


@pytest.mark.usefixtures("either_form")
def test_a_tie_that_is_lost_in_an_exact_sum():
    a, b = np.ones((1, 257), FORMATS["bf16"].dtype), np.ones((257, 1), FORMATS["bf16"].dtype)
    for screen in judges(a, b, {}, "gfx942")[1:]:
        assert [screen.passes(np.full((1, 1), x, a.dtype), {}) for x in (256, 258)] == [True, False]


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**-80, 2.0**60])
@pytest.mark.usefixtures("either_form")
def test_rows_that_float32_cannot_measure_are_handed_over(value):
    a, b, *_ = drawn(3)
    a[..., 1, :] = value
    with np.errstate(invalid="ignore"):
        assert not ScreenedJudge(a, b, None, {}).passes(a @ b, {})


@pytest.mark.usefixtures("either_form")
def test_a_process_that_flushes_subnormals_still_reads_those_of_f16():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    a, b = (rng.normal(size=(M, 64)) * 6e-5).astype("e"), rng.normal(size=(64, N)).astype("e")
    outputs = [(x.astype(float) @ b.astype(float)).astype("f") for x in (a, a * (abs(a) >= 2.0**-14))]
    torch.set_flush_denormal(True)
    try:
        assert [ScreenedJudge(a, b, None, {}).passes(d, {}) for d in outputs] == [True, False]
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.usefixtures("as_if_large")
def test_the_detection_benchmarks_outputs():
    counts, disputed = agreement(seed=1, every=53)
    assert not disputed
    assert counts["correct outputs that the screen passes"] > 0


def test_an_output_is_not_overwritten_while_its_operands_are_read(as_if_large):
    """Its many doubtful elements need the grids of scaled operands, which are only then worked out."""
    rng, format = np.random.default_rng(0), FORMATS["f16"]
    a, b = (encode(rng.integers(-6, 7, (rows, 64)), FORMATS["e4m3"]) for rows in (M, N))
    a[:, 0], b[:, 1] = 256, 256  # so that the rows are heavy
    judge = ScreenedJudge(a, b.T, None, {"a_scale": np.full((M, 2), 1.1, "f")})
    d, (share,) = encode(1.1 * a.astype(float) @ b.astype(float).T + 1, format)[None], judge._shares
    least = Least.of(share.variant.operation, share.variant.arithmetic)
    with np.errstate(all="ignore"):
        tile = Certifier(*judge._sides(share), least.weights).certified(np.s_[0:1, 0:M, 0:N], "float32")
        first, again = (Comparer(least, tile, format).tally(d) for _ in range(2))
    assert first.differing > M * N / 8
    assert first == again
