"""What PyTorch users save: `torch.save` files, and aiter's .bin beside a .meta."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import TORCH_NARROW, as_array
from gemmcheck.formats.catalog import Array
from gemmcheck.formats.raw import file_bytes, in_format, open_text, reading, view_bytes

_META = re.compile(
    r"\s*torch\.Size\(\[(?P<shape>(?:\d{1,18}(?:,\s*\d{1,18}){0,31})?)\]\)\s+torch\.(?P<dtype>\w+)\s*",
    re.IGNORECASE | re.ASCII,
)
_PLAIN_DTYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|bool")


def read_pt(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Tensors and numbers under dotted names, and strings as metadata. No code in the file is run."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            "reading it needs PyTorch; install gemmcheck[torch], or save as safetensors"
        ) from error
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except PermissionError:
        raise
    except Exception as error:  # damaged pickles raise nearly anything
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"holds a {foreign[1]}, which only unsafe pickle can load; save plain tensors"
            ) from error
        raise InputError("truncated, or not a PyTorch file of plain tensors") from error
    tensors, metadata = {}, {}
    for name, value in _leaves(saved):
        if isinstance(value, torch.Tensor | int | float | complex):
            tensors[name or path.stem] = as_array(value)
        elif value is not None:
            metadata[name] = str(value)
    return tensors, metadata


def read_aiter(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensor that aiter's `tensor_dump` wrote, under the file's own name, and no metadata."""
    meta = path.with_suffix(".meta")
    with reading(meta.name), open_text(meta) as text:
        described = _META.fullmatch(text.read())
        if not described:
            raise InputError("expected two lines, such as torch.Size([128, 64]) and torch.bfloat16")
        name = described["dtype"].lower()
        format = TORCH_NARROW.get(name)
        if format is None and not _PLAIN_DTYPE.fullmatch(name):
            raise InputError(f"torch.{name} is no GEMM format")
    shape = [int(size) for size in re.findall(r"\d+", described["shape"])]
    dtype = np.dtype(name if format is None else f"u{format.dtype.itemsize}")
    return {path.stem: in_format(view_bytes(file_bytes(path), dtype, shape), format)}, {}


def _leaves(saved: object) -> Iterator[tuple[str, object]]:
    """Each value inside nested mappings and lists. A container is entered once, so cycles end."""
    pending: list[tuple[str, object]] = [("", saved)]
    entered = set()
    while pending:
        name, value = pending.pop()
        if not isinstance(value, Mapping | list | tuple):
            yield name, value
        elif id(value) not in entered:
            entered.add(id(value))
            items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
            pending += [(f"{name}.{key}" if name else str(key), item) for key, item in reversed(items)]
