"""The stage that generates inputs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmcheck.files.atomic import atomic_path
from gemmcheck.formats.tensor_files import write_tensors
from gemmcheck.pipeline.cache import Cached, cached
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.problems.problem import Problem
from gemmcheck.problems.recipe_names import RECIPES
from gemmcheck.problems.recipes.inputs import generate
from gemmcheck.runs.layout import RunFolder, cached_inputs
from gemmcheck.runs.record import Record
from gemmcheck.stages.job import problems_of


def inputs_of(problem: Problem) -> Cached:
    made_from = {"code": stage_code("inputs")}
    return cached(cached_inputs(problem), made_from, lambda path: write_tensors(path, generate(problem)))


def generate_inputs(spec: Mapping[str, Any], record: Path) -> None:
    folder = RunFolder(Path(spec["folder"]))
    outputs, results = {}, {}
    for name, problem in problems_of(spec).items():
        inputs, link = inputs_of(problem), folder.inputs(name)
        with atomic_path(link) as partial:
            partial.symlink_to(os.path.relpath(inputs.path.resolve(), link.parent.resolve()))
        outputs[str(link)] = inputs.sha256
        results[name] = {
            "recipe_version": RECIPES[problem.recipe],
            "sha256": inputs.sha256,
            "reused": inputs.reused,
        }
    Record("inputs", spec, outputs=outputs, results=results).write(record)
