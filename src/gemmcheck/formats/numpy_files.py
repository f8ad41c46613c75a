"""NumPy's .npy and .npz, without pickle. `numpy.load` is not enough: it cannot read back an E5M2 array."""

import io
import pickletools
import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from gemmcheck.errors import InputError
from gemmcheck.formats.arrays import as_array
from gemmcheck.formats.catalog import FORMATS, Array
from gemmcheck.formats.packing import Bytes
from gemmcheck.formats.raw import file_bytes, reading, view_bytes

MAX_NPZ_BYTES = 32 << 30  # once decompressed
_HEADER_BYTES = 1 << 14  # above what NumPy accepts
_CHUNK = 1 << 22
# E5M2 is saved as a one-byte float, a type that NumPy itself does not know. Other narrow types become void.
_E5M2, _VOID = b"'<f1'", b"'|V1'"
_LIST_OF_NONE = ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]


def read_npy(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The array under the file's own name, and no metadata."""
    return {path.stem: _array(file_bytes(path))}, {}


def read_npz(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays, and as metadata any single strings saved beside them. None is no entry."""
    tensors, metadata = {}, {}
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_NPZ_BYTES:
                raise InputError(
                    f"expands to {size:,} bytes, past the limit of {MAX_NPZ_BYTES:,}; use safetensors"
                )
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                content = _extract(archive, member)
                if _holds_none(content):
                    continue
                with reading(f"entry {name!r}"):
                    array = _array(content)
                if array.dtype.kind in "SU" and array.size == 1:
                    text = array.item()
                    metadata[name] = text if isinstance(text, str) else text.decode(errors="replace")
                else:
                    tensors[name] = array
    except (BadZipFile, EOFError, RuntimeError, zlib.error) as error:
        raise InputError(f"truncated, or not an .npz file ({error})") from error
    return tensors, metadata


def _extract(archive: ZipFile, member: ZipInfo) -> Bytes:
    content = np.empty(member.file_size, np.uint8)
    filled = 0
    with archive.open(member) as stream:
        while chunk := stream.read(_CHUNK):
            content[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
            filled += len(chunk)
    return content[:filled]


def _holds_none(content: Bytes) -> bool:
    """Whether this is None as NumPy pickles it: an array of one object. The pickle is listed, never run."""
    header, _, pickled = content[:_HEADER_BYTES].tobytes().partition(b"\n")
    if b"'|O'" not in header:
        return False
    try:
        steps = [step.name for step, _, _ in pickletools.genops(pickled)]
    except ValueError:
        return False
    return [step for step in steps if step not in ("MEMOIZE", "BINPUT")][-6:] == _LIST_OF_NONE


def _array(content: Bytes) -> Array:
    head = content[:_HEADER_BYTES].tobytes()
    stream = io.BytesIO(head.replace(_E5M2, _VOID, 1))
    try:
        is_version_1 = npy.read_magic(stream)[0] == 1
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError("truncated, or not an .npy file") from error
    if dtype.hasobject or dtype.names or not dtype.itemsize or any(size < 0 for size in shape):
        raise InputError(f"holds {list(shape)} of {dtype}, not an array of numbers")
    if _E5M2 in head[: stream.tell()]:
        dtype = FORMATS["e5m2"].dtype
    array = view_bytes(content[stream.tell() :], dtype, shape[::-1] if fortran_order else shape)
    return as_array(array.T if fortran_order else array)
