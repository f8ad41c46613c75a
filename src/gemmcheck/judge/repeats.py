"""Judging every launch of a kernel. Outputs that differ within their limits are a harmless reordering."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.judge.decoys import with_decoys
from gemmcheck.judge.guards import overrun_cause, place_in, with_unwritten
from gemmcheck.judge.judging import WORST_KEPT, Judge
from gemmcheck.judge.result import Result
from gemmcheck.outputs.evidence import Launch
from gemmcheck.outputs.output import Output
from gemmcheck.verdicts import VERDICTS, Cause, worst
from gemmcheck.wording import some_of

_LISTED = 8


def judge_launches(judge: Judge, output: Output, kept: int = WORST_KEPT) -> tuple[Array, Result]:
    """The worst repeat's D, which the metrics describe, and the verdict on all launches and guard bands."""
    launches, decoys = output.launches, output.evidence.decoys if output.evidence else ()
    # Only the worst result is kept whole, since each holds an array as large as D.
    failing: set[int] = set()
    chosen, index, moved = None, 0, False
    for number, d in enumerate(output.results):
        result = judge.judge(d, output.origin, kept)
        failing |= {number} if _fails(result) else set()
        moved = moved or (chosen is not None and _fail_apart(chosen, result))
        if chosen is None or _badness(result) > _badness(chosen):
            chosen, index = result, number
    assert chosen is not None
    d = output.results[index]
    if any(launch.result == index and launch.overrun is not None for launch in launches):
        chosen = with_unwritten(judge, d, chosen)
    causes = [*_stray_writes(launches, decoys), *with_decoys(judge, output, index, chosen).causes]
    if _fails(chosen) and any(launch.result == index and launch.returned_another for launch in launches):
        sentence = "the function wrote into d and also returned a different tensor; d is what was judged"
        causes.insert(0, Cause("two_outputs", sentence, chosen.verdict))
    if failing and (moved or len(failing) < len(output.results)):
        sentence = _failed_repeats(launches, failing)
        if chosen.ratios is not None and (wrong := chosen.ratios > 1).any():
            first = 1 + [launch.result for launch in launches].index(index)
            sentence += f"; repeat {first} is wrong in {place_in(judge, d, wrong)}"
        causes.insert(0, Cause("intermittent", sentence, chosen.verdict))
    verdict = worst(cause.verdict for cause in causes) if causes else chosen.verdict
    return d, replace(chosen, verdict=verdict, causes=tuple(causes))


def _fails(result: Result) -> bool:
    return result.verdict in ("likely_bug", "suspicious")


def _badness(result: Result) -> tuple[int, float]:
    return -VERDICTS.index(result.verdict), result.metrics["error_over_limit"]


def _fail_apart(one: Result, other: Result) -> bool:
    """Whether both are bugs, yet most of their wrong elements are in different places."""
    if {one.verdict, other.verdict} != {"likely_bug"} or one.ratios is None or other.ratios is None:
        return False
    x, y = one.ratios > 1, other.ratios > 1
    return bool(2 * np.count_nonzero(x & y) < np.count_nonzero(x | y))


def _failed_repeats(launches: Sequence[Launch], failing: set[int]) -> str:
    failed = [number for number, launch in enumerate(launches, 1) if launch.result in failing]
    if len(failed) == len(launches):
        return f"all {len(launches):,} repeats failed, but in different places"
    return f"{_which(failed, len(launches))} failed, and the others passed"


def _stray_writes(launches: Sequence[Launch], decoys: Sequence[Launch]) -> Iterator[Cause]:
    """Writes outside D, and to the inputs."""
    if overrun := next((launch.overrun for launch in (*launches, *decoys) if launch.overrun), None):
        yield overrun_cause(overrun)
    numbers = [number for number, launch in enumerate(launches, 1) if launch.overrun]
    if 0 < len(numbers) < len(launches):
        yield Cause("intermittent", f"only {_which(numbers, len(launches))} wrote outside D")
    if changed := {name for launch in (*launches, *decoys) for name in launch.changed}:
        names = ", ".join(name.upper() if len(name) == 1 else name for name in sorted(changed))
        yield Cause("changed_inputs", f"the kernel changed its inputs: {names}")


def _which(numbers: list[int], total: int) -> str:
    listed = some_of([str(number) for number in numbers], _LISTED)
    return f"{'repeat' if len(numbers) == 1 else 'repeats'} {listed} of {total:,}"
