"""Folders of compiler output, used again only while all that the compiler read is unchanged."""

import hashlib
import json
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warplab.compiler.cache import cache_folder
from warplab.machine import explained

FORMAT_VERSION = 2
MOST_BYTES = 500 * 2**20
_IN_USE_SECONDS = 3600
_DEEPEST_INCLUDE = 8


@dataclass(frozen=True)
class Inputs:
    """What a compiler read, and where it looked."""

    own: Sequence[str] = ()
    """Compared by content."""
    installed: Sequence[str] = ()
    """Compared by size and time, since they are many."""
    folders: Sequence[str] = ()
    names: Sequence[str] = ()
    """A new file in `folders`, with a path made of these names, may hide one that was read."""


def cached_folder(key: object, produce: Callable[[Path], Inputs]) -> Path:
    """`produce` fills a folder, which never changes later. `key` holds all else that decides it."""
    name = _digest(repr((FORMAT_VERSION, key)).encode())
    for root in _roots():
        for folder in _entries(root, name):
            if _is_current(folder):
                with suppress(OSError):
                    os.utime(folder)
                return folder

    with tempfile.TemporaryDirectory(prefix="warplab-") as scratch:
        (new := Path(scratch, "new")).mkdir()
        began = time.time_ns()
        inputs = produce(new)
        # With no record, a build whose files changed under it serves this one call.
        with suppress(OSError):
            state = _state(inputs)
            files = [*inputs.own, *inputs.installed, *state["visible"]]
            if all(max(os.stat(f).st_ctime_ns, os.lstat(f).st_ctime_ns) < began for f in files):
                record = {"inputs": vars(inputs), "state": state, "sizes": _sizes(new)}
                (new / "record.json").write_text(json.dumps(record), "utf-8")
        for root in _roots():
            try:
                return _store(new, root, name)
            except OSError as error:
                failure = error
        raise explained(failure, "store the compiled program") from None


def _roots() -> Iterator[Path]:
    """The cache, and then a private folder for when that is read-only or full."""
    yield cache_folder().absolute() / "programs"
    spare = Path(tempfile.gettempdir(), f"warplab-programs-{os.getuid()}")
    with suppress(OSError):
        spare.mkdir(0o700, exist_ok=True)
        found = spare.lstat()
        if found.st_uid == os.getuid() and found.st_mode & 0o170077 == stat.S_IFDIR:
            yield spare


def _entries(root: Path, prefix: str = "") -> list[Path]:
    with suppress(OSError):
        return [root / name for name in sorted(os.listdir(root)) if name.startswith(prefix)]
    return []


def _is_current(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((folder / "record.json").read_bytes())
        state = _state(Inputs(**record["inputs"]))
        return bool(record["state"] == state and record["sizes"] == _sizes(folder))
    return False


def _state(inputs: Inputs) -> dict[str, Any]:
    installed = [(found.st_size, found.st_mtime_ns) for found in map(os.stat, inputs.installed)]
    names = set(inputs.names)
    return {
        "own": [_digest(Path(file).read_bytes()) for file in inputs.own],
        "installed": _digest(repr(installed).encode()),
        "visible": [file for folder in inputs.folders for file in _files_named(folder, names)],
    }


def _files_named(folder: str, names: set[str], depth: int = _DEEPEST_INCLUDE) -> Iterator[str]:
    with suppress(OSError):
        for name in sorted(names.intersection(os.listdir(folder))):
            if os.path.isfile(path := os.path.join(folder, name)):
                yield path
            elif depth:
                yield from _files_named(path, names, depth - 1)


def _sizes(folder: Path) -> dict[str, int]:
    return {f.name: f.stat().st_size for f in folder.iterdir() if f.name != "record.json"}


def _store(new: Path, root: Path, name: str) -> Path:
    """Under a name of its own, so two processes that build the same never meet."""
    root.mkdir(parents=True, exist_ok=True)
    _evict(root)
    final = root / f"{name}-{secrets.token_hex(4)}"
    partial = root / f".{final.name}"
    try:
        shutil.copytree(new, partial)
        return partial.rename(final)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _evict(root: Path) -> None:
    """Remove the least recently used, but nothing that a running program may still read."""
    entries = []
    for folder in _entries(root):
        with suppress(OSError):
            size = sum(file.stat().st_size for file in os.scandir(folder))
            entries.append((folder.stat().st_mtime, size, folder))
    total = 0
    for used, size, folder in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES and used < time.time() - _IN_USE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
