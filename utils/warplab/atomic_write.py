"""Write a file whole or not at all."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes, *, is_cache: bool = False) -> None:
    """A reader or a crash finds the old file or the new one. For one writer at a time.

    A cache's entry may have several writers, and is private. It is not flushed to the disk, so its
    reader must notice damage.
    """
    writer, mode = (f".{os.urandom(6).hex()}", 0o600) if is_cache else ("", 0o666)
    partial = path.with_name(f".{path.name.lstrip('.')}{writer}.partial")
    try:
        partial.unlink(missing_ok=True)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if not is_cache:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
