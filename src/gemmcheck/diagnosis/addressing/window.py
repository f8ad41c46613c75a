"""A corner of the output, and what its values say the kernel's operands were."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gemmcheck.diagnosis.failure import Failure
from gemmcheck.diagnosis.sample import Sample
from gemmcheck.formats.catalog import Array, Floats
from gemmcheck.operation.operand import Operand

_SIDE = 320  # rows and columns: a tile of 256 and the start of the next
_STEPS = 640
_TILES = (256, 128, 64, 32, 16, 8)
_SPREADS = 8  # beyond which a value is garbage, and must not outweigh the others


@dataclass(frozen=True)
class Spread:
    """Where most of some values lie."""

    mean: float
    bound: float

    @classmethod
    def of(cls, values: Floats) -> "Spread":
        typical = values[np.isfinite(values)]
        if not len(typical := typical[:: 1 + len(typical) // 4096]):
            return cls(0.0, 0.0)
        middle = np.median(typical)
        bound = _SPREADS * np.quantile(np.abs(typical - middle), 0.9)
        return cls(float(typical.clip(middle - bound, middle + bound).mean()), float(bound))

    def centred(self, values: Floats) -> Floats:
        """The values less the mean, with the wild ones clipped, and 0 for NaN."""
        return np.asarray(np.where(np.isnan(values), 0, (values - self.mean).clip(-self.bound, self.bound)))


@dataclass(frozen=True)
class Window:
    """The first rows and columns of one batch. Its arrays are [rows, columns]."""

    failure: Failure
    batch: int

    @cached_property
    def indices(self) -> dict[str, Array]:
        rows, columns = np.indices(np.minimum(self.failure.d.shape[1:], _SIDE).tolist(), sparse=True)
        return {"batch": np.array(self.batch), "row": rows, "column": columns}

    @cached_property
    def sample(self) -> Sample:
        batch, row, column = (x.ravel() for x in np.broadcast_arrays(*self.indices.values()))
        return Sample(self.failure, (batch, row, column))

    def shaped(self, values: Array) -> Array:
        """Values for the sample's elements, as [rows, columns]."""
        return values.reshape(self.indices["row"].size, -1)

    @cached_property
    def wrong(self) -> Array:
        return self.shaped(self.failure.comparison.ratios[self.sample.points] > 1)

    @cached_property
    def first_tile(self) -> dict[str, int]:
        """Along each axis, the largest tile that is right at the start of the output; 0 if none is."""
        strips = {"row": self.wrong[:, : _TILES[-1]], "column": self.wrong[: _TILES[-1]].T}
        return {
            axis: next((x for x in _TILES if x < len(strip) and not strip[:x].any()), 0)
            for axis, strip in strips.items()
        }

    @cached_property
    def sums(self) -> tuple[Floats, float]:
        """What the accumulators held, centred, and the share of them that the output tells.

        An activation hides the low sums. Taken as its threshold, they shrink any fit by that share.
        """
        sample, factor = self.sample, self.sample.epilogue.factor
        sums = sample.sums + sample.residual[0]
        threshold = sample.sums - sample.linear / (1 if factor is None else factor) + 0 * sample.d
        filled = np.where(np.isfinite(sums), sums, threshold)
        return self.shaped(Spread.of(filled).centred(filled)), float(np.isfinite(sums).mean())

    def lines(self, axis: str) -> Operand:
        """The window's rows of A, or its columns of B."""
        operation, batch = self.failure.operation, slice(self.batch, self.batch + 1)
        whole = operation.a if axis == "row" else operation.b
        return whole.part(batch, slice(self.indices[axis].size), slice(0, operation.k))

    def estimate(self, axis: str) -> tuple[Floats, Floats]:
        """[lines, steps]: what was read for the first steps of A's rows or B's columns, and its weight.

        It is a ridge regression of each line of the output on the other operand, less the mean.
        """
        own = self.lines(axis).part(slice(None), slice(None), slice(0, _STEPS))
        sums, told = self.sums
        partner = _finite(self.lines("column" if axis == "row" else "row").dense()[0])
        partner -= partner.mean(axis=0)
        sums = (sums if axis == "row" else sums.T) - Spread.of(own.dense()).mean * told * partner.sum(axis=1)
        scales, partner = own.scale_values(1), partner[:, :_STEPS]
        scales = np.ones((len(sums), 1)) if scales is None else scales[0]
        gram = partner @ partner.T
        ridge = (0.1 + 2 * (1 - told) + self.failure.operation.k // _STEPS) * gram.diagonal().mean()
        dual = np.linalg.solve(gram + (ridge or 1) * np.eye(len(gram)), partner)
        weights = np.einsum("lk,lk->k", dual, partner) * told * np.square(scales)
        return _finite((sums @ dual) * (scales / weights)), np.nan_to_num(weights)


def _finite(values: Floats) -> Floats:
    """With zeros for the others, in place."""
    values[~np.isfinite(values)] = 0
    return values
