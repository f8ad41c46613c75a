"""Showing every output to every checker."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

import gemmcheck
from benchmarks.detection import trials
from benchmarks.detection.faults import PERMITTED
from benchmarks.detection.trials import Trial
from benchmarks.traced.case import TYPE_NAMES, Case, Fault
from benchmarks.traced.families import FAMILIES
from benchmarks.traced.faults import output_faults
from benchmarks.traced.inputs import INPUTS, Random
from benchmarks.traced.peers import References, passed_by
from gemmcheck.formats.catalog import Floats
from gemmcheck.formats.rounding import spacing

PARTICULAR, GENERAL = 4, 2  # how many faults of each sort a problem gets
_TYPES = [torch.bfloat16, torch.float16, torch.bfloat16, torch.float16, torch.float32]


@dataclass
class Trials:
    scored: trials.Trials = field(default_factory=trials.Trials)
    undeclared: list[Trial] = field(default_factory=list)  # stepwise kernels against a float32 reference
    slight: list[Trial] = field(default_factory=list)  # faults within twice the error of the worst row
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def false_causes(self) -> list[Trial]:
        """To say only where the errors are is to name no cause."""
        return [t for t in self.scored.misnamed if t.result.causes[0].kind not in ("unexplained", "region")]

    def add(self, label: str, case: Case, inputs: Random) -> None:
        fused = self._outputs(case.fused)
        stepwise = self._outputs(case.stepwise) | {"eager PyTorch": case.computed(case.dtype)}
        for t in dict.fromkeys([torch.float32, case.dtype]):
            correct, undeclared = (fused | stepwise, {}) if t == case.dtype else (fused, stepwise)
            faults = inputs.rng.sample(case.faults, PARTICULAR)
            faults += inputs.rng.sample(output_faults(inputs.rng, inputs.generator), GENERAL)
            if correct:
                self._judge(f"{label}, {TYPE_NAMES[t]} reference", case, t, correct, undeclared, faults)

    def _outputs(self, kernels: dict) -> dict[str, Tensor]:
        outputs = {}
        for name, kernel in kernels.items():
            try:
                outputs[name] = kernel()
            except (ImportError, RuntimeError) as error:  # no package, or no kernel for this CPU and type
                self.skipped[f"{name}: {str(error).splitlines()[0][:100]}"] += 1
        return outputs

    def _judge(
        self,
        label: str,
        case: Case,
        t: torch.dtype,
        correct: dict[str, Tensor],
        undeclared: dict[str, Tensor],
        faults: list[Fault],
    ) -> None:
        checker, references = (
            gemmcheck.Checker.from_reference(partial(case.computed, t)),
            References.of(case, t),
        )

        def trial(name: str, d: Tensor, kinds: str = "") -> Trial:
            return Trial(label, name, tuple(kinds.split()), checker.check(d), passed_by(case, references, d))

        self.scored.correct += [trial(*item) for item in correct.items()]
        self.undeclared += [trial(*item) for item in undeclared.items()]
        permitted = PERMITTED * np.max([_row_errors(case, d) for d in correct.values()], axis=0)
        unspoilt = next(iter(correct.values())), case.computed(torch.float32)
        for fault in faults:
            d = fault.spoil(case, unspoilt[0])
            errors = _row_errors(case, d)
            if any(torch.equal(d, each) for each in unspoilt):
                self.scored.excluded["changed no value"] += 1
            elif (errors <= permitted).all():
                self.scored.excluded[
                    "stayed within twice the error of the correct outputs, in every row"
                ] += 1
            else:
                self.scored.faulty.append(trial(fault.name, d, fault.kinds))
                if errors.max() <= permitted.max():
                    self.slight.append(self.scored.faulty[-1])


def _row_errors(case: Case, d: Tensor) -> Floats:
    """Each row's largest error, less the half ulp that the last rounding accounts for."""
    values = d.double().numpy()
    with np.errstate(invalid="ignore"):
        return (np.abs(values - case.exact.numpy()) - spacing(values, case.output) / 2).max(-1).clip(min=0)


def _labelled(seed: int, families: Iterable[str], kinds: Iterable[str]) -> Iterator[tuple]:
    for family in families:
        for (variant, make), kind in product(FAMILIES[family].items(), kinds):
            rng = random.Random(f"{seed} {family} {variant} {kind}")
            dtype = rng.choice(_TYPES)
            label = f"{family}, {variant}, {kind} {TYPE_NAMES[dtype]}"
            yield label, make, partial(INPUTS[kind], dtype, rng)


def run(
    seed: int = 0, every: int = 1, families: Iterable[str] = FAMILIES, kinds: Iterable[str] = INPUTS
) -> Trials:
    """A case's inputs and faults depend on the seed alone, not on which other cases run."""
    found = Trials()
    for label, make, draw in list(_labelled(seed, families, kinds))[::every]:
        try:
            inputs = draw()
        except ImportError as error:
            found.skipped[f"a real model's tensors: {error}"] += 1
        else:
            found.add(label, make(inputs), inputs)
    return found
