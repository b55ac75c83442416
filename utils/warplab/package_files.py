"""The files of the running package, and the digest by which caches notice that they changed."""

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent
_BESIDE_THE_PACKAGE = ("warplab_pytest.py", "warplab_setup.py")
_SUFFIXES = (".py", ".toml", ".json", ".cpp", ".h", ".typed")


def package_files(*left_out: str) -> dict[str, bytes]:
    """By their paths in a wheel, without the folders `left_out`, such as "course/labs".

    The lessons are always left out, so that a checkout and an installation have the same files.
    """
    skipped = {PACKAGE / folder for folder in ("answers/labs", *left_out)}
    paths = [PACKAGE.with_name(name) for name in _BESIDE_THE_PACKAGE]
    for folder, folders, names in os.walk(PACKAGE):
        folders[:] = [name for name in folders if Path(folder, name) not in skipped]
        paths += [Path(folder, name) for name in names if name.endswith(_SUFFIXES)]
    named = sorted((path.relative_to(PACKAGE.parent).as_posix(), path) for path in paths)
    return {name: path.read_bytes() for name, path in named if "/." not in name and path.is_file()}


def digest_of(files: Mapping[str, bytes]) -> str:
    named = (f"{name}\0".encode() + data for name, data in files.items())
    return hashlib.sha256(b"".join(named)).hexdigest()


@cache
def package_digest(*left_out: str) -> str:
    """Of `package_files`, as they were when this process first asked."""
    return digest_of(package_files(*left_out))
