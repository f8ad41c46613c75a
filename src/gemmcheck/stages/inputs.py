"""The stage that generates inputs."""

import os
from dataclasses import asdict
from pathlib import Path

from gemmcheck.files.atomic import atomic_path
from gemmcheck.formats.tensor_files import write_tensors
from gemmcheck.pipeline.cache import Cached, cached
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipe_names import RECIPES
from gemmcheck.problems.recipes.inputs import generate
from gemmcheck.runs.jobs import GroupJob
from gemmcheck.runs.layout import RunFolder, cached_inputs
from gemmcheck.runs.record import Record


def inputs_of(problem: Problem) -> Cached:
    """The problem's inputs in the cache, generated if they are not there."""
    made_from = {"code": stage_code("inputs")}
    return cached(cached_inputs(problem), made_from, lambda path: write_tensors(path, generate(problem)))


def generate_inputs(job: GroupJob, record: Path) -> None:
    """Links each problem's cached inputs into the run's folder."""
    folder = RunFolder(Path(job.folder))
    outputs, results = {}, {}
    for name, problem in job.problems_by_id().items():
        inputs, link = inputs_of(problem), folder.inputs(name)
        with atomic_path(link) as partial:
            partial.symlink_to(os.path.relpath(inputs.path.resolve(), link.parent.resolve()))
        outputs[str(link)] = inputs.sha256
        version = RECIPES[problem.recipe]
        results[name] = {"recipe_version": version, "sha256": inputs.sha256, "reused": inputs.reused}
    Record("inputs", asdict(job), outputs=outputs, results=results).write(record)
