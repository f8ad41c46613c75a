"""The stage that computes references."""

import hashlib
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from gemmcheck.exact.reference import reference_of
from gemmcheck.formats.tensor_files import read_tensors, write_tensors
from gemmcheck.operation.keywords import operation_of
from gemmcheck.pipeline.cache import Cached, cached
from gemmcheck.pipeline.sources import stage_code
from gemmcheck.problems.problem import Problem
from gemmcheck.runs.jobs import GroupJob
from gemmcheck.runs.layout import cached_reference
from gemmcheck.runs.record import Record, digests
from gemmcheck.stages.inputs import inputs_of

_SECONDS_BETWEEN_REPORTS = 5


def reference_for(name: str, problem: Problem, inputs: Cached) -> Cached:
    """The problem's reference in the cache, computed if it is not there."""

    def build(path: Path) -> None:
        operation = operation_of(**problem.keywords(read_tensors(inputs.path).tensors))
        reference = reference_of(operation.a, operation.b, progress=_progress(name))
        facts = {
            "sums_sha256": hashlib.sha256(np.ascontiguousarray(reference.sums).data).hexdigest(),
            "engine": reference.engine,
            "exact": str(reference.exact).lower(),
        }
        write_tensors(path, reference.tensors(), facts)

    return cached(
        cached_reference(problem), {"inputs": inputs.sha256, "code": stage_code("reference")}, build
    )


def compute_references(job: GroupJob, record: Path) -> None:
    """Puts each problem's reference in the cache."""
    read, written, results = digests(map(Path, job.after.values())), {}, {}
    for name, problem in job.problems_by_id().items():
        inputs = inputs_of(problem)
        reference = reference_for(name, problem, inputs)
        read[str(inputs.path)], written[str(reference.path)] = inputs.sha256, reference.sha256
        facts = read_tensors(reference.path).metadata
        results[name] = {**facts, "exact": facts["exact"] == "true", "reused": reference.reused}
    Record("reference", asdict(job), read, written, results).write(record)


def _progress(name: str) -> Callable[[float], None]:
    last = time.monotonic()

    def report(done: float) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_REPORTS:
            last = time.monotonic()
            print(f"{name}: reference {done:.0%}", file=sys.stderr, flush=True)

    return report
