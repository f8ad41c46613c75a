"""A certified product, made a tile and a step at a time."""

import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

import numpy as np

from gemmcheck.exact.blocks import Scratch, Tile, device_tiles, k_steps, k_stretches, pieces, tiles
from gemmcheck.exact.certificate import Certificate
from gemmcheck.exact.engines.choice import engines_for
from gemmcheck.exact.engines.engine import A, B, Engine, Piece, wide_side
from gemmcheck.exact.engines.float64 import Float64, Torch
from gemmcheck.exact.rows import RowSizes, load, measure_on_device, sums_are_exact
from gemmcheck.formats.catalog import Floats
from gemmcheck.jit import in_threads
from gemmcheck.operation.operand import Operand
from gemmcheck.resident.places import at_once, is_on_device, place_of
from gemmcheck.tiling import round_up, spans

Progress = Callable[[float], None]
_ALL = slice(None)
_ADDITIONS = 3  # the most times that an engine adds to a sum in one step


class CertificateError(OSError):
    """This machine's float64 arithmetic gave a wrong product. It is shown as a failing disk is."""


@dataclass(frozen=True)
class CertifiedSums:
    """A · Bᵀ as [batch, m, n], and what was measured on the way."""

    sums: Floats
    peak: Floats | None  # the largest running sum seen along k
    a_rows: RowSizes
    b_rows: RowSizes
    depth: int  # no term has been through more roundings than this
    engines: set[str] = field(default_factory=set)

    @property
    def exact(self) -> bool:
        return sums_are_exact(self.a_rows, self.b_rows)


def certified_sums(a: Operand, b: Operand, with_peak: bool, progress: Progress) -> CertifiedSums:
    """The product. Raises CertificateError if even float64 gets it wrong."""
    (batch, m, k), n = a.values.shape, b.values.shape[1]
    steps = k_steps(a, b)
    product = CertifiedSums(
        sums=np.zeros((batch, m, n), like=place_of(a.values)),
        peak=np.zeros((batch, m, n), like=place_of(a.values)) if with_peak else None,
        a_rows=RowSizes.empty(batch, m),
        b_rows=RowSizes.empty(batch, n),
        depth=steps[0].stop + _ADDITIONS * len(steps) + 2 if steps else 0,
    )
    if is_on_device(a.values):
        return _filled_on_device(product, a, b)
    maker, every_tile = _TileMaker(a, b, product, engines_for(m, n, k)), list(tiles(a, b))
    for index, tile in enumerate(every_tile):
        for share in maker.fill(tile):
            progress((index + share) / len(every_tile))
    if not (product.a_rows.finite.all() and product.b_rows.finite.all()):
        product.sums[np.isnan(product.sums)] = np.nan  # a NaN's sign and payload depend on the order
    return product


def _filled_on_device(product: CertifiedSums, a: Operand, b: Operand) -> CertifiedSums:
    """In the same steps as on the host. A device certifies each of its own products."""
    stretches, k = k_stretches(a, b), a.values.shape[2]
    for operand, sizes in ((a, product.a_rows), (b, product.b_rows)):
        for steps in spans(k, round_up(at_once(1), operand.block)):
            for batches, rows, _ in device_tiles((*operand.values.shape[:2], 1), steps.stop - steps.start):
                measure_on_device(operand.part(batches, rows, steps), RowSizes(sizes.table[batches, rows]))
    for tile in tiles(a, b):
        (batches, rows, columns), sums = tile, product.sums[tile]
        for stretch in stretches:
            for step in stretch:
                sums += a.part(batches, rows, step).dense() @ b.part(batches, columns, step).dense().mT
            if product.peak is not None:
                np.maximum(peak := product.peak[tile], abs(sums), out=peak)
    product.engines.add(Torch.name)
    return product


@dataclass(frozen=True)
class _TileOperand:
    side: int  # A or B
    operand: Operand
    sizes: RowSizes

    @classmethod
    def of(cls, side: int, operand: Operand, batches: slice, rows: slice) -> "_TileOperand":
        part = operand.part(batches, rows, slice(0, operand.values.shape[2]))
        return cls(side, part, RowSizes.empty(*part.values.shape[:2]))

    def measure(self, steps: list[slice]) -> None:
        """Completes the sizes of its rows."""
        scratch = Scratch()

        def measure_piece(rows: slice) -> None:
            part = self.operand.part(_ALL, rows, step)
            load(part, scratch.shaped(part.values.shape), self.sizes.of(rows))

        for step in steps:
            in_threads(measure_piece, self._pieces(step))

    def feed(
        self,
        engine: Engine,
        step: slice,
        on_decoded: Callable[[slice, Floats], None] | None = None,
        measuring: bool = False,
        with_grid: bool = True,
    ) -> bool:
        """Whether the engine kept this step. All that is done with a piece is done while it is in cache."""

        def feed_piece(rows: slice) -> bool:
            part, sizes = self.operand.part(_ALL, rows, step), self.sizes.of(rows)
            values = engine.room(self.side, rows, part.values.shape)
            load(part, values, sizes if measuring else None, with_grid)
            if on_decoded:
                on_decoded(rows, values)
            return engine.put(Piece(self.side, rows, values, sizes))

        return all(in_threads(feed_piece, self._pieces(step)))

    def _pieces(self, step: slice) -> list[slice]:
        return pieces((*self.operand.values.shape[:2], step.stop - step.start))


class _TileMaker:
    def __init__(self, a: Operand, b: Operand, product: CertifiedSums, engines: list[Engine]) -> None:
        self._a, self._b, self._product, self._engines = a, b, product, engines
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
        a, b = _TileOperand.of(A, self._a, batches, rows), _TileOperand.of(B, self._b, batches, columns)
        sums = product.sums[tile]
        wide, narrow = (a, b) if wide_side(a.operand, b.operand) == A else (b, a)
        narrow.measure(k_steps(self._a, self._b))
        certificate = Certificate(wide.sizes, narrow.sizes)
        for stretch in self._stretches:
            for step in stretch:
                engine = self._fed_engine(wide, narrow, step, certificate)
                engine.add(sums)
                used.add(engine.name)
                yield step.stop / a.operand.values.shape[2]
            if product.peak is not None:
                _raise_peak(product.peak[tile], sums)
        product.a_rows.table[batches, rows] = a.sizes.table
        product.b_rows.table[batches, columns] = b.sizes.table
        return certificate.accepts(sums if wide is a else sums.swapaxes(1, 2), product.depth)

    def _fed_engine(
        self, wide: _TileOperand, narrow: _TileOperand, step: slice, certificate: Certificate
    ) -> Engine:
        """The first engine that can hold this step. Those before it are dropped."""
        a, b = (wide, narrow) if wide.side == A else (narrow, wide)
        parts = a.operand.part(_ALL, _ALL, step), b.operand.part(_ALL, _ALL, step)
        engine = self._engines[0]
        engine.begin(*parts)
        kept = narrow.feed(engine, step, certificate.project)
        certificate.end_projection()
        kept &= wide.feed(engine, step, certificate.take, measuring=True, with_grid=certificate.in_integers)
        certificate.end_step()
        while not kept:
            del self._engines[0]
            engine = self._engines[0]
            engine.begin(*parts)
            kept = narrow.feed(engine, step) and wide.feed(engine, step)
        return engine


def _raise_peak(peak: Floats, sums: Floats) -> None:
    in_threads(lambda rows: np.fmax(peak[:, rows], abs(sums[:, rows]), out=peak[:, rows]), pieces(sums.shape))
