"""Paired timings, peak memory, and the table that they are printed in."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

HEADER = "| Benchmark | gemmcheck | Baseline | Result | Goal | Met |\n|---|--:|--:|--:|--:|---|"


@dataclass(frozen=True)
class Row:
    """One line of the table. Its result should be at least `least`, or at most `most`."""

    name: str
    result: float
    unit: str = "×"
    least: float | None = None
    most: float | None = None
    seconds: tuple[float, float] | None = None  # gemmcheck's and the baseline's

    @property
    def met(self) -> bool:
        return (self.least is None or self.result >= self.least) and (
            self.most is None or self.result <= self.most
        )

    def __str__(self) -> str:
        times = [f"{seconds:.3g} s" for seconds in self.seconds] if self.seconds else ["", ""]
        limits = {"≥": self.least, "≤": self.most}
        goal = ", ".join(
            f"{sign} {limit:g}{self.unit}" for sign, limit in limits.items() if limit is not None
        )
        verdict = ("yes" if self.met else "no") if goal else ""
        return f"| {' | '.join([self.name, *times, f'{self.result:.2f}{self.unit}', goal, verdict])} |"


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turn(works: list[Callable[[], object]], rounds: int) -> list[list[float]]:
    """Each work's times. They take turns, so that a change in the machine's speed affects all alike."""
    times = [[seconds_of(work) for work in works] for _ in range(rounds)]
    return [list(column) for column in zip(*times, strict=True)]


def speedup(name: str, ours: list[float], theirs: list[float], least: float | None = None) -> Row:
    """The median of the rounds' ratios."""
    ratio = statistics.median(slow / fast for fast, slow in zip(ours, theirs, strict=True))
    return Row(name, ratio, least=least, seconds=(statistics.median(ours), statistics.median(theirs)))


def resident_bytes() -> int:
    """This process's peak."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_fresh_process(work: Callable[..., int], *arguments: object) -> int:
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:  # a spawned one inherits our peak
        return fresh.submit(work, *arguments).result()


def fastest(candidates: list[Callable[[], object]], rounds: int = 2) -> int:
    """The index of the candidate with the best time."""
    best = [min(times) for times in in_turn(candidates, rounds)]
    return best.index(min(best))
