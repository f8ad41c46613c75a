"""Naming the cause of an output that fails a traced graph's limits. docs/tracing.md describes the method."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from gemmcheck.diagnosis.diagnose import diagnose
from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.graph_edits import Candidate, faults, loops, roundings, turn_of
from gemmcheck.diagnosis.indices import indices_of
from gemmcheck.formats.catalog import Array, Floats, Format
from gemmcheck.formats.rounding import round_to, spacing
from gemmcheck.limits.compare import compare
from gemmcheck.limits.graph_bounds import GraphBounds
from gemmcheck.limits.limits import Interval
from gemmcheck.operation.function import Bounds
from gemmcheck.operation.graph import Edit, Matmul, Move, Node, edited, walk
from gemmcheck.operation.lowering import chains_to, is_rearrangement
from gemmcheck.operation.moves import unspecified
from gemmcheck.verdicts import Cause

_SAMPLE = 2**12  # elements, in whole rows, on which an edit is tried first
_BUDGET = 2e8  # elements of work for all edits together, which is some seconds
_CLOSER = 3  # an edit must come this many times closer to the wrong elements
_DECISIVE = 30  # and so many times closer leaves nothing for another to explain
_NEARLY_ALL = 0.98
_FEWEST_FOR_A_PLACE = 32  # wrong elements that an edit must reproduce, if it is to hold for them alone
_SMALL = 0.1  # a relative error that roundings may account for
_MOST_CHAINS, _MOST_TURNS = 3, 64
_UNNAMED = ("unexplained", "region")


@dataclass(frozen=True)
class GraphFailure:
    """An output that fails. The arrays have the root's shape."""

    root: Node
    d: Array
    format: Format
    centre: Floats
    wrong: Array
    judged: Array | bool  # the elements that count at all
    bounds: GraphBounds


def diagnose_graph(failure: GraphFailure) -> list[Cause]:
    """At least one cause."""
    search = _Search(failure)
    with np.errstate(all="ignore"):
        named = search.observed() or search.by_edits() or search.by_products() or search.by_size()
        turn = "" if named and " where " in named[0].sentence else search.turn()
    causes = named or [Cause("unexplained", f"no known fault reproduces the errors in {search.place}")]
    return [replace(causes[0], sentence=f"{causes[0]}{turn}"), *causes[1:]]


def ratios_of(d: Array, bounds: Bounds, format: Format) -> Array:
    """Each element's error over its limit, for arrays of one shape."""
    shape = (1, math.prod(d.shape[:-1]), -1)
    centre, radius = (
        np.ascontiguousarray(np.broadcast_to(x, d.shape), np.float64).reshape(shape) for x in bounds
    )
    interval = Interval(centre, radius, np.zeros(centre.shape, bool))
    return compare(d.reshape(shape), interval, format).ratios.reshape(d.shape)


class _Search:
    def __init__(self, failure: GraphFailure) -> None:
        self._failure, self._nodes = failure, walk([failure.root])
        self._bounds = replace(failure.bounds, kept={}, work=0.0)
        self._d = failure.d.astype(np.float64)
        self.place = indices_of(failure.wrong)
        self._exhausted = False

    def observed(self) -> list[Cause]:
        """What no edit is needed for."""
        wrong = self._d[self._failure.wrong]
        if not np.isfinite(wrong).any():
            what = "NaN" if np.isnan(wrong).all() else "NaN or infinity"
            return [Cause("non_finite", f"{what} that the reference doesn't have, in {self.place}")]
        if not self._is_spread and wrong.size >= _FEWEST_FOR_A_PLACE and not self._boxed.any():
            return [Cause("unwritten", f"nothing but zeros was written to {self.place}")]
        return []

    def by_edits(self) -> list[Cause]:
        groups = [faults(self._nodes), roundings(self._nodes, "round")]
        for candidates in reversed(groups) if self._is_small else groups[:1]:
            if found := self._best(candidates):
                return [found]
        return []

    def by_products(self) -> list[Cause]:
        """The hypotheses about a GEMM, for each product whose elements reach the output one for one."""
        failure = self._failure
        for chain in islice(chains_to(failure.root), _MOST_CHAINS) if np.all(failure.judged) else ():
            limits = self._bounds.limits_of(chain.product, *self._bounds.of(chain.product.inputs))
            operation = chain.operation(limits.operation.product, [], lambda node: self._bounds.of([node])[0])
            limits, d = (
                replace(limits, operation=operation),
                operation.flatten(operation.from_user(failure.d)),
            )
            comparison = compare(d, limits.everywhere, failure.format)
            causes = diagnose(Failure(limits, d, failure.format, comparison)) if comparison.mismatches else []
            if causes and not any(cause.kind in _UNNAMED for cause in causes):
                about = f" from {chain.product.source}"
                return [
                    replace(c, sentence=c.sentence.replace(", in ", f"{about}, in ", c.kind == "k_range"))
                    for c in causes
                ]
        return []

    def by_size(self) -> list[Cause]:
        """Zeros, one factor, or errors that one more rounding would allow."""
        failure = self._failure
        found, expected = self._d[failure.wrong], failure.centre[failure.wrong]
        if not found.any():
            return [Cause("unwritten", f"nothing but zeros was written to {self.place}")]
        factor = float(np.median(found / expected))
        if (
            factor
            and len(found) >= _FEWEST_FOR_A_PLACE
            and self._closer(found, expected, factor * expected) > 2 * _CLOSER
        ):
            return [Cause("scale", f"the output is {factor:.3g} times what it should be, in {self.place}")]
        for candidate in roundings(self._nodes, "hold") if self._is_small and self._is_spread else ():
            if self._affordable() and not (self._ratios(candidate.edit)[0] > 1).any():
                claim = f"no rounding reproduces it bit for bit, but it would pass if {candidate.claim}"
                return [Cause(candidate.kind, claim, "suspicious")]
        if self._exhausted:
            return [
                Cause(
                    "unexplained", f"the errors are in {self.place}; to have them named, check a smaller size"
                )
            ]
        return []

    def turn(self) -> str:
        """The turn of a loop, such as an expert's, that alone reaches every wrong element; as a clause."""
        wrong = self._failure.wrong
        self._bounds.work = 0.0
        for loop in (loop for loop in loops(self._nodes)[:1] if len(loop) <= _MOST_TURNS):
            reaching = []
            for node in loop:
                if not self._affordable():
                    return ""
                (bounds,) = self._bounds.of([edited(self._failure.root, {node: _spoilt})])
                reaching += [node] if np.isnan(bounds.centre)[wrong].all() else []
            if len(reaching) == 1:
                return f"; all of these depend on {reaching[0].source} where {turn_of(reaching[0], loop)}"
        return ""

    @cached_property
    def _is_small(self) -> bool:
        failure = self._failure
        errors = np.abs(self._d - failure.centre)[failure.wrong]
        return bool(np.median(errors) < _SMALL * np.sqrt(np.nanmean(np.square(failure.centre))))

    @cached_property
    def _boxed(self) -> Floats:
        """The smallest box of the output that holds every wrong element."""
        axes = np.atleast_1d(self._failure.wrong).nonzero()
        return np.atleast_1d(self._d)[tuple(slice(axis.min(), axis.max() + 1) for axis in axes)]

    @cached_property
    def _is_spread(self) -> bool:
        """Whether the wrong elements span most of the output, as a rounding's do and one tile's do not."""
        return 2 * self._boxed.size > self._d.size

    @cached_property
    def _inner(self) -> tuple[Node, Callable[[Array], Array]]:
        """The root without its last rearrangements, and what brings an array into its order, as rows."""
        node, moves = self._failure.root, list[Move]()
        while isinstance(node, Move) and not node.by_rows and is_rearrangement(node):
            moves.insert(0, node)
            node = node.inputs[0]
        places = np.arange(math.prod(node.shape), dtype=np.float64).reshape(node.shape)
        for move in moves:
            places = move.apply(places, fills=True)
        order = np.argsort(places.ravel()) if moves else slice(None)
        return node, lambda array: array.ravel()[order].reshape(-1, node.shape[-1] if node.shape else 1)

    def _best(self, candidates: Iterable[Candidate]) -> Cause | None:
        """The edit that comes closest on a few rows, of those that then hold for the whole output."""
        failure, (inner, as_rows) = self._failure, self._inner
        wrong = as_rows(failure.wrong)
        count = min(len(wrong), max(4, _SAMPLE // wrong.shape[1]))
        first = int(np.convolve(wrong.sum(axis=1), np.ones(count), "valid").argmax())
        rows = slice(first, first + count)
        d, centre, wrong = as_rows(failure.d)[rows], as_rows(failure.centre)[rows], wrong[rows]
        promising = []
        for candidate in (candidate for candidate in candidates if candidate.edit and self._affordable()):
            known = set(self._bounds.kept or ())
            (bounds,) = self._bounds.of([edited(inner, candidate.edit)], failure.format, rows)
            self._forget(known)
            closer = self._closer(
                d[wrong].astype(np.float64), centre[wrong], np.broadcast_to(bounds.centre, d.shape)[wrong]
            )
            if closer > _CLOSER and (ratios_of(d, bounds, failure.format)[wrong] <= 1).mean() >= _NEARLY_ALL:
                if closer > _DECISIVE and (cause := self._confirmed(candidate)):
                    return cause
                promising.append((candidate, closer))
        # Where several do about equally well, the one that was proposed first stands.
        best = max((closer for _, closer in promising), default=0.0)
        ranked = sorted(promising, key=lambda found: min(found[1], 0.9 * best), reverse=True)
        return next(
            filter(None, (self._confirmed(candidate) for candidate, _ in ranked[:_MOST_CHAINS])), None
        )

    def _confirmed(self, candidate: Candidate) -> Cause | None:
        wrong = self._failure.wrong
        failing = self._ratios(candidate.edit)[0] > 1
        # An edit may spoil elements that were right only if it is a fault of one place.
        is_local = candidate.verdict == "likely_bug" and np.count_nonzero(wrong) >= _FEWEST_FOR_A_PLACE
        if failing[wrong].any() or (failing.any() and not is_local):
            return None
        claim, _, advice = candidate.claim.partition("; if that")
        sentence = f"{claim}, in {self.place}" + (f"; if that{advice}" if advice else "")
        return Cause(candidate.kind, sentence, candidate.verdict)

    def _ratios(self, edit: Edit) -> tuple[Array, Bounds]:
        failure, known = self._failure, set(self._bounds.kept or ())
        (bounds,) = self._bounds.of([edited(failure.root, edit)], failure.format)
        self._forget(known)
        return np.where(failure.judged, ratios_of(failure.d, bounds, failure.format), 0), bounds

    def _forget(self, known: set[Node]) -> None:
        """Drops what only an edited graph needed."""
        kept = self._bounds.kept or {}
        for node in kept.keys() - known - set(self._nodes):
            del kept[node]

    def _closer(self, found: Floats, before: Floats, after: Floats) -> float:
        """How many times nearer to `after` than to `before` the values are, as a geometric mean."""
        format = self._failure.format
        before, after, grain = round_to(before, format), round_to(after, format), spacing(found, format) / 4
        gains = np.log((np.abs(found - before) + grain) / (np.abs(found - after) + grain))
        return float(np.exp(np.nan_to_num(gains, nan=0.0, posinf=10.0, neginf=-10.0).mean()))

    def _affordable(self) -> bool:
        self._exhausted |= self._bounds.work > _BUDGET
        return self._bounds.work <= _BUDGET


def _spoilt(node: Matmul | Move) -> Node:
    """With NaN for all that this one call contributes."""
    if isinstance(node, Matmul):
        return unspecified(node.shape)
    return replace(node, inputs=(*node.inputs[:-1], unspecified(node.inputs[-1].shape)))
