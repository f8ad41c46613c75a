"""Bounding the disk that tensors take."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from gemmcheck.errors import InputError
from gemmcheck.pipeline.needs import input_bytes, output_bytes, reference_bytes
from gemmcheck.runs.layout import cached_inputs, cached_reference
from tests.pipeline.planning import do, live, plan_of


def planned(name, **config):
    """A suite of one problem, whose three files take 5.0 MB."""
    Path(f"{name}.yaml").write_text(f"problems: [{{type: SSS_NN, size: [480, 480, {ord(name)}]}}]")
    return plan_of(suite=f"{name}.yaml", **config)


def sizes_of(plan):
    return {
        path: size(problem)
        for group in plan.groups.values()
        for name, problem in group.problems.items()
        for path, size in (
            (cached_inputs(problem), input_bytes),
            (cached_reference(problem), reference_bytes),
            (plan.folder.output("host", name), output_bytes),
        )
    }


def use(plan):
    """Starts the plan's run, and writes files of its sizes, dated long ago in the order of writing."""
    with live(plan):
        for path, size in sizes_of(plan).items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(bytes(size))
                os.utime(path, (len(tensors()),) * 2)


def tensors():
    return {path: path.stat().st_size for path in Path("results").rglob("*.safetensors")}


def test_the_least_recently_used_go_first():
    a, b, c = (planned(name) for name in "abc")
    for plan in (a, b, c, a):
        use(plan)
    d = planned("d", cache_limit="15.8MB")
    use(d)
    assert tensors() == sizes_of(a) | sizes_of(c) | sizes_of(d)
    assert sum(tensors().values()) <= 15.8e6


def test_a_live_runs_files_stay_until_it_ends():
    a, b = planned("a"), planned("b", cache_limit="5.3MB")
    use(a)
    with live(a):
        use(b)
        assert tensors() == sizes_of(a) | sizes_of(b)
    use(b)
    assert tensors() == sizes_of(b)


def test_a_limit_that_the_run_alone_exceeds_is_refused_and_deletes_nothing():
    use(a := planned("a"))
    with pytest.raises(
        InputError, match=r"alone keeps 5.\d+ MB of tensors, more than its cache_limit of 1 MB"
    ):
        use(planned("b", cache_limit="1MB"))
    assert tensors() == sizes_of(a)


def test_a_run_that_cannot_fit_on_the_disk_is_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match=r"needs 5.\d+ MB in results/, and 1 MB are free"):
        use(planned("a"))


@pytest.mark.parametrize(("text", "size"), [("200GB", 200e9), ("1.5 TiB", 1.5 * 2**40), ("40g", 40e9)])
def test_a_limit_has_a_unit(text, size):
    assert plan_of(cache_limit=text).settings.cache_limit == size


@pytest.mark.parametrize("text", [200, "lots", "-1GB", "1,5GB", "GB"])
def test_any_other_limit_is_refused(text):
    with pytest.raises(InputError, match="cache_limit must be a size with its unit"):
        plan_of(cache_limit=text)


def test_no_file_is_larger_than_its_estimate():
    size = [70, 34, 256]
    plan = plan_of(
        [
            {"type": ["ZZZ_NN", "MX_F8BS_TN", "BLK_F8BS_TN"], "size": size, "batch": 2},
            {"type": "BBS_TN", "size": size, "beta": 1, "bias": "f32", "alpha_vector": True},
        ]
    )
    for stage in ("inputs", "reference", "outputs"):
        do(plan, stage)
    estimates = sizes_of(plan)
    assert len(estimates) == 12
    for path, estimate in estimates.items():
        assert estimate / 2 < path.stat().st_size <= estimate, path
