"""Tell whether a GEMM output is hardware rounding or a bug, and which bug."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gemmcheck.api import Checker, assert_gemm, assert_matches, check, emulate, matches, reference
    from gemmcheck.errors import InputError
    from gemmcheck.judge.result import Result
    from gemmcheck.judge.watching import watch
    from gemmcheck.profiles.database import BaselineDB
    from gemmcheck.profiles.profile import HardwareProfile, PrecisionRange, classify_difference
    from gemmcheck.verdicts import Cause

__all__ = [
    "BaselineDB",
    "Cause",
    "Checker",
    "HardwareProfile",
    "InputError",
    "PrecisionRange",
    "Result",
    "assert_gemm",
    "assert_matches",
    "check",
    "classify_difference",
    "emulate",
    "matches",
    "reference",
    "watch",
]

# Loaded on first use, so that `gemmcheck --help` and the workflow's plan don't wait for Numba.
_HOMES = {
    "BaselineDB": "profiles.database",
    **dict.fromkeys(("HardwareProfile", "PrecisionRange", "classify_difference"), "profiles.profile"),
    "Cause": "verdicts",
    "Result": "judge.result",
    "InputError": "errors",
    "watch": "judge.watching",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'gemmcheck' has no attribute {name!r}")
    return getattr(import_module(f"gemmcheck.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
