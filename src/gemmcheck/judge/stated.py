"""Judging outputs against an operation that keywords state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gemmcheck.devices.device import Device
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import Array
from gemmcheck.judge.judging import WORST_KEPT, Judge, output_format
from gemmcheck.judge.result import Result
from gemmcheck.matrix_units.compute import compute_mode
from gemmcheck.operation.arithmetic import require_declared
from gemmcheck.operation.functions import GATED
from gemmcheck.operation.gated import gated_graph
from gemmcheck.operation.keywords import Statement, statement_of
from gemmcheck.operation.terms import Tensor, sorted_keywords
from gemmcheck.outputs.origins import Origin


class GatedJudge:
    """Judges any number of outputs of a product with a gated activation."""

    def __init__(self, statement: Statement, device: Device | None, **declared: Any) -> None:
        from gemmcheck.judge.graph_judge import Expected, GraphJudge  # which a plain GEMM needn't load

        require_declared(**declared)
        self._activation = statement.activation
        self._expected = Expected(gated_graph(statement, compute_mode(declared.get("compute"))))
        self._judge = GraphJudge([self._expected.node], device, **declared)

    def judge(self, d: Array, origin: Origin = "supplied", kept: int = WORST_KEPT) -> Result:
        if d.shape != (shape := self._expected.node.shape):
            raise InputError(f"d is {list(d.shape)}, but {self._activation} of a @ b is {list(shape)}")
        result = self._judge.judge(self._expected, d, kept)
        causes = [
            replace(cause, sentence=f"{cause}, in a reference for `matches`")
            if "torch." in str(cause)
            else cause
            for cause in result.causes
        ]
        return replace(result, origin=origin, causes=(*causes,))


def judge_of(
    a: Tensor,
    b: Tensor,
    device: Device | None,
    keywords: Mapping[str, Any],
    d: Array | None = None,
    lost_digits: Mapping[str, float] | None = None,
) -> Judge | GatedJudge:
    """A `d` that cannot be the output is refused before the long work."""
    terms, declared = sorted_keywords(keywords)
    statement = statement_of(a, b, **terms)
    if statement.activation in GATED:
        return GatedJudge(statement, device, **declared)
    operation = statement.operation()
    if d is not None:
        output_format(operation, d)
    return Judge(operation, device, lost_digits=lost_digits, **declared)
