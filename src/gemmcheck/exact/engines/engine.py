"""What an engine is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from gemmcheck.exact.blocks import Scratch
from gemmcheck.exact.rows import RowSizes
from gemmcheck.formats.catalog import Floats
from gemmcheck.operation.operand import Operand

A, B = 0, 1  # the sides of a product


def wide_side(a: Operand, b: Operand) -> int:
    """The side with more rows. In each step, its pieces come after all of the other's."""
    return A if a.values.shape[1] > b.values.shape[1] else B


@dataclass(frozen=True)
class Piece:
    """Some rows of one side, for one step along k."""

    side: int
    rows: slice
    values: Floats  # [batch, rows, steps], scales applied
    sizes: RowSizes  # of these steps at least


class Engine(ABC):
    """For each step: `begin`, then `room` and `put` for every piece, from any thread, and then `add`."""

    name: str

    def __init__(self) -> None:
        self._piece = Scratch()

    @abstractmethod
    def begin(self, a: Operand, b: Operand) -> None: ...

    def room(self, side: int, rows: slice, shape: tuple[int, ...]) -> Floats:
        """Where a piece is to be decoded."""
        return self._piece.shaped(shape)

    @abstractmethod
    def put(self, piece: Piece) -> bool:
        """Keeps a piece in its own form, or returns False if that form cannot hold it exactly."""

    @abstractmethod
    def add(self, sums: Floats) -> None:
        """sums += A · Bᵀ"""
