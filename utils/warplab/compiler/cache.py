"""Compiler results on disk, named by a hash of everything that decides them."""

import base64
import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.compiler.kernel import Build
from warplab.compiler.toolkit import versions

FORMAT_VERSION = 2


def cache_folder() -> Path:
    if chosen := os.environ.get("WARPLAB_CACHE"):
        return Path(chosen)
    # Unlike Path.home, this does not raise for a user who has no home.
    home = os.path.expanduser("~")
    base = Path(home, ".cache") if os.path.isabs(home) else Path(os.devnull)
    return Path(os.environ.get("XDG_CACHE_HOME") or base) / "warplab"


def cached_text(key: object, produce: Callable[[], str]) -> str:
    """The stored result for `key`. A damaged entry or a read-only disk only costs time."""
    path = cache_folder() / _digest(repr((FORMAT_VERSION, versions(), key)))
    with contextlib.suppress(OSError, UnicodeDecodeError):
        checksum, _, text = path.read_bytes().decode().partition("\n")
        if checksum == _digest(text):
            return text

    text = produce()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, f"{_digest(text)}\n{text}".encode(), is_cache=True)
    return text


def cached_build(key: object, produce: Callable[[], Build]) -> Build:
    def as_text() -> str:
        build = produce()
        return json.dumps(asdict(build) | {"cubin": base64.b64encode(build.cubin).decode()})

    fields = json.loads(cached_text(key, as_text))
    return Build(**fields | {"cubin": base64.b64decode(fields["cubin"])})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
