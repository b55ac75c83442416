"""Measurements of the course's own kernels and of cuBLAS, kept so that no lab repeats them."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.compiler.cache import cache_folder
from warplab.model.timing import Timing

FORMAT_VERSION = 1
KEEP_SECONDS = 24 * 3600

_kept: dict[Path, str] = {}
"""For a cache that cannot be written to."""


def _path(key: object) -> Path:
    name = hashlib.sha256(repr((FORMAT_VERSION, key)).encode()).hexdigest()
    return cache_folder() / f"measured-{name}"


def keep(key: object, timing: Timing) -> None:
    path = _path(key)
    _kept[path] = json.dumps(asdict(replace(timing, measured_at=time.time(), call=None)))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, _kept[path].encode())


def earlier(key: object) -> Timing | None:
    """It has `measured_at`, and so never passes for a fresh one."""
    path = _path(key)
    with suppress(OSError, ValueError, TypeError):
        timing = Timing(**json.loads(path.read_text() if path.exists() else _kept.get(path, "")))
        if timing.measured_at and 0 <= time.time() - timing.measured_at < KEEP_SECONDS:
            return timing
    return None
