"""TensileLite's Exact and Range sizes: m, n, batch and k, then perhaps ldd, ldc, lda and ldb."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from gemmcheck.errors import InputError, require_one_of, unknown_name
from gemmcheck.importers import values
from gemmcheck.importers.entries import MAX_ENTRIES

_LEADING = ("ldd", "ldc", "lda", "ldb")
_EXACT_KEYS = ("sizes", "count", "stridesa", "stridesb", "stridesc", "stridesd")

Axes = dict[str, Sequence[int]]  # the values that each index takes
Size = tuple[tuple[str, int], ...]  # each index with one value


def read_sizes(kind: str, given: Any, *, batched: bool) -> tuple[int, Iterator[Size]]:
    """How many sizes one Exact or Range item has, and the sizes, which are made only when needed."""
    indices = ("m", "n", "batch", "k") if batched else ("m", "n", "k")
    if kind == "range":
        axes, copies = _range(given, indices)
        return math.prod(map(len, axes.values())), _combinations(axes, copies)
    if kind != "exact":
        raise unknown_name("kind of size", kind, ("Exact", "Range"))
    size = _exact_mapping(given, indices) if isinstance(given, dict) else _exact(given, indices)
    return 1, iter([tuple(size.items())])


def _combinations(axes: Axes, copies: dict[str, str]) -> Iterator[Size]:
    for combination in product(*reversed(axes.values())):  # m varies fastest
        size = dict(zip(reversed(axes), combination, strict=True))
        yield (*size.items(), *((name, size[source]) for name, source in copies.items()))


def _exact(given: Any, indices: tuple[str, ...]) -> dict[str, int]:
    if not isinstance(given, list) or len(given) not in (len(indices), len(indices) + len(_LEADING)):
        batched = "batch" in indices
        raise InputError(
            f"with Batched: {batched}, an exact size is [{', '.join(indices)}], then four lds or none"
        )
    return {name: values.whole(name, size) for name, size in zip(indices + _LEADING, given, strict=False)}


def _exact_mapping(given: dict[str, Any], indices: tuple[str, ...]) -> dict[str, int]:
    for key in given:
        require_one_of("key of an exact size", key, _EXACT_KEYS)
    size = _exact(given.get("sizes"), indices)
    for matrix in "abcd":
        strides = [values.whole("a stride", item) for item in values.items_at(given, f"strides{matrix}")]
        if strides and strides[0] not in (-1, 1):
            raise InputError("a stride between the elements of a column is not supported")
        size.update(zip((f"ld{matrix}", f"stride_{matrix}"), strides[1:], strict=False))
    return size


def _range(given: Any, indices: tuple[str, ...]) -> tuple[Axes, dict[str, str]]:
    """The indices that have values of their own, and for each of the others the one that it follows."""
    names = indices + _LEADING
    if not isinstance(given, list) or not 0 < len(given) <= len(names):
        raise InputError(f"a range has an item for each of {', '.join(indices)}")
    items = dict.fromkeys(indices, "0") | dict(zip(names, given, strict=False))  # those left out copy m
    axes = {name: _steps(name, item) for name, item in items.items() if isinstance(item, list)}
    copies: dict[str, str] = {}
    for name in (name for name in items if name not in axes):
        source = dict(enumerate(names)).get(values.whole(name, items[name]))
        if source is None or (source not in axes and source not in copies):
            raise InputError(
                f"{name} copies index {items[name]}, which has no sizes; one size is written [128]"
            )
        copies[name] = copies.get(source, source)
    return axes, copies


def _steps(name: str, item: list[Any]) -> Sequence[int]:
    """The values of one index, cut off just past the limit on a whole list."""
    match [values.whole(name, number) for number in item]:
        case [only]:
            return (only,)
        case [start, last]:
            step, growth = start, 0
        case [start, step, last]:
            growth = 0
        case [start, step, growth, last]:
            pass
        case _:
            raise InputError(f"the range of {name} must have one to four numbers")
    if last <= start:
        return (start,)
    if min(step, growth) < 0 or step == growth == 0:
        raise InputError(f"the range of {name} never reaches its end")
    if not growth:
        return range(start, last + 1, step)[: MAX_ENTRIES + 1]
    sizes: list[int] = []
    while start <= last and len(sizes) <= MAX_ENTRIES:
        sizes.append(start)
        start, step = start + step, step + growth
    return sizes
