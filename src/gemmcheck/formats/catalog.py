"""The number formats, one row each."""

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gemmcheck.errors import InputError, unknown_name

Array = NDArray[Any]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Format:
    """A set of values. Integers fit the same mould, as floats that are subnormal throughout."""

    name: str
    letter: str  # TensileLite's
    storage: DTypeLike  # one element per item, also for 4 and 6 bits
    bits: int
    fraction_bits: int
    min_exponent: int  # of the smallest normal value
    largest: float
    saturates: bool  # whether a conversion clamps on overflow, or else gives infinity
    kind: Literal["float", "integer", "complex", "scale"] = "float"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.storage)

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of rounding a normal value to nearest."""
        return 2.0 ** -(self.fraction_bits + 1)

    @property
    def smallest(self) -> float:
        """The smallest positive value."""
        return 2.0 ** (self.min_exponent - self.fraction_bits)

    @property
    def lowest(self) -> float:
        return -self.largest - 1 if self.kind == "integer" else -self.largest

    @property
    def component(self) -> "Format":
        """The format of a complex number's parts; any other format itself."""
        return format_of(np.finfo(self.dtype).dtype) if self.kind == "complex" else self


_F64_MAX = float.fromhex("0x1.fffffffffffffp1023")
_F32_MAX = float.fromhex("0x1.fffffep127")

FORMATS = {
    row.name: row
    for row in (
        Format("f64", "D", np.float64, 64, 52, -1022, _F64_MAX, False),
        Format("f32", "S", np.float32, 32, 23, -126, _F32_MAX, False),
        Format("tf32", "X", np.float32, 32, 10, -126, float.fromhex("0x1.ffcp127"), False),
        Format("f16", "H", np.float16, 16, 10, -14, 65504.0, False),
        Format("bf16", "B", ml_dtypes.bfloat16, 16, 7, -126, float.fromhex("0x1.fep127"), False),
        Format("e4m3", "F8", ml_dtypes.float8_e4m3fn, 8, 3, -6, 448.0, True),
        Format("e5m2", "B8", ml_dtypes.float8_e5m2, 8, 2, -14, 57344.0, True),
        Format("e4m3fnuz", "F8N", ml_dtypes.float8_e4m3fnuz, 8, 3, -7, 240.0, True),
        Format("e5m2fnuz", "B8N", ml_dtypes.float8_e5m2fnuz, 8, 2, -15, 57344.0, True),
        Format("e2m3", "F6", ml_dtypes.float6_e2m3fn, 6, 3, 0, 7.5, True),
        Format("e3m2", "B6", ml_dtypes.float6_e3m2fn, 6, 2, -2, 28.0, True),
        Format("e2m1", "F4", ml_dtypes.float4_e2m1fn, 4, 1, 0, 6.0, True),
        Format("e8m0", "E8", ml_dtypes.float8_e8m0fnu, 8, 0, -127, 2.0**127, True, "scale"),
        Format("i8", "I8", np.int8, 8, 7, 7, 127.0, True, "integer"),
        Format("i32", "I", np.int32, 32, 31, 31, 2.0**31 - 1, True, "integer"),
        Format("c64", "C", np.complex64, 64, 23, -126, _F32_MAX, False, "complex"),
        Format("c128", "Z", np.complex128, 128, 52, -1022, _F64_MAX, False, "complex"),
    )
}
# tf32 is a way of multiplying float32, and no array's own format.
_BY_DTYPE = {row.dtype: row for row in FORMATS.values() if row.name != "tf32"}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise unknown_name("format", name, FORMATS)
    return FORMATS[name]


def format_of(dtype: np.dtype[Any]) -> Format:
    if dtype not in _BY_DTYPE:
        raise InputError(f"dtype {dtype} is no GEMM format; use one of {', '.join(map(str, _BY_DTYPE))}")
    return _BY_DTYPE[dtype]
