"""Judging what a watch sees, and keeping the results."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError, require_one_of
from gemmcheck.judge.one_product import screened_pass
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import keeping
from gemmcheck.judge.traced import TracedJudge
from gemmcheck.judge.watching.gemms import problems_of
from gemmcheck.judge.watching.operators import Call, is_empty, tensors_in
from gemmcheck.judge.watching.seen import NamedResult, Seen
from gemmcheck.judge.watching.switches import allowed_arithmetic
from gemmcheck.matrix_units.compute import COMPUTE_MODES, compute_fits
from gemmcheck.pytorch.memory import Tensor
from gemmcheck.pytorch.schemas import format_of_dtype
from gemmcheck.screen.placement import device_of
from gemmcheck.verdicts import Cause

_OF_FAILURES = 1 << 30  # bytes of their tensors, after which no more are kept for saving


class Examiner:
    def __init__(self, device: Device | None, ignore: str | Iterable[str], declared: dict[str, Any]) -> None:
        self.seen = Seen()
        self._room = _OF_FAILURES
        self._device, self._ignored = device, [ignore] if isinstance(ignore, str) else [*ignore]
        self._declared = {name: value for name, value in declared.items() if value is not None}
        require_one_of("compute", declared.get("compute"), COMPUTE_MODES)
        # A bad keyword must be an error now, since later ones only make a product `unknown`.
        with _disable_current_modes(), torch._C._DisableAutocast():
            one = torch.ones(1, 1, dtype=torch.bfloat16, device="cpu")
            TracedJudge(lambda: one @ one, device, **self._declared | {"compute": None}).judge(one)

    def ignores(self, name: str, operator: str) -> bool:
        """Whether the user asked to leave this out, which is then noted."""
        ignored = any(fnmatchcase(text, pattern) for text in (name, operator) for pattern in self._ignored)
        if ignored:
            self.note("ignored, as asked", name or operator)
        return ignored

    def note(self, remark: str, name: str) -> None:
        self.seen.notes.setdefault(remark, {})[name or "the model"] = None

    def examine(self, name: str, call: Call, is_listed: bool = False) -> None:
        """Judges a dispatched product by its own operands, and lists its problems unless they are."""
        if is_empty(call.output) or self.ignores(name, call.name):
            return
        try:
            reference = call.reference()
        except InputError as error:
            self.record(name, call.name, unchecked(error))
        else:
            self.record(name, call.name, self.judge(call.output, reference, call.operands, call.is_attention))
            if not is_listed:
                self.list_problems(call)

    def judge(
        self, d: Any, reference: Callable[[], Any], operands: list[Tensor], is_attention: bool = False
    ) -> Result:
        """The result under the arithmetic that fits the operands; `unknown` if there is no judging it."""
        try:
            device, declared = (
                self._device or device_of(None, next(iter(tensors_in(d)), None)),
                self._arithmetic(operands, is_attention),
            )
            screened = screened_pass(d, reference, device, declared, metrics=False)
            return screened or TracedJudge(reference, device, **declared).judge(d)
        except InputError as error:
            return unchecked(error)

    def record(self, name: str, operator: str, result: Result) -> None:
        """Only a failure keeps its ratios and tensors, since all layers' would be as large as the model."""
        kept = result if result.worst else replace(result, ratios=None)
        named = NamedResult(**vars(kept), name=name or operator, operator=operator)
        self.seen.results.append(named)
        if not result and hasattr(result, "case") and self._room > 0:
            self._room -= result.case.size
            keeping(named, result.case)

    def list_problems(self, call: Call) -> None:
        with suppress(InputError):
            for problem in problems_of(call, self._arithmetic(call.operands, call.is_attention)):
                if problem not in self.seen.problems:
                    self.seen.problems.append(problem)

    def _arithmetic(self, operands: list[Tensor], is_attention: bool) -> dict[str, Any]:
        """The user's keywords where they fit, over what PyTorch's switches allow."""
        declared = dict(self._declared)
        formats = [format.name for x in operands[:2] if (format := format_of_dtype(x.dtype))]
        if not compute_fits(declared.get("compute"), *formats):
            del declared["compute"]
        if not operands:
            return declared
        return allowed_arithmetic(operands[0].dtype, operands[0].device.type, is_attention) | declared


def unchecked(why: object) -> Result:
    return Result("unknown", (Cause("unchecked", f"not checked: {why}", "unknown"),))
