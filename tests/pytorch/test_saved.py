"""Traced checks and a watch's results, saved and made again."""

import subprocess
import sys

import pytest

import gemmcheck
from gemmcheck.formats.tensor_files import read_tensors
from gemmcheck.judge.saved.files import judge_case, saved_in
from tests.pytorch.references import F, attention, flash, normal, torch
from tests.pytorch.watching import K, in_numpy, mlp, subclass, watched


@pytest.fixture
def again(tmp_path):
    def judged(result):
        result.save(path := tmp_path / "bug.safetensors")
        found, _ = judge_case(saved_in(read_tensors(path)).case)
        assert (found.verdict, found.causes, found.worst) == (result.verdict, result.causes, result.worst)
        return path

    return judged


def test_a_loops_turn_is_named_with_no_pytorch_and_other_numbers_are_left_out(again):
    x, weights, ids = normal(32, 48), normal(4, 48, 24, scale=0.2), torch.arange(64).view(32, 2) % 4

    def experts(skipped=None):
        out, private = torch.zeros(32, 24), 918273645546
        for expert in range(4):
            rows = (ids == expert).any(1).nonzero()[:, 0]
            out.index_add_(0, rows, F.silu(x[rows] @ weights[expert]).float() * (expert != skipped))
        return out if private else None

    result = gemmcheck.matches(d := experts(2), experts, "gfx950")
    assert "where expert = 2" in str(result)
    d.zero_(), x.zero_()
    path = again(result)
    assert b"918273645546" not in path.read_bytes()
    program = "import sys; sys.modules['torch'] = None; from gemmcheck.cli.main import main; main()"
    run = subprocess.run([sys.executable, "-c", program, "check", path], capture_output=True, text=True)
    assert (run.returncode, run.stderr, run.stdout.startswith(str(result))) == (1, "", True)


def test_attention_and_several_outputs(again, qkv):
    result = gemmcheck.matches(
        (attention(*qkv, shift=1), flash(*qkv)), lambda: (flash(*qkv), attention(*qkv))
    )
    assert "one key too late" in str(result)
    again(result)


def test_an_open_choice(again):
    x, w = normal(64, 48), normal(48, 4).repeat(1, 2)
    table = normal(8, 16)

    def picked():
        return table[(x @ w).argmax(1)]

    result = gemmcheck.matches(picked(), picked)
    assert "rounding could decide either way" in str(result)
    again(result)


@pytest.mark.parametrize(("settings", "verdict"), [({}, "likely_bug"), ({"gain": lambda: 2.0}, "unknown")])
def test_a_watchs_results(again, settings, verdict):
    seen = watched(mlp(subclass(lambda layer, x: in_numpy(layer, x, 64), **settings)), torch.randn(16, K))
    assert [result.verdict for result in seen.results] == [verdict, "expected"]
    again(seen.results[0])


def test_a_watch_keeps_only_so_many_tensors(again, monkeypatch):
    monkeypatch.setattr("gemmcheck.judge.watching.examiner._OF_FAILURES", 1)
    layer = subclass(lambda layer, x: in_numpy(layer, x, 64))
    first, second = watched(torch.nn.Sequential(layer(K, K), layer(K, K)), torch.randn(16, K)).failures
    again(first)
    with pytest.raises(gemmcheck.InputError, match="no tensors to save"):
        again(second)
