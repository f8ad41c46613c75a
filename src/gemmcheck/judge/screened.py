"""The API's judge: the screen first, and the exact path for whatever that does not pass."""

import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gemmcheck.blas import each_product, serial_blas
from gemmcheck.devices.device import Device
from gemmcheck.formats.catalog import Array, Format, format_of, stored_format
from gemmcheck.judge.deferred import DeferredPass
from gemmcheck.judge.on_device import ResidentJudge, large_terms, left_to_host, shared_place
from gemmcheck.judge.result import Result
from gemmcheck.judge.saved.keeping import StatedCase, keeping, with_copies
from gemmcheck.judge.stated import StatedJudge, judge_of
from gemmcheck.matrix_units.compute import COMPUTE_MODES
from gemmcheck.operation.gemm import Gemm, Part
from gemmcheck.operation.grouping import Gemms, gemms_of
from gemmcheck.operation.members import as_members, member_name
from gemmcheck.operation.outputs import as_output, as_outputs, is_epilogue
from gemmcheck.operation.terms import Tensor, k_last
from gemmcheck.operation.variants import Variant, variants_of
from gemmcheck.screen.arrays import PIECES, device_pieces
from gemmcheck.screen.loops import DEMAND
from gemmcheck.screen.placement import blank_like, is_resident, out_of_memory, snapshot
from gemmcheck.screen.screen import Screen
from gemmcheck.screen.sides import Side

_OF_OPERANDS = ("a_zero", "b_zero", "a_metadata", "b_metadata")  # they make other operands of a and b


@dataclass(frozen=True)
class _Share:
    """One part of one member."""

    member: int | None
    gemm: Gemm
    part: Part
    variant: Variant

    def of_output(self, d: Tensor) -> Tensor:
        """Its elements, as [batch, m, n]."""
        flat = d.reshape(*self.gemm.layout, d.shape[-1])
        return flat if self.gemm.is_dense else flat[self.part.place][None]

    def format(self, d: Array) -> Format:
        return self.variant.arithmetic.output(format_of(d.dtype))


class ScreenedJudge:
    """It reads the tensors that it is given, and copies none."""

    def __init__(self, a: Tensor, b: Tensor, device: Device | None, keywords: Mapping[str, Any]) -> None:
        self._given, self._device = {"a": a, "b": b, **keywords}, device
        compute = keywords.get("compute")
        self._is_resident = shared_place(a, b) is not None
        self._on_device = ResidentJudge(self._given, device) if self._is_resident else None
        self._is_screened = not self._is_resident or (
            is_resident(a)
            and is_resident(b)
            and all(keywords.get(name) is None for name in _OF_OPERANDS)
            and not (isinstance(compute, str) and compute in COMPUTE_MODES and COMPUTE_MODES[compute].cast_to)
        )
        self._screens: list[Screen] | None = None

    def prepare(self) -> None:
        """Does now what all outputs share: on the host the reference, and on a GPU a product there."""
        with left_to_host():
            if self._is_resident and self._is_screened and self._shares:
                screens = [Screen(x.variant.operation, x.variant.arithmetic) for x in self._shares]
                for screen, share in zip(screens, self._shares, strict=True):
                    screen.keep_product(*self._sides(share))
                self._screens = screens
                return
        if self._on_device and self._on_device.prepare():
            self._is_screened, self._screens = False, []
            return
        if self._is_resident:
            self._is_resident, self._is_screened, self._on_device = False, True, None
            for name in ("_gemms", "_shares"):
                vars(self).pop(name, None)
        self._exact.prepare()
        self._screens = [self._exact.members[x.member].screen_of(x.part) for x in self._shares]

    def judge(self, d: Tensor, further: Mapping[str, Tensor]) -> Result:
        """The screen's pass, or else the exact path's result."""
        if self.passes(d, further):
            return self.deferred(d)
        case = StatedCase(self._given, {"d": d, **further}, self._device)
        result, is_prepared = self.exactly(d, further), self._screens is not None
        return with_copies(result, case, is_prepared, snapshot if result and self._on_device else None)

    def counted(self, d: Tensor) -> Result:
        """The result for a D that `passes`, with only those metrics that need no reference."""
        return Result("expected", metrics={"elements": math.prod(d.shape), "mismatches": 0}, **self._known())

    def deferred(self, d: Tensor) -> Result:
        """The result for a D that `passes`. Its metrics come later, from copies that are made now."""
        kept, known, given, device = snapshot(d), self._known(), self._given, self._device
        if self._screens is not None:  # whoever prepared it gave it tensors of its own
            result = DeferredPass.of(lambda: self.exactly(kept, {}), **known)
        else:
            given = {name: snapshot(x) for name, x in given.items()}
            a, b, keywords = given["a"], given["b"], {x: y for x, y in given.items() if x not in ("a", "b")}
            result = DeferredPass.of(lambda: ScreenedJudge(a, b, device, keywords).exactly(kept, {}), **known)
        return keeping(result, StatedCase(given, {"d": kept}, device))

    def _known(self) -> dict[str, Any]:
        """A result's fields that follow from the declaration. A list's are those of its worst member."""
        arithmetic = self._shares[0].variant.arithmetic
        known = {"arithmetic": str(arithmetic), "model_assumed": arithmetic.assumed, "output": "d"}
        return known if None in self._gemms else {}

    def exactly(self, d: Tensor, further: Mapping[str, Tensor]) -> Result:
        """The exact path's result: a GPU's if that passes it, and otherwise the host's."""
        outputs = {"d": d, **further}
        return (self._on_device and self._on_device.passed(outputs)) or self._exact.judge(as_outputs(outputs))

    def passes(self, d: Tensor, further: Mapping[str, Tensor]) -> bool:
        """Whether the screen passes D, and there is no other output. If not, nothing is known."""
        with left_to_host(self._is_resident):
            return self._is_screened and self._passes(d, further)
        return False

    def _passes(self, d: Tensor, further: Mapping[str, Tensor]) -> bool:
        names = {member: member_name("d", member) for member in self._gemms}
        outputs = as_members({"d": d, **further})
        if outputs.keys() != {*names.values()} or not self._shares:
            return False
        if self._is_resident and not (is_resident(d) and d.device == self._given["a"].device):
            return False
        tensors = {
            x: d.detach() if self._is_resident else as_output("d", outputs[name]) for x, name in names.items()
        }
        arrays: Mapping[Any, Array] = {None: blank_like(d)} if self._is_resident else tensors
        if not all(_fits(gemm, arrays[member]) for member, gemm in self._gemms.items()):
            return False
        for size in PIECES:
            with suppress(*out_of_memory()), device_pieces(size):
                passes = self._all_pass(tensors, arrays)
                self._note_demand()
                return passes
        return False

    def _note_demand(self) -> None:
        for gemm in self._gemms.values():
            a, b = gemm.whole.product.a, gemm.whole.product.b
            DEMAND.elements += a.values.size + b.values.size + math.prod(gemm.output_shape)

    def _all_pass(self, tensors: Mapping[Any, Tensor], arrays: Mapping[Any, Array]) -> bool:
        shares, failed = self._shares, threading.Event()

        def passes(number: int) -> bool:
            share = shares[number]
            own = share.of_output(tensors[share.member]), share.format(arrays[share.member])
            if self._screens is not None:
                return self._screens[number].passes(*own)
            screen = Screen(share.variant.operation, share.variant.arithmetic)
            return screen.passes_once(*self._sides(share), *own)

        def fails(number: int) -> bool:
            if not (failed.is_set() or passes(number)):
                failed.set()
            return failed.is_set()

        if self._is_resident or self._screens is not None:
            return all(map(passes, range(len(shares))))
        works = [math.prod(x.variant.operation.shape) * x.variant.operation.k for x in shares]
        with serial_blas(max(works)):
            return not any(each_product(fails, range(len(shares)), works))

    @cached_property
    def _gemms(self) -> Gemms:
        """If the operands are on a GPU, zeros stand in for them, and large terms stay if there is room."""
        if not self._is_resident:
            return gemms_of(**self._given)
        given = self._given | {name: blank_like(self._given[name]) for name in "ab"}
        if large := large_terms(self._given):
            with left_to_host(), np.errstate(all="ignore"):
                gemms = gemms_of(**given | large)
                if all(part.operation for gemm in gemms.values() for part in gemm.parts):  # which takes room
                    return gemms
        return gemms_of(**given)

    @cached_property
    def _exact(self) -> StatedJudge:
        return judge_of(gemms_of(**self._given) if self._is_resident else self._gemms, self._device)

    @cached_property
    def _shares(self) -> list[_Share]:
        """None unless the screen suits them all."""
        shares = []
        for member, gemm in self._gemms.items():
            if not (gemm.parts and is_epilogue(gemm, "d", {})):
                return []
            for part in gemm.parts:
                variant = next(variants_of(part.operation, self._device, **gemm.declared))
                if not Screen.suits(variant.operation, variant.arithmetic, on_host=not self._is_resident):
                    return []
                shares.append(_Share(member, gemm, part, variant))
        return shares

    def _sides(self, share: _Share) -> tuple[Side, Side]:
        operation, part = share.variant.operation, share.part
        if not self._is_resident:
            return Side.of(operation.a), Side.of(operation.b)

        def values(name: str, lines: slice | Array) -> Tensor:
            matrix: Tensor = k_last(name, self._given[name].detach())
            matrix = matrix.expand(*share.gemm.whole.shape[:-2], -1, -1).reshape(-1, *matrix.shape[-2:])
            return matrix if part.group is None else matrix[part.group, :, part.steps][lines][None]

        return Side.of(operation.a, values("a", part.rows)), Side.of(operation.b, values("b", part.columns))


def _fits(gemm: Gemm, d: Array) -> bool:
    """If not, the exact path says why."""
    format = stored_format(d.dtype)
    return format is not None and format.kind in ("float", "integer") and d.shape == gemm.output_shape
