"""The spreads and grids of a tile's sums, which their least limits depend on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gemmcheck.formats.catalog import FORMATS, Floats
from gemmcheck.operation.terms import Tensor
from gemmcheck.screen.arrays import all_to_host, beside, cast, matmul, moments, namespace, piece_size
from gemmcheck.screen.multiplying import k_steps
from gemmcheck.screen.product import PREFIXES, SLACK, Product
from gemmcheck.tiling import spans

Factors = tuple[Tensor, Tensor]  # which broadcast to a tile
_ALL = slice(None)


@dataclass(frozen=True)
class TileSizes:
    """They are on the device of its sums."""

    product: Product
    is_heavy: bool  # whether the reference may work out each spread, and not take its rows' norms for it
    _found_grids: list[Factors | None] = field(default_factory=list)

    def spreads(self) -> Factors:
        """Their product is at most the reference's spread."""
        a, b, xp = self.product.a, self.product.b, namespace(self.product.values)
        of_a, of_b = self.product.norms
        left, right = self._factors([(1.0 if self.is_heavy else SLACK) * of_a.norm4, of_b.norm4])
        if not self.is_heavy:
            return left, right
        squares = 0
        for steps in k_steps(a, b):
            x, y = (side.part(_ALL, _ALL, steps).dense("float32") ** 2 for side in (a, b))
            out = xp.empty((*x.shape[:2], y.shape[1]), dtype=x.dtype, device=x.device)
            squares = matmul(x, y.mT, out) + squares
        # Rows' norms bound it from above, whatever the library did.
        return xp.minimum(xp.sqrt(squares), left * right), xp.full_like(left[:, :1], SLACK)

    def at(self, index: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """The spreads and grids of some listed elements, from their own rows."""
        a, b, xp = self.product.a, self.product.b, namespace(self.product.values)
        (batch, row, column), k, found = index, a.shape[2], []
        for some in spans(len(batch), max(1, piece_size(a.values) // k)):
            x, y = a.take(batch[some], row[some]), b.take(batch[some], column[some])
            products = x.dense("float32") * 1  # a copy, since the next call takes the memory over
            products *= y.dense("float32")
            spreads = SLACK * xp.sqrt(cast(moments(products)[0, :, 0], "float64"))
            # Rows' grids are needed only if those of their first steps leave room for an exact sum.
            grids = (x.grids(PREFIXES[0]) * y.grids(PREFIXES[0]))[0]
            if (grids * self._reach > spreads).any():
                grids = (x.grids(k) * y.grids(k))[0]
            found.append(xp.stack([spreads, grids]))
        spreads, grids = xp.concatenate(found, -1)
        return spreads, grids

    def grids(self) -> Factors | None:
        """None if every sum is too long for float32 to hold it in any order.

        They are found once. A cached property would hold a lock while it waited for the threads.
        """
        if not self._found_grids:
            self._found_grids.append(self._grids())
        return self._found_grids[0]

    def _grids(self) -> Factors | None:
        for grids in self._ever_finer():
            coarsest = (
                float(np.where(norms.norm4 > 0, own / norms.norm4, 0.0).max())
                for own, norms in zip(grids, self.product.norms, strict=True)
            )
            if not self.is_heavy and next(coarsest) * next(coarsest) * self._reach < 1:
                return None
        return self._factors(grids)

    def _ever_finer(self) -> Iterator[list[Floats]]:
        """The grids of A's rows and B's, over more and more steps."""
        a, b, first = self.product.a, self.product.b, self.product.first_grids
        if first:
            yield first
        for steps in (
            *(x for x in PREFIXES if 2 * x <= a.shape[2] and not (self.is_heavy or first)),
            a.shape[2],
        ):
            yield all_to_host(a.grids(steps), b.grids(steps))

    def _factors(self, by_row: list[Floats]) -> Factors:
        """From a number for each row of A, and one for each of B."""
        values = self.product.values
        return beside(values, by_row[0][:, :, None]), beside(values, by_row[1][:, None, :])

    @property
    def _reach(self) -> float:
        """The most grid steps that a spread can have, if float32 is to hold its sum in any order."""
        return 2.0 ** (FORMATS["f32"].fraction_bits + 1) / (SLACK * math.sqrt(self.product.a.shape[2]))
