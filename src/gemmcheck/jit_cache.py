"""Compiled code on disk."""

import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.dispatcher import Dispatcher
from numba.core.runtime.nrt import rtsys


class CheckedCache(caching.FunctionCache):
    """Numba's cache of one function. What cannot be read or written is compiled again.

    Numba would run damaged machine code, or another entry's, so each carries a checksum and its own key.
    """

    def _index_key(self: Any, sig: object, codegen: Any) -> tuple[object, ...]:
        """Numba watches only the function's own file, so the key adds those of imported compiled code."""
        known = self._py_func.__globals__.values()
        files = {x.py_func.__code__.co_filename for x in known if isinstance(x, Dispatcher)}
        others = sorted(files - {self._py_func.__code__.co_filename})
        own = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return *own, *(zlib.crc32(Path(file).read_bytes()) for file in others)

    def load_overload(self: Any, sig: object, target_context: Any) -> object:
        """Numba's own first imports all that compiling takes, for a quarter of a second."""
        rtsys.initialize(target_context)
        key = self._index_key(sig, target_context.codegen())
        try:
            checksum, content = self._cache_file.load(key) or (None, b"")
            if zlib.crc32(content) == checksum:
                *identity, code = pickle.loads(content)
                if identity == [key, self._cache_file._source_stamp]:
                    if b"hashsecret" in content:  # the only symbols that those imports define
                        target_context.refresh()
                    return self._impl.rebuild(target_context, code)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
        return None

    def save_overload(self: Any, sig: object, data: Any) -> None:
        if self._impl.check_cachable(data):
            key = self._index_key(sig, data.codegen)
            content = self._cache_file._dump((key, self._cache_file._source_stamp, self._impl.reduce(data)))
            with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
                self._impl.locator.ensure_cache_path()
                self._cache_file.save(key, (zlib.crc32(content), content))
