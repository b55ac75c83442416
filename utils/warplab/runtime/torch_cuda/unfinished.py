"""Keep a program from reading a tensor that do_bench computed only a sample of."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from warplab.errors import UnsupportedError
from warplab.numba_bridge.tensors import read_storage

_checksums: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""Of the storages. One that has another checksum by now has been written again."""
_may_read = ContextVar("may_read", default=False)


def note_unfinished(storages: Iterable[Any]) -> None:
    _checksums.update({storage: _checksum(storage) for storage in storages})


def _checksum(storage: Any) -> int:
    return zlib.crc32(read_storage(storage).data)


@contextmanager
def allowing_reads() -> Iterator[None]:
    token = _may_read.set(True)
    try:
        yield
    finally:
        _may_read.reset(token)


def are_any_unfinished() -> bool:
    return bool(_checksums) and not _may_read.get()


def require_finished(storages: Iterable[Any]) -> None:
    for storage in storages if are_any_unfinished() else ():
        if storage is not None and storage in _checksums:
            if _checksums[storage] == _checksum(storage):
                raise UnsupportedError(
                    "this tensor is unfinished: do_bench ran only a sample of the blocks that"
                    " write it. To get its values, call the function once outside do_bench."
                )
            del _checksums[storage]
