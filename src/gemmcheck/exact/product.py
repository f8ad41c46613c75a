"""A certified product, made a tile and a step at a time."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from gemmcheck.exact.blocks import Scratch, Tile, k_steps, k_stretches, pieces, tiles
from gemmcheck.exact.certificate import Certificate
from gemmcheck.exact.engines.choice import engines_for
from gemmcheck.exact.engines.engine import Block, Engine
from gemmcheck.exact.engines.float64 import Float64
from gemmcheck.exact.rows import RowSizes, load, sums_are_exact
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import in_threads
from gemmcheck.problems.operand import Operand

Progress = Callable[[float], None]
Outcome = TypeVar("Outcome")
_ALL = slice(None)


class CertificateError(RuntimeError):
    """This machine's float64 arithmetic gave a wrong product."""


@dataclass(frozen=True)
class Product:
    sums: Floats
    peak: Floats | None
    a_rows: RowSizes
    b_rows: RowSizes
    depth: int  # no term has been through more roundings than this
    engines: set[str] = field(default_factory=set)

    @property
    def exact(self) -> bool:
        return sums_are_exact(self.a_rows, self.b_rows)


def product_of(a: Operand, b: Operand, with_peak: bool, progress: Progress) -> Product:
    (batch, m, k), n = a.values.shape, b.values.shape[1]
    steps = k_steps(a, b)
    product = Product(
        sums=np.zeros((batch, m, n)),
        peak=np.zeros((batch, m, n)) if with_peak else None,
        a_rows=RowSizes.empty(batch, m),
        b_rows=RowSizes.empty(batch, n),
        depth=steps[0].stop + len(steps) + 2 if steps else 0,
    )
    maker, every_tile = _Maker(a, b, product, engines_for(m, n, k)), list(tiles(a, b))
    for index, tile in enumerate(every_tile):
        for share in maker.fill(tile):
            progress((index + share) / len(every_tile))
    if not (product.a_rows.finite.all() and product.b_rows.finite.all()):
        product.sums[np.isnan(product.sums)] = np.nan  # a NaN's sign and payload depend on the order
    return product


@dataclass(frozen=True)
class _Side:
    """One operand of one tile."""

    operand: Operand
    sizes: RowSizes
    scratch: Scratch

    @classmethod
    def of(cls, operand: Operand, batches: slice, rows: slice, scratch: Scratch) -> "_Side":
        part = operand.part(batches, rows, slice(0, operand.values.shape[2]))
        return cls(part, RowSizes.empty(*part.values.shape[:2]), scratch)

    def load(
        self, step: slice, visit: Callable[[slice, Floats], Outcome], sizes: RowSizes
    ) -> tuple[Block, list[Outcome]]:
        """Decodes a step. Each piece is added to `sizes` and visited while it is still in cache."""
        part = self.operand.part(_ALL, _ALL, step)
        values = self.scratch.shaped(part.values.shape)

        def load_piece(rows: slice) -> Outcome:
            load(self.operand.part(_ALL, rows, step), values[:, rows], sizes.of(rows))
            return visit(rows, values[:, rows])

        return Block(values, self.sizes, part), in_threads(load_piece, pieces(values.shape))


class _Maker:
    def __init__(self, a: Operand, b: Operand, product: Product, engines: Sequence[Engine]) -> None:
        self._a, self._b, self._product, self._engines = a, b, product, engines
        self._scratch = Scratch(), Scratch()
        self._stretches = k_stretches(a, b)

    def fill(self, tile: Tile) -> Iterator[float]:
        """Yields the share that is done. An engine that fails its certificate is not used again."""
        while self._stretches:
            used: set[str] = set()
            if (yield from self._attempt(tile, used)):
                self._product.engines.update(used)
                return
            failure = f"the reference from {' and '.join(sorted(used))} failed its certificate"
            if used == {Float64.name}:
                raise CertificateError(f"{failure}: this machine's BLAS or memory is faulty")
            warnings.warn(f"{failure}; using {Float64.name} instead", stacklevel=1)
            self._engines = [Float64()]
            for array in (self._product.sums, self._product.peak):
                if array is not None:
                    array[tile] = 0

    def _attempt(self, tile: Tile, used: set[str]) -> Generator[float, None, bool]:
        (batches, rows, columns), product = tile, self._product
        a = _Side.of(self._a, batches, rows, self._scratch[0])
        b = _Side.of(self._b, batches, columns, self._scratch[1])
        sums = product.sums[tile]
        a_is_wide = sums.shape[1] >= sums.shape[2]
        wide, narrow = (a, b) if a_is_wide else (b, a)
        for step in k_steps(self._a, self._b):
            narrow.load(step, lambda rows, values: None, narrow.sizes)
        certificate = Certificate(wide.sizes, narrow.sizes)
        ignored = RowSizes.empty(*narrow.sizes.finite.shape)
        for stretch in self._stretches:
            for step in stretch:
                narrow_block, shares = narrow.load(step, certificate.project, ignored)
                certificate.begin_step(shares)
                wide_block, _ = wide.load(step, certificate.take, wide.sizes)
                certificate.end_step()
                blocks = (wide_block, narrow_block) if a_is_wide else (narrow_block, wide_block)
                engine = next(engine for engine in self._engines if engine.takes(*blocks))
                engine.add(*blocks, sums)
                used.add(engine.name)
                yield step.stop / a.operand.values.shape[2]
            if product.peak is not None:
                _raise_peak(product.peak[tile], sums)
        product.a_rows.table[batches, rows] = a.sizes.table
        product.b_rows.table[batches, columns] = b.sizes.table
        return certificate.accepts(sums if a_is_wide else sums.swapaxes(1, 2), product.depth)


def _raise_peak(peak: Floats, sums: Floats) -> None:
    in_threads(lambda rows: np.fmax(peak[:, rows], np.abs(sums[:, rows]), out=peak[:, rows]), pieces(sums.shape))
