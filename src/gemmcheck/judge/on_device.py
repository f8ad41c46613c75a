"""The exact path on the GPU that holds the tensors. It only passes outputs: the host decides all others."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.judge.deferred import DeferredPass
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import keeping
from gemmcheck.judge.stated import StatedJudge, judge_of
from gemmcheck.operation.grouping import gemms_of
from gemmcheck.operation.outputs import as_outputs
from gemmcheck.operation.terms import TERMS, Tensor
from gemmcheck.resident.places import is_on_device, working_beside
from gemmcheck.screen.placement import is_on_gpu, out_of_memory, resident

_Found = TypeVar("_Found")
PIECES = 2**23, 2**18  # elements at a time: to fill a device, and for one that has little memory free
_LARGE_TERM = 2**16  # elements; fewer are sooner copied than worked on where they are
# A build of PyTorch may lack any operator, cuBLAS has errors of its own for a full device, and the host says
# what is wrong with bad input.
LEFT_TO_HOST: tuple[type[Exception], ...] = (Exception,)


def left_to_host(is_resident: bool = True) -> suppress:
    """Within it, work on a device ends quietly if it fails."""
    return suppress(*(out_of_memory() + LEFT_TO_HOST if is_resident else ()))


def worked_out(tensors: Any, work: Callable[[], _Found]) -> _Found | None:
    """What `work` gives on the device of one or more tensors, in smaller pieces if memory runs out.

    None if it fails, or unless they have a `shared_place`.
    """
    if (tensor := shared_place(tensors)) is None:
        return None
    with left_to_host():
        for piece in PIECES:
            with (
                suppress(*out_of_memory()),
                working_beside(resident(tensor), piece),
                np.errstate(all="ignore"),
            ):
                return work()
    return None


def passed(tensors: Any, judge: Callable[[], Result]) -> Result | None:
    """A pass, whose ratios reach the host when they are first read; or else None."""
    if not (result := worked_out(tensors, judge)):
        return None
    known = {name: x for name, x in vars(result).items() if name != "ratios"}
    deferred = DeferredPass.of(lambda: replace(result, ratios=np.array(result.ratios)), **known)
    return keeping(deferred, result.case) if hasattr(result, "case") else deferred


def shared_place(*values: Any) -> Tensor | None:
    """The first of these tensors or arrays, or lists of them, if all are on one GPU."""
    each = [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
    devices = {x.tensor.device if is_on_device(x) else x.device if is_on_gpu(x) else None for x in each}
    return each[0] if len(devices) == 1 and None not in devices else None


def large_terms(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those terms on A's device that are large, or whose product is, as arrays that stay there."""
    sizes = {
        name: x.numel()
        for name, x in given.items()
        if name in TERMS and is_on_gpu(x) and x.device == given["a"].device
    }
    factors = [name for name in sizes if TERMS[name].role in ("factor", "scale") and sizes[name] > 1]
    joined = math.prod(sizes[name] for name in factors)
    return {x: resident(given[x]) for x in sizes if (joined if x in factors else sizes[x]) > _LARGE_TERM}


class ResidentJudge:
    """For keywords whose `a` and `b` have a `shared_place`. It reads the tensors, and copies none."""

    def __init__(self, given: Mapping[str, Any], device: Device | None) -> None:
        self._given, self._device, self._place = given, device, shared_place(given["a"], given["b"])
        self._judge: StatedJudge | None = None

    def prepare(self) -> bool:
        """Computes the references now, and says whether the device could."""

        def prepared() -> StatedJudge:
            (judge := self._made()).prepare()
            return judge

        self._judge = worked_out(self._place, prepared)
        return self._judge is not None

    def passed(self, outputs: Mapping[str, Tensor]) -> Result | None:
        """A pass, or else None."""
        if shared_place(self._place, outputs["d"]) is None:
            return None

        def judge() -> Result:
            return self._made().judge(
                as_outputs({x: resident(y) for x, y in outputs.items()}), kept=0, explain=False
            )

        return passed(self._place, judge)

    def _made(self) -> StatedJudge:
        if self._judge is None:
            self._judge = judge_of(gemms_of(**{x: resident(y) for x, y in self._given.items()}), self._device)
        return self._judge
