"""What a result keeps, so that it can be saved later."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmcheck.devices.device import Device
from gemmcheck.formats.arrays import copy_of
from gemmcheck.judge.result import LARGEST_PASS, Result

if TYPE_CHECKING:
    from gemmcheck.formats.tensor_files import TensorFile
    from gemmcheck.judge.graph_case import GraphCase
    from gemmcheck.outputs.output import Output

CASE, SEAL = "gemmcheck.case", "gemmcheck.case_sha256"  # keys in a saved file's metadata
_BY_ADDRESS = {"indexing", "k_range", "out_of_bounds"}  # causes that may rest on what lies between rows


@dataclass(frozen=True)
class StatedCase:
    """A check by keywords. Nothing may change its tensors."""

    given: Mapping[str, Any]  # a, b and the keywords
    output: "Output | Mapping[str, Any]"  # a kernel's run, or else d and any further outputs
    device: Device | None = None

    @property
    def size(self) -> int:
        """The bytes that its tensors take."""
        return _bytes_in([self.given, self.output])

    def copied(self, copy: Callable[[Any], Any], shares_inputs: bool) -> "StatedCase":
        """With `copy` made of its outputs and, unless they can be shared, of its inputs."""
        return replace(
            self, given=self.given if shares_inputs else copy(self.given), output=copy(self.output)
        )


def keeping(result: Result, case: "StatedCase | GraphCase") -> Result:
    """The result, which can now be saved unless it is a pass with large tensors. They are not copied."""
    if _is_worth_keeping(result, case):
        object.__setattr__(result, "case", case)
    return result


def with_copies(
    result: Result,
    case: "StatedCase | GraphCase",
    shares_inputs: bool = False,
    copy: Callable[[Any], Any] | None = None,
) -> Result:
    """As `keeping`, for tensors that their owner may change: the outputs alone, with `shares_inputs`.

    Without `copy`, the copies are on the host.
    """
    if not _is_worth_keeping(result, case):
        return result
    copy = copy or partial(copy_of, any_padding=rests_on_addresses(result))
    return keeping(result, case.copied(partial(_copied, copy), shares_inputs))


def is_saved(file: "TensorFile") -> bool:
    """Whether it has either key. Read as a plain file, a damaged one would silently lose its keywords."""
    return CASE in file.metadata or SEAL in file.metadata


def rests_on_addresses(result: Result) -> bool:
    """Whether one of its causes may have been found from a tensor's strides and padding."""
    return any(cause.kind in _BY_ADDRESS for cause in result.causes)


def _is_worth_keeping(result: Result, case: "StatedCase | GraphCase") -> bool:
    return not result or case.size <= LARGEST_PASS


def _bytes_in(value: Any) -> int:
    if isinstance(value, list | tuple | dict):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return math.prod(getattr(value, "shape", ())) * int(getattr(value, "itemsize", 0))


def _copied(copy: Callable[[Any], Any], value: Any) -> Any:
    """With a copy for each tensor in it."""
    if isinstance(value, dict):
        return {name: _copied(copy, x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(copy, x) for x in value]
    if value is None or isinstance(value, str | int | float | complex | np.generic):
        return value
    return copy(value)
