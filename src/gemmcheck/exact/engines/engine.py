"""What an engine is given, and what it must do."""

from dataclasses import dataclass
from typing import Protocol

from gemmcheck.exact.rows import RowSizes
from gemmcheck.formats.catalog import Floats
from gemmcheck.problems.operand import Operand


@dataclass(frozen=True)
class Block:
    """One step along k of one operand of a tile."""

    values: Floats  # [batch, rows, steps], scales applied
    sizes: RowSizes  # of these steps at least
    stored: Operand


class Engine(Protocol):
    name: str

    def takes(self, a: Block, b: Block) -> bool:
        """Whether it multiplies these at least as accurately as float64 does."""

    def add(self, a: Block, b: Block, sums: Floats) -> None:
        """sums += a · bᵀ"""
