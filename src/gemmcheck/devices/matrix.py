"""A device file's input formats and matrix-unit models."""

from collections.abc import Iterable
from dataclasses import dataclass

from gemmcheck.devices.finding import Json
from gemmcheck.devices.prose import sentences_of
from gemmcheck.formats.catalog import BLOCK_FORMATS
from gemmcheck.matrix_units.model import UnitModel

BlockScaling = tuple[str, int]  # scale format, block
UnitInput = tuple[str, BlockScaling | None]  # element format, and its scaling

# The key in the file for each field of UnitModel.
MODEL_FIELDS = {
    "Rule": "rule",
    "Block": "block",
    "AlignmentBits": "alignment_bits",
    "ResultBits": "result_bits",
    "PromoteEvery": "promote_every",
    "Rounding": "rounding",
    "FlushSubnormals": "flush_subnormals",
}


@dataclass(frozen=True)
class UnitEntry:
    """The model of one matrix instruction, and where it comes from."""

    instruction: str
    inputs: tuple[str, ...]  # catalog names, or mxfp8, mxfp6, mxfp4, nvfp4
    model: UnitModel
    default: bool  # whether ordinary kernels use this instruction for these inputs
    source: str  # Published or Measured
    citations: tuple[str, ...]  # keys of the file's Sources

    @property
    def operands(self) -> frozenset[UnitInput]:
        return operands_of(self.inputs)


def operands_of(names: Iterable[str]) -> frozenset[UnitInput]:
    """Each element format that the names stand for, with its scaling."""
    inputs: set[UnitInput] = set()
    for name in names:
        row = BLOCK_FORMATS.get(name)
        inputs |= {(element, (row.scale, row.block)) for element in row.elements} if row else {(name, None)}
    return frozenset(inputs)


def read_model(entry: Json) -> UnitModel:
    given = {field: entry[key] for key, field in MODEL_FIELDS.items() if key in entry}
    whole: Json = {field: int(value) if isinstance(value, float) else value for field, value in given.items()}
    return UnitModel(**whole)


def read_unit_entry(entry: Json) -> UnitEntry:
    cited = dict.fromkeys(key for sentence in sentences_of(entry) for key in sentence.cites)
    return UnitEntry(
        instruction=entry["Instruction"],
        inputs=tuple(entry["Inputs"]),
        model=read_model(entry),
        default=entry.get("Default", True),
        source=entry["Source"],
        citations=tuple(cited),
    )
