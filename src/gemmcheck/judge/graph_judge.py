"""From a traced graph and an output to a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.diagnosis.graph_patterns import Patterns
from gemmcheck.diagnosis.graph_trials import GraphFailure
from gemmcheck.errors import InputError
from gemmcheck.formats.catalog import FORMATS, Array, Floats, Format, format_of
from gemmcheck.formats.rounding import spacing
from gemmcheck.judge.judging import WORST_KEPT, Judge, blind_spots, metrics_of
from gemmcheck.judge.result import Mismatch, Result
from gemmcheck.limits.bias import biased_conversion
from gemmcheck.limits.compare import Sharpness, compare, sharpness_of
from gemmcheck.limits.graph_bounds import GraphBounds
from gemmcheck.limits.graph_suspects import suspects
from gemmcheck.limits.limits import Interval
from gemmcheck.limits.replay import furthest_out
from gemmcheck.limits.thresholds import Thresholds
from gemmcheck.limits.whole_output import gain_metric
from gemmcheck.matrix_units.compute import compute_fits, compute_mode, require_compute_fits
from gemmcheck.operation.arithmetic import Arithmetic, arithmetic_for, require_declared
from gemmcheck.operation.graph import Constant, Matmul, Node, Step, walk
from gemmcheck.operation.lowering import only_chain, stored_product
from gemmcheck.operation.precision import before_last_rounding
from gemmcheck.resident.places import array_of, beside, workplace
from gemmcheck.verdicts import Cause, verdict_of, worst

_SLIGHT = 2.0**-4  # of an element, by which an uncertain number may move it and leave it worth judging
_USELESS = 2.0**10  # a limit of so many times the largest element is none


@dataclass(frozen=True)
class Expected:
    """One output of a graph."""

    node: Node
    values: Array | None = None  # as the reference itself computed them
    shift: Floats | None = None  # how far a choice that the bounds leave open moves each of them
    open_choice: str = ""  # in words
    is_gradual: bool = False  # whether that is just a number, whose extremes bound what any value of it does


@dataclass(frozen=True)
class _Limits:
    """An output's limits in one format. Elements that cannot be judged are 0 ± 0."""

    root: Node
    interval: Interval
    sharpness: Sharpness
    judged: Array | bool
    unchecked: tuple[Cause, ...]
    patterns: Patterns | None  # which know nothing of what an open choice moves


@dataclass(frozen=True)
class _Declaration:
    """A device, and the arithmetic that is declared for all of a graph's products."""

    device: Device | None
    declared: dict[str, Any]
    known: dict[tuple[tuple[Format, ...], str | None], Arithmetic] = field(default_factory=dict)

    def compute_of(self, node: Matmul) -> str | None:
        """The declared mode if it applies to this product's formats, or else the reference's own."""
        compute, formats = self.declared.get("compute"), (format.name for format in node.formats)
        return compute if compute and compute_fits(compute, *formats) else node.compute

    def keywords(self, compute: str | None) -> dict[str, Any]:
        return self.declared | {"compute": compute}

    def arithmetic_of(self, node: Matmul) -> Arithmetic:
        return self.arithmetic_for(node.formats, self.compute_of(node))

    def arithmetic_for(self, formats: tuple[Format, ...], compute: str | None = None) -> Arithmetic:
        if (formats, compute) not in self.known:
            self.known[formats, compute] = arithmetic_for(
                formats, None, self.device, **self.keywords(compute)
            )
        return self.known[formats, compute]


class GraphJudge:
    """Judges any number of outputs of one graph. A graph that is a GEMM is judged as one."""

    def __init__(self, roots: list[Node], device: Device | None, **declared: Any) -> None:
        require_declared(**declared)
        products = [node for node in walk(roots) if isinstance(node, Matmul)]
        self._declaration = declaration = _Declaration(device, declared)
        compute = declared.get("compute")
        if products and not any(declaration.compute_of(node) == compute for node in products if compute):
            require_compute_fits(compute, *(format.name for format in products[0].formats))
        doubles = any(format.name == "f64" for node in products for format in node.formats)
        register = FORMATS["f64" if doubles else "f32"]
        self._elementwise = declaration.arithmetic_for((register, register))
        self.bounds = GraphBounds(
            register, declaration.arithmetic_of, approximations=self._elementwise.approximations
        )
        self._arithmetics = list(dict.fromkeys(map(declaration.arithmetic_of, products)))
        self._prepared: dict[tuple[Node, Format], Judge | _Limits] = {}

    def judge(self, expected: Expected, d: Array, kept: int = WORST_KEPT, explain: bool = True) -> Result:
        """It lists `kept` mismatches, or with -1 all. Without `explain`, it may seek no cause."""
        format = format_of(d.dtype)
        if format.kind in ("scale", "complex"):
            raise InputError(f"d cannot be {d.dtype}, since the reference gives real numbers")
        format = self._elementwise.output(format)
        if (expected.node, format) not in self._prepared:
            root = before_last_rounding(expected.node, format)
            gemm = (
                self._gemm_judge(root)
                if expected.shift is None and not _overflows(expected, format)
                else None
            )
            self._prepared[expected.node, format] = gemm or self._limits(expected, root, format)
        prepared = self._prepared[expected.node, format]
        if isinstance(prepared, Judge):
            return prepared.judge(prepared.limits.operation.from_user(d), kept=kept, explain=explain)
        return self._compared(prepared, d, format, kept, explain)

    def _gemm_judge(self, root: Node) -> Judge | None:
        chain = only_chain(root)
        stored = chain and math.prod(root.shape) and stored_product(chain.product)
        if not (chain and stored):
            return None
        product, factors = stored
        is_scaled = factors or product.a.scales is not None or product.b.scales is not None
        compute = self._declaration.compute_of(chain.product)
        if is_scaled and compute_mode(compute).cast_to:
            return None  # the cast follows the scales, as the reference has them
        operation = chain.operation(*stored, lambda node: self.bounds.of([node])[0])
        return Judge(operation, self._declaration.device, **self._declaration.keywords(compute))

    def _limits(self, expected: Expected, root: Node, format: Format) -> _Limits:
        (bounds,) = self.bounds.of([root], format)
        shape = (1, math.prod(root.shape[:-1]), root.shape[-1] if root.shape else 1)
        centre, radius = (
            np.broadcast_to(beside(workplace(), x), root.shape).copy().reshape(shape) for x in bounds
        )
        finite = np.isfinite(centre)
        top = np.abs(centre).max(where=finite, initial=0.0)
        unchecked, unbounded = [], finite & ~(radius < (_USELESS * top or np.inf))
        skipped = unbounded.copy()
        if any(isinstance(node, Constant) and node.name == "unspecified" for node in walk([root])):
            skipped |= np.isnan(centre)
        if expected.shift is not None:
            shift = expected.shift.reshape(shape)
            with np.errstate(all="ignore"):
                slight = 2 * (radius + spacing(centre, format)) + expected.is_gradual * _SLIGHT * np.abs(
                    centre
                )
                moved = (shift > slight).any(axis=2, keepdims=True) & ~skipped
            radius += shift
            skipped |= moved
            unchecked += _unchecked("choice", moved, root, f"depend on {expected.open_choice}")
        cause = "have no limit: a divisor may be zero, a mask may hide a whole row, or a sum may overflow"
        unchecked += _unchecked("unbounded", unbounded, root, cause)
        centre[skipped] = radius[skipped | ~np.isfinite(centre)] = 0
        overflows = np.zeros(shape, bool, like=workplace())
        if expected.values is not None and expected.values.dtype.kind != "b":
            overflows = _not_finite(expected.values).reshape(shape) & np.isfinite(centre)
            if format.saturate is not None:  # which then settles what becomes of results beyond the range
                overflows &= np.abs(centre) <= format.largest
        interval = Interval(centre, radius, overflows)
        judged = ~skipped.reshape(root.shape) if skipped.any() else True
        patterns = Patterns() if expected.shift is None else None
        return _Limits(root, interval, sharpness_of(interval, format), judged, (*unchecked,), patterns)

    def _compared(self, limits: _Limits, d: Array, format: Format, kept: int, explain: bool) -> Result:
        interval, sharpness = limits.interval, limits.sharpness
        d = d if limits.judged is True else np.where(limits.judged, d, np.zeros((), d.dtype))
        comparison = compare(d.reshape(interval.centre.shape), interval, format, sharpness.unit)
        metrics = metrics_of(comparison, sharpness)
        metrics["elements"] = d.size if limits.judged is True else int(np.count_nonzero(limits.judged))
        ratios, centre = comparison.ratios.reshape(d.shape), interval.centre.reshape(d.shape)
        if comparison.mismatches and not explain:
            causes = [Cause("unexplained", f"{comparison.mismatches:,} elements are outside their limits")]
        elif comparison.mismatches:
            from gemmcheck.diagnosis.diagnose import MARGINAL
            from gemmcheck.diagnosis.graph_search import diagnose_graph

            causes = diagnose_graph(self._failure(limits, d, format, ratios > 1))
            if comparison.error_over_limit < MARGINAL and causes[0].kind in ("region", "unexplained"):
                within = self._within_limits(limits, d, format, comparison.ratios)
                causes = [cause for cause in within if cause.kind != "region"] or causes
        else:
            causes = biased_conversion(d.reshape(interval.centre.shape), interval, format, self._arithmetics)
            causes = causes or self._within_limits(limits, d, format, comparison.ratios)
            causes += blind_spots(comparison, sharpness, d.size, format)
            causes = causes or (_too_wide(sharpness) if self._arithmetics else [])  # if it has products
            if d.size and not (metrics["elements"] or limits.unchecked):
                causes = [
                    Cause("blind", "the test is blind: the reference never writes its output", "unknown")
                ]
            metrics |= {} if causes else gain_metric(Thresholds.of(interval, format).least_gain)
        causes += limits.unchecked
        count = comparison.mismatches if kept < 0 else kept
        places = np.ravel_multi_index(furthest_out(comparison.ratios, count), comparison.ratios.shape)
        found = partial(_mismatch, d, centre, interval.radius, ratios)
        return Result(
            verdict=verdict_of(causes),
            causes=(*causes,),
            metrics=metrics,
            arithmetic="; ".join(map(str, self._arithmetics)),
            model_assumed=any(arithmetic.assumed for arithmetic in self._arithmetics),
            worst=tuple(map(found, places)),
            ratios=ratios,
        )

    def _failure(self, limits: _Limits, d: Array, format: Format, wrong: Array) -> GraphFailure:
        centre, radius = (x.reshape(d.shape) for x in (limits.interval.centre, limits.interval.radius))
        return GraphFailure(limits.root, d, format, centre, radius, wrong, limits.judged, self.bounds)

    def _within_limits(self, limits: _Limits, d: Array, format: Format, ratios: Array) -> list[Cause]:
        """One cause if a fault hides in what the reference's roundings are granted; else none."""
        found = suspects(limits.root, d.reshape(ratios.shape), limits.interval, format, ratios)
        output = self._failure(limits, d, format, np.zeros((), bool))
        with np.errstate(all="ignore"):
            return limits.patterns.causes(output, found) if limits.patterns else []


def merged(results: Mapping[str, Result]) -> Result:
    """One result for several outputs: the worst one's, with every output's causes and elements."""
    if len(results) == 1:
        return next(iter(results.values()))
    verdict = worst(result.verdict for result in results.values())
    shown = max(results.values(), key=lambda x: (x.verdict == verdict, x.metrics["error_over_limit"]))
    causes = [
        replace(cause, sentence=f"output {name}: {cause}")
        for name, result in results.items()
        for cause in result.causes
    ]
    totals = {
        name: sum(result.metrics[name] for result in results.values()) for name in ("elements", "mismatches")
    }
    ordered = sorted(causes, key=lambda cause: cause.verdict != verdict)
    metrics = {name: x for name, x in shown.metrics.items() if name != "detectable_gain"} | totals
    if all("detectable_gain" in result.metrics for result in results.values()):
        metrics["detectable_gain"] = max(result.metrics["detectable_gain"] for result in results.values())
    return replace(shown, causes=(*ordered,), metrics=metrics)


def _overflows(expected: Expected, format: Format) -> bool:
    """Whether the reference may have overflowed where a kernel needn't: in a cast to 8 bits, or in a step."""
    if (values := expected.values) is None:
        return False
    is_open = format.saturate is None and format.saturates and values.dtype == format.dtype
    steps = walk([before_last_rounding(expected.node, format)])
    is_open |= any(isinstance(x, Step) and x.parameters == (FORMATS["f16"],) for x in steps)
    return is_open and bool(_not_finite(values).any())


def _not_finite(values: Array) -> Array:
    with np.errstate(invalid="ignore"):  # uninitialised memory may hold a signalling NaN
        return array_of(~np.isfinite(values))


def _unchecked(kind: str, mask: Array, root: Node, why: str) -> list[Cause]:
    from gemmcheck.diagnosis.indices import indices_of

    if not mask.any():
        return []
    return [
        Cause(kind, f"not judged: {indices_of(np.asarray(mask).reshape(root.shape))}, which {why}", "unknown")
    ]


def _too_wide(sharpness: Sharpness) -> list[Cause]:
    """Through a coarse quantisation, limits can grow as large as the output."""
    if 2 * sharpness.zero_fails >= sharpness.nonzero or sharpness.detectable_rel < 0.5:
        return []
    share = f"{1 - sharpness.zero_fails / sharpness.nonzero:.0%}"
    advice = "check each stage by itself, from the kernel's own intermediate"
    return [
        Cause(
            "blind", f"the test is blind: a zero would pass for {share} of the elements; {advice}", "unknown"
        )
    ]


def _mismatch(d: Array, centre: Floats, radius: Floats, ratios: Array, place: int) -> Mismatch:
    index = tuple(map(int, np.unravel_index(place, d.shape)))
    return Mismatch(
        index, float(d[index]), float(centre[index]), float(radius.take(place)), float(ratios[index])
    )
