"""A matrix unit's arithmetic, as parameters."""

from dataclasses import dataclass
from typing import Literal

Rule = Literal["T", "H", "G", "D", "D8", "P", "X"]


@dataclass(frozen=True)
class UnitModel:
    """How a unit folds `block` products into its running sum. docs/matrix-units.md defines the rules."""

    rule: Rule
    block: int  # products per step
    alignment_bits: int | None = None  # fraction bits kept when terms are aligned; None for P and X
    result_bits: int = 23  # fraction bits of the running sum
    promote_every: int | None = None  # products after which the chain restarts, into a separate fp32 sum
