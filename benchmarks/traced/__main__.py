"""Print the detection table for traced references: python -m benchmarks.traced"""

import argparse
import time
from collections import Counter

import torch

from benchmarks.detection.__main__ import table
from benchmarks.traced.families import FAMILIES
from benchmarks.traced.inputs import INPUTS
from benchmarks.traced.peers import PEERS
from benchmarks.traced.trials import Trials, run


def summary(trials: Trials) -> list[str]:
    scored = trials.scored
    caught = len(scored.faulty) - len(scored.missed)
    ours = len(scored.false_alarms) + len(scored.missed)
    best = min(sum(scored.mistakes_of(peer)) for peer in PEERS)
    goals = {
        "no false alarm": not scored.false_alarms,
        "at most 1% missed": len(scored.missed) <= 0.01 * len(scored.faulty),
        "at most a quarter of the best rule's mistakes": ours <= best / 4,
    }
    false, slight = len(trials.false_causes), sum(not trial.caught for trial in trials.slight)
    verdicts = Counter(trial.result.verdict for trial in trials.undeclared)
    return [
        f"False causes: {false:,} of {caught:,} faults caught ({false / max(1, caught):.1%})",
        *(f"Goal, {goal}: {'met' if met else 'not met'}" for goal, met in goals.items()),
        *(f"Excluded: {count:,} faults that {reason}" for reason, count in scored.excluded.items()),
        f"Counted, though within twice the worst row's error: {len(trials.slight):,} ({slight:,} missed)",
        f"Not scored, stepwise kernels against float32 references: {dict(verdicts)}",
        *(f"Skipped ({count}): {reason}" for reason, count in trials.skipped.items()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traced", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth case")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS)
    parser.add_argument("--caught", action="store_true", help="also list the other faults, with their causes")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # the tensors are small, and idle threads spin
    trials = run(arguments.seed, arguments.every, arguments.family, arguments.inputs)
    scored, false_causes = trials.scored, trials.false_causes
    print(*table(scored, PEERS), "", *summary(trials), sep="\n")
    lists = {
        "False alarm": scored.false_alarms,
        "Missed": scored.missed,
        "False cause": false_causes,
        "Stepwise, yet called a bug": [t for t in trials.undeclared if t.result.verdict == "likely_bug"],
        "Caught": [t for t in scored.faulty if arguments.caught and t.caught and t not in false_causes],
    }
    for label, listed in lists.items():
        for trial in listed:
            print(f"{label}: {trial}")
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
