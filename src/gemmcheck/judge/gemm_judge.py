"""Judging each output of one GEMM, from the limits of its parts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from gemmcheck.blas import each_product
from gemmcheck.devices.device import Device
from gemmcheck.exact.reference import Reference
from gemmcheck.formats.catalog import Array, format_of
from gemmcheck.judge.judging import Judge
from gemmcheck.judge.pooling import pooled, with_causes
from gemmcheck.judge.result import Result
from gemmcheck.limits.limits import Limits
from gemmcheck.operation.evaluation import before_activation, output_values
from gemmcheck.operation.gemm import Gemm, Part
from gemmcheck.operation.outputs import Tensors, is_epilogue
from gemmcheck.resident.places import is_on_device
from gemmcheck.screen.screen import Screen
from gemmcheck.verdicts import Cause, worst

if TYPE_CHECKING:
    from gemmcheck.judge.derived import DerivedJudge

_EXPLAINED = 3  # of the parts that fail, worst first


class GemmJudge:
    """An output that is an epilogue is judged part by part. Any other is a graph over the parts' limits."""

    def __init__(
        self,
        gemm: Gemm,
        device: Device | None,
        references: Sequence[Reference] | None = None,
        lost_digits: Mapping[str, float] | None = None,
    ) -> None:
        self.gemm, self.device, self._lost_digits = gemm, device, lost_digits
        self._references = dict(zip(gemm.parts, references or (), strict=bool(references)))
        self._judges: dict[Part, Judge] = {}
        self._screens: dict[Part, Screen] = {}
        self._derived: DerivedJudge | None = None

    def judge_of(self, part: Part) -> Judge:
        """It is made, with the part's reference, when it is first asked for."""
        if part not in self._judges:
            reference, declared = self._references.get(part), self.gemm.declared
            self._judges[part] = Judge(
                part.operation, self.device, reference=reference, lost_digits=self._lost_digits, **declared
            )
        return self._judges[part]

    def screen_of(self, part: Part) -> Screen:
        """One that takes its sums from the part's reference. `Screen.suits` must hold."""
        if part not in self._screens:
            limits = self.judge_of(part).limits
            screen = Screen(limits.operation, limits.arithmetic)
            screen.keep_reference(limits.reference)
            self._screens[part] = screen
        return self._screens[part]

    def variants(self) -> Iterator[list[Limits]]:
        """The parts' limits under each arithmetic that a kernel may have used, the declared one first."""
        judges = [*map(self.judge_of, self.gemm.parts)]
        for each in zip_longest(*(judge.allowed_limits() for judge in judges)) if judges else [()]:
            yield [limits or judge.limits for limits, judge in zip(each, judges, strict=True)]

    def pieces(self, output: Array) -> Iterator[tuple[Part, Array]]:
        """Each part, with its share of an output that is shaped like its product or like D."""
        if self.gemm.is_dense:
            yield self.gemm.parts[0], output
        else:
            flat = output.reshape(*self.gemm.layout, output.shape[-1])
            yield from ((part, flat[part.place]) for part in self.gemm.parts)

    def expected(self, name: str, outputs: Tensors) -> Array:
        """What the output should be, in float64 and before its last rounding."""
        before = [before_activation(x.operation, x.reference.sums) for x in next(self.variants())]
        return output_values(self.gemm, name, before, outputs)

    def judge(self, name: str, outputs: Tensors, kept: int, explain: bool) -> Result:
        """The result for one of the outputs, which `require_outputs_fit` has seen."""
        gemm, output = self.gemm, outputs[name]
        if not is_epilogue(gemm, name, outputs):
            return self._judged_as_graph(name, outputs, kept, explain)
        if gemm.is_dense:
            return self._judged_part(gemm.parts[0], name, output, kept, explain)
        pieces = dict(self.pieces(output))
        works = [math.prod(x.operation.shape) * x.operation.k for x in pieces]
        each = each_product(lambda x: self._judged_part(x, name, pieces[x], kept, False), [*pieces], works)
        results = dict(zip(pieces, each, strict=True))
        whole = pooled(gemm, output, results, kept)
        # A dense output is blind only if all of it is.
        sighted = any(results.values())
        causes = {
            x: [c for c in own.causes if c.kind != "blind" or not sighted] for x, own in results.items()
        }
        failing = [part for part in results if causes[part]]
        failing.sort(key=lambda x: (results[x].verdict == "unknown", -results[x].metrics["error_over_limit"]))
        found: list[Cause] = []
        for part in failing[:_EXPLAINED]:
            if explain and results[part].verdict != "unknown":
                assert whole.ratios is not None
                if name == "d" and (cause := self._regrouped(part, outputs, whole.ratios > 1)):
                    found.append(cause)
                    continue
                causes[part] = [*self.judge_of(part).judge(pieces[part], kept=0, output=name).causes]
            found += [replace(x, sentence=f"{_introduced(gemm, part)}: {x}") for x in causes[part]]
        return with_causes(whole, found + _and_others(gemm, failing[_EXPLAINED:], found))

    def _judged_part(self, part: Part, name: str, output: Array, kept: int, explain: bool) -> Result:
        """What the screen passes is a pass here too, whatever a replay makes of the tests of the whole."""
        judge = self.judge_of(part)
        result = judge.judge(output, kept=kept, output=name, explain=explain)
        operation, arithmetic = judge.limits.operation, judge.limits.arithmetic
        if result or name != "d" or result.metrics["mismatches"] or is_on_device(output):
            return result
        if not Screen.suits(operation, arithmetic):
            return result
        passes = self.screen_of(part).passes(
            operation.flatten(output), arithmetic.output(format_of(output.dtype))
        )
        return with_causes(result, []) if passes else result

    def _judged_as_graph(self, name: str, outputs: Tensors, kept: int, explain: bool) -> Result:
        from gemmcheck.judge.derived import DerivedJudge  # which a plain GEMM needn't load

        self._derived = self._derived or DerivedJudge(self.gemm, self.device)
        result = self._derived.judge(name, outputs, self.variants(), kept)
        if not explain or result.verdict in ("expected", "unknown"):
            return result
        assert result.ratios is not None
        wrong = result.ratios > 1
        failing = self.parts_under(name, wrong)
        found = [self._regrouped(part, outputs, wrong) for part in failing[:_EXPLAINED] if name == "d"]
        if found and all(found):
            named = [cause for cause in found if cause]
            return with_causes(result, named + _and_others(self.gemm, failing[_EXPLAINED:], named))
        causes = self._derived.explained(name, outputs, self.variants(), result)
        if failing and len(failing) < len(self.gemm.parts):
            title = self.gemm.title_of(*failing)
            causes = [replace(x, sentence=f"{title}: {x}") if x.verdict != "unknown" else x for x in causes]
        return with_causes(result, causes)

    def parts_under(self, name: str, mask: Array) -> list[Part]:
        """The groups that a mask over an output points to, the most plainly first."""
        gemm = self.gemm
        if gemm.is_dense or name not in ("d", "aux"):
            return []
        if not gemm.sums_slots:
            counts = {part: np.count_nonzero(own) for part, own in self.pieces(mask)}
            return sorted(filter(counts.__getitem__, counts), key=lambda part: -counts[part])
        # A token is wrong if any of its experts is, so only those all of whose tokens are wrong are suspects.
        tokens = np.asarray(mask.reshape(gemm.output_shape).any(axis=1))
        suspects = [part for part in gemm.parts if tokens[_tokens_of(gemm, part)].all()]
        chosen = []
        for part in sorted(suspects, key=lambda part: -part.statement.shape[0]):
            if tokens[_tokens_of(gemm, part)].any():
                chosen.append(part)
                tokens[_tokens_of(gemm, part)] = False
        return [] if tokens.any() or mask.any(axis=-1).all() else chosen

    def _regrouped(self, part: Part, outputs: Tensors, wrong: Array) -> Cause | None:
        from gemmcheck.diagnosis.groups import group_cause, share_of

        gemm, d = self.gemm, outputs["d"]

        def passes(parts: tuple[Part, ...]) -> bool:
            other = GemmJudge(replace(gemm, parts=parts), self.device, lost_digits=self._lost_digits)
            other._judges = dict(self._judges)
            return bool(other.judge("d", outputs, 0, explain=False))

        if "d_block_scale" in outputs:
            return None
        if gemm.sums_slots:
            tokens = _tokens_of(gemm, part)
            found = d[tokens].astype(np.float64) - self.expected("d", outputs)[tokens] + share_of(part)
            return group_cause(gemm, part, found, wrong.reshape(d.shape)[tokens], passes)
        own, marked = (x.reshape(*gemm.layout, d.shape[-1])[part.place] for x in (d, wrong))
        return group_cause(gemm, part, own.astype(np.float64), marked, passes)


def _tokens_of(gemm: Gemm, part: Part) -> Array:
    return np.asarray(np.asarray(part.place[1]) // gemm.lead[-1])


def _introduced(gemm: Gemm, part: Part) -> str:
    """A part's title, and how the rows, columns or steps in its own causes are counted."""
    title = gemm.title_of(part)
    if isinstance(part.rows, np.ndarray):
        return f"{title}, counting its own tokens as rows"
    if part.steps.stop is not None and part.steps.start == part.steps.stop:
        return f"{title}, which is empty"
    for noun, lines in (("row", part.rows), ("column", part.columns), ("step", part.steps)):
        if isinstance(lines, slice) and lines.start:
            return f"{title}, counting from its first {noun}, {lines.start:,}"
    return title


def _and_others(gemm: Gemm, parts: list[Part], found: list[Cause]) -> list[Cause]:
    """They are no further out than those that were explained, so they have no worse a verdict."""
    if not parts:
        return []
    title = gemm.title_of(*sorted(parts, key=lambda part: part.group or 0))
    subject = f"{title} {'do' if len(parts) > 1 else 'does'}"
    return [Cause("other_groups", f"{subject} not pass either", worst(cause.verdict for cause in found))]
