"""The few operations in which NumPy's arrays and PyTorch's tensors differ. The screen takes either."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

from gemmcheck import blas
from gemmcheck.exact.blocks import Scratch
from gemmcheck.formats.catalog import Array, Format
from gemmcheck.formats.decoding import rules_of
from gemmcheck.jit import in_threads
from gemmcheck.operation.terms import Tensor
from gemmcheck.resident.places import is_on_device
from gemmcheck.screen import loops

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
PIECES = 2**26, 2**22, 2**18  # elements: to fill a device, down to one that has only tens of megabytes free
_DEVICE_PIECE = ContextVar("device_piece", default=PIECES[0])
_ON_HOST = np.ndarray, np.generic
_EXPONENTS = {4: ("int32", 0xFF << 23, 23), 8: ("int64", 0x7FF << 52, 52)}  # by bytes; and fraction bits


def is_on_host(x: Tensor) -> bool:
    return isinstance(x, _ON_HOST)


def namespace(x: Tensor) -> Any:
    """The module whose functions take it."""
    return np if is_on_host(x) else sys.modules["torch"]


def to_host(x: Tensor) -> Array:
    return x if is_on_host(x) else x.cpu().numpy()  # type: ignore[no-any-return]


def all_to_host(*tensors: Tensor) -> list[Array]:
    """In one copy, since each waits for the device. They have one type."""
    if is_on_host(tensors[0]):
        return [*tensors]
    flat, start, arrays = to_host(namespace(tensors[0]).cat([x.flatten() for x in tensors])), 0, []
    for x in tensors:
        arrays.append(flat[start : (start := start + x.numel())].reshape(x.shape))
    return arrays


def beside(x: Tensor, values: Array) -> Tensor:
    """The values, on the device of `x`. The copy does not wait for the device's earlier work."""
    if is_on_device(values):
        return values.tensor  # type: ignore[attr-defined]
    return (
        values if is_on_host(x) else namespace(x).from_numpy(np.array(values)).to(x.device, non_blocking=True)
    )


def cast(x: Tensor, dtype: str) -> Tensor:
    """With its axes in the same order in memory. It is `x` itself if that has the type."""
    return x.astype(dtype, copy=False) if is_on_host(x) else x.to(getattr(namespace(x), dtype))


def places(mask: Tensor, most: float = math.inf) -> tuple[Tensor, ...] | None:
    """The indices at which it is not zero; None if there are more than `most`."""
    if not is_on_host(mask):  # counting first would wait for the device twice
        return listed.unbind(1) if len(listed := mask.nonzero()) <= most else None
    if most < mask.size and np.count_nonzero(mask) > most:
        return None
    return np.unravel_index(np.flatnonzero(mask), mask.shape)


def scratch(
    like: Tensor, shape: tuple[int, ...], dtype: str, purpose: str, by_column: bool = False
) -> Tensor:
    """Memory on the device of `like`. The host's is reused, since fresh pages cost more than filling them."""
    xp, stored = namespace(like), (shape[0], shape[2], shape[1]) if by_column else shape
    if is_on_host(like):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = _scratch(purpose).shaped((size,)).view(dtype).reshape(stored)
    else:
        memory = xp.empty(stored, dtype=getattr(xp, dtype), device=like.device)
    return memory.mT if by_column else memory


@cache
def _scratch(purpose: str) -> Scratch:
    return Scratch(np.uint8)


def is_by_column(x: Tensor) -> bool:
    """Whether the columns of [batch, rows, columns] lie along memory."""
    return loops.is_by_column(x) if is_on_host(x) else x.shape[1] > 1 and x.stride(1) < x.stride(2)


def moments(x: Tensor) -> Tensor:
    """Each row's sums of squares and of fourth powers, as [batch, rows, 2], in float32 at least."""
    if not is_on_host(x):
        torch = namespace(x)
        dtype = torch.promote_types(x.dtype, torch.float32)
        return torch.stack([torch.linalg.vector_norm(x, p, -1, dtype=dtype) ** p for p in (2, 4)], -1)
    if x.itemsize == 4 and loops.suit(x):
        return loops.moments(x)
    squares, totals = x * x, np.empty((*x.shape[:2], 2), x.dtype)
    totals[..., 0], totals[..., 1] = np.einsum("brk->br", squares), np.einsum("brk,brk->br", squares, squares)
    return totals


def grids(x: Tensor) -> Tensor:
    """For each row, the largest power of two that divides its elements; infinite if they are 0."""
    if x.itemsize == 4 and loops.suit(x):
        return loops.grids(x)
    xp, sizes, (integer, _, fraction_bits) = namespace(x), abs(x), _EXPONENTS[x.itemsize]
    bits = sizes.view(getattr(xp, integer))
    # Without its last bit; but a power of two has no other.
    rest = ((bits & (bits - 1)) * ((bits & (2**fraction_bits - 1)) != 0)).view(sizes.dtype)
    return xp.amin(xp.where(sizes > 0, sizes - rest, np.inf), -1)


def times(x: Tensor, pair: Tensor) -> Tensor:
    """Its product with two float64 columns, in float64."""
    return loops.times(x, pair) if x.itemsize == 4 and loops.suit(x) else cast(x, "float64") @ pair


def matmul(x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    """`out`, with x @ y. Autocast leaves this form alone."""
    if is_on_host(x):
        blas.matmul(x, y, out)
    else:
        namespace(x).matmul(x, y, out=out)
    return out


def each(x: Tensor, function: Callable[[_Item], _Result], tasks: Sequence[_Item]) -> list[_Result]:
    """The tasks' results: on the host's threads, or in turn if `x` is on a device."""
    return in_threads(function, tasks) if is_on_host(x) else [*map(function, tasks)]


@contextmanager
def device_pieces(size: int) -> Iterator[None]:
    """Within it, a device works on so many elements at a time."""
    token = _DEVICE_PIECE.set(size)
    try:
        yield
    finally:
        _DEVICE_PIECE.reset(token)


def piece_size(x: Tensor) -> int:
    """The elements to work on at a time: on the host so as to stay in cache, on a device to fill it."""
    return 2**20 if loops.suit(x) else 2**17 if is_on_host(x) else _DEVICE_PIECE.get()


def widen(stored: Tensor, format: Format, out: Tensor) -> Tensor:
    """`out`, which is [batch, rows, columns], with what `widened` gives."""
    if format.bits <= 16 and out.itemsize == 4 and loops.suit(stored):
        loops.widen(stored, out)
    elif not is_on_host(stored) or (format.name == "bf16" and out.itemsize == 4):
        out[...] = stored
    else:
        out[...] = single(stored, format)
    return out


def single(stored: Tensor, format: Format) -> Tensor:
    """As `widened`, of [batch, rows, columns], in memory that this thread's next call takes over."""
    if format.bits >= 32 or not loops.suit(stored):
        return widened(stored, format)
    return widen(stored, format, scratch(stored, stored.shape, "float32", "single", is_by_column(stored)))


def widened(stored: Tensor, format: Format) -> Tensor:
    """The values as float32 or, if that is too short, float64. It may be `stored` itself."""
    if format.bits >= 32:
        return cast(stored, "float64") if format.kind == "integer" else stored
    if not is_on_host(stored) or format.kind == "integer" or format.name == "bf16":
        return cast(stored, "float32")
    # NumPy's own casts take several times as long. Arithmetic would lose subnormals if the process flushes.
    codes, table = stored.view(f"u{stored.itemsize}"), _table(format)
    by_column = codes.ndim > 1 and codes.strides[-2] < codes.strides[-1]
    return table.take(codes.mT, mode="wrap").mT if by_column else table.take(codes, mode="wrap")


@cache
def _table(format: Format) -> Array:
    return rules_of(format.dtype)[0].astype(np.float32)


def ulps(values: Tensor, format: Format) -> Tensor:
    """As `formats.rounding.spacing`, for finite float32 or float64 values, and in their type."""
    xp, (integer, exponent, _) = namespace(values), _EXPONENTS[values.itemsize]
    gaps = (values.view(getattr(xp, integer)) & exponent).view(values.dtype)
    gaps *= format.epsilon
    return xp.clip(gaps, format.smallest, None, out=gaps)


def unlike(stored: Tensor, values: Tensor, format: Format) -> Tensor:
    """Not zero where `stored` is not finite, or is not what a plain kernel rounds the values to."""
    if not is_on_host(stored) and format.kind == "float" and format.bits == 16:
        return values.to(stored.dtype).sub_(stored)  # which rounds to float32 first, as kernels do
    if format.kind == "float" and format.bits <= 16 and not format.saturates and loops.suit(stored):
        return loops.unlike(single(stored, format), values, format.fraction_bits)
    return single(stored, format) != rounded(values, format, normal=True)


def rounded(values: Tensor, format: Format, normal: bool = False) -> Tensor:
    """To nearest and in one step, still in their own type. Only a format that saturates bounds them.

    It takes less time to round them as if all were `normal`. That gives the same, or no value of the format.
    """
    fraction_bits = _EXPONENTS[values.itemsize][2]
    if format.saturates:
        values = values.clip(format.lowest, format.largest)
    if format.fraction_bits >= fraction_bits:
        return values
    if normal and format.kind == "float":  # Veltkamp's splitting, which breaks ties to even
        scaled = values * (2.0 ** (fraction_bits - format.fraction_bits) + 1)
        scaled -= scaled - values
        return scaled
    offsets = ulps(values, format)
    offsets *= 1.5 * 2.0**fraction_bits  # a sum with this has no bit below one ulp
    sums = values + offsets
    sums -= offsets
    return sums
