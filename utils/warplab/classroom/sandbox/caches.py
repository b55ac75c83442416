"""Every process gets caches of its own, which start as copies of what trusted processes made.

The emulator's compiled loops and Matplotlib's list of fonts are kept: they take seconds to make
and are the same for everybody. Compiled kernels are somebody's answer, so those start empty.
"""

import compileall
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from numba import config
from numba.core import caching

from warplab.compiler.cache import cache_folder
from warplab.compiler.programs.building import compile_source
from warplab.package_files import PACKAGE
from warplab.runtime.cudart.missing_functions import STAND_IN

_WARM = "warm"


def _store() -> Path:
    """Only confined processes load what is in it."""
    return cache_folder() / "grading"


def _lock() -> FileLock:
    _store().mkdir(parents=True, exist_ok=True)
    return FileLock(_store() / "lock")


@cache
def _compile_package() -> None:
    """As pip does. A job cannot write bytecode, so in a checkout each would compile it all anew."""
    compileall.compile_dir(PACKAGE, quiet=2)


def private_caches(scratch: Path) -> dict[str, str]:
    """Fill them, and return the variables that name them. A read-only disk only costs time."""
    _compile_package()
    warm = scratch / _WARM
    with suppress(OSError), _lock():
        shutil.copytree(_store() / _WARM, warm)
    if not (warm / "numba").exists():
        _copy_teachers_loops(warm / "numba")
    return {
        "NUMBA_CACHE_DIR": str(warm / "numba"),
        "MPLCONFIGDIR": str(warm / "matplotlib"),
        "WARPLAB_CACHE": str(scratch / "kernels"),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
    }


def share_stand_in(scratch: Path) -> None:
    """The object files of the stand-in for libcudart, which each job would otherwise compile."""
    with suppress(OSError), _lock():
        for source in sorted(STAND_IN.glob("*.cpp")):
            folder = compile_source(source, "75").folder
            shutil.copytree(folder, scratch / "kernels" / folder.parent.name / folder.name)


def _copy_teachers_loops(target: Path) -> None:
    # Numba 0.61, which Colab has, keeps it private.
    locator = (
        getattr(caching, "UserProvidedCacheLocator", None) or caching._UserProvidedCacheLocator
    )
    for module in (PACKAGE / "emulator").rglob("__init__.py"):
        name = locator.get_suitable_cache_subpath(str(module))
        source = Path(config.CACHE_DIR, name) if config.CACHE_DIR else module.parent / "__pycache__"
        with suppress(OSError):
            shutil.copytree(source, target / name, ignore=shutil.ignore_patterns("*.pyc"))


def keep_caches(scratch: Path) -> None:
    """For the scratch folder of a trusted process that ran to its end, and no other."""
    ours, stored = scratch / _WARM, _store() / _WARM
    with suppress(OSError), _lock():
        if _last_written(ours) > _last_written(stored):
            # As a whole, so that a process that is stopped here leaves no half of a file.
            partial = _store() / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(ours, partial)
            shutil.rmtree(stored, ignore_errors=True)
            partial.rename(stored)


def _last_written(folder: Path) -> float:
    return max((path.stat().st_mtime for path in folder.rglob("*") if path.is_file()), default=0)
