"""What a Move does, as data that a file can hold. Every Move that sums is made of one of these."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from gemmcheck.formats.catalog import Array
from gemmcheck.operation.graph import Move, Shape
from gemmcheck.resident.places import array_of, beside, is_on_device


@dataclass(frozen=True, eq=False)
class Places:
    """Flat indices, kept as their compressed differences, since nearly all come in runs."""

    packed: Array
    shape: Shape

    @classmethod
    def of(cls, places: Array) -> "Places":
        differences = np.diff(places.astype("<i8").ravel(), prepend=0)
        return cls(np.frombuffer(zlib.compress(differences.data, 3), np.uint8), places.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        differences = zlib.decompressobj().decompress(self.packed.data, 8 * math.prod(self.shape) + 1)
        return np.frombuffer(differences, "<i8").cumsum().reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Gather:
    """Place 0 is the fill, and the inputs' elements follow: those of one row, if it goes by rows."""

    places: Places
    fill: float
    by_rows: bool

    def __call__(self, *arrays: Array, fills: bool) -> Array:
        lead = arrays[0].shape[:1] if self.by_rows else ()
        flat = arrays if self.by_rows else [x.ravel() for x in arrays]
        fill = np.full((*lead, 1), self.fill if fills else 0.0)
        return np.concatenate([fill, *flat], -1).take(np.asarray(self.places), -1)


@dataclass(frozen=True, eq=False)
class Scatter:
    """Adds each of the second input's elements to its place in the first."""

    places: Array | Places  # the terms are cut down or broadcast to its shape
    keeps_start: bool = True  # whether a place that gets terms also counts what was there
    term: float = 0.0  # for every place, if there is no second input

    def __call__(self, start: Array, terms: Array | None = None, *, fills: bool) -> Array:
        places = beside(start, self.places) if is_on_device(start) else np.asarray(self.places)
        terms = beside(start, self.term * fills if terms is None else terms)
        terms = terms.reshape(((1,) * places.ndim + terms.shape)[terms.ndim :])
        terms = np.broadcast_to(terms[tuple(map(slice, places.shape))], places.shape)
        total = array_of(start).astype(np.float64, order="C")
        if not self.keeps_start:
            total.reshape(-1)[places] = 0.0
        np.add.at(total.reshape(-1), places.ravel(), terms.ravel())
        return total


@dataclass(frozen=True)
class Add:
    batched: bool = False  # whether the first input is summed along its first axis

    def __call__(self, total: Array, term: Array, fills: bool) -> Array:
        return array_of((total.sum(0) if self.batched else total) + term)


@dataclass(frozen=True)
class RunningSum:
    axis: int

    def __call__(self, terms: Array, fills: bool) -> Array:
        return terms.cumsum(self.axis)


PLAIN_MOVES = (Gather, Scatter, Add, RunningSum)


def as_plain(move: Move) -> Callable[..., Array]:
    """The move's function as one of PLAIN_MOVES. One that does not sum shows what it does on indices."""
    if isinstance(scatter := move.apply, Scatter):
        return Scatter(Places.of(np.asarray(scatter.places)), scatter.keeps_start, scatter.term)
    if isinstance(move.apply, PLAIN_MOVES):
        return move.apply
    assert not move.sums_in
    shapes = [(1, x.shape[-1]) if move.by_rows else x.shape for x in move.inputs]
    ends = [*accumulate(map(math.prod, shapes), initial=1.0)]
    indices = (np.arange(*ends[i : i + 2]).reshape(shape) for i, shape in enumerate(shapes))
    places, fill = np.asarray(move.apply(*indices, fills=False)), 0.0
    if not places.all():
        fill = float(move.apply(*map(np.zeros, shapes), fills=True).flat[places.argmin()])
    return Gather(Places.of(places[0] if move.by_rows else places), fill, move.by_rows)
