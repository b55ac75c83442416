"""Compile a loop with Numba, and keep it on disk in a way that several processes can share.

Numba's own `cache=True` numbers a function's files and lists them in an index, with no lock. Two
processes that save different signatures take the same number, and the index then gives one of them
the other's code for good. Here each signature has a file of its own name, and there is no index.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile


class _FilePerSignature(IndexDataCacheFile):
    """A file that is out of date, damaged or cannot be written only costs a compilation."""

    def save(self, key: Any, data: Any) -> None:
        code = self._dump(data)
        with self._open_for_write(self._path(key)) as file:
            file.write(self._checksum(key, code) + b"\n" + code)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            checksum, _, code = self._path(key).read_bytes().partition(b"\n")
            if checksum == self._checksum(key, code):
                return pickle.loads(code)
        return None

    def _path(self, key: Any) -> Path:
        digest = sha256(repr(key).encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def _checksum(self, key: Any, code: bytes) -> bytes:
        made_from = repr((self._version, self._source_stamp, key))
        return sha256(made_from.encode() + code).hexdigest().encode()


class _SharedCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _FilePerSignature(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """In place of `numba.njit(cache=True, **options)`. Numba still chooses the folder."""

    def decorate(function: Callable[..., Any]) -> Any:
        loop = njit(**options)(function)
        with suppress(RuntimeError):  # Numba found no folder that it can write to
            loop._cache = _SharedCache(function)
        return loop

    return decorate
