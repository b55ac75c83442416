"""What a confined process needs of this machine: Python, its libraries, and a few variables."""

import os
import site
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from warplab.package_files import PACKAGE

# Parts of a prefix, never the whole: a checkout or a class's work may be in /usr/src, or beside a
# virtual environment's folders.
_PARTS = (
    *("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "targets", "nvvm"),
    *("share/fonts", "share/zoneinfo", "pyvenv.cfg", "conda-meta"),
)
_SYSTEM_FILES = (
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/fonts", "/etc/localtime"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/sys/devices/system/cpu"),
)
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")


@cache
def library_folders() -> tuple[Path, ...]:
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    for name in ("numba", "numpy", "psutil"):
        if (spec := find_spec(name)) and spec.origin:
            folders.append(Path(spec.origin).parents[1])
    return tuple(dict.fromkeys(folders))


def installed_paths() -> list[Path]:
    prefixes = ["/", "/usr", "/usr/local", "/usr/local/cuda", sys.prefix, sys.base_prefix]
    prefixes += [os.environ[name] for name in _TOOLKIT_VARIABLES if os.environ.get(name)]
    programs = [Path(sys.executable)]
    while programs[-1].is_symlink():
        programs.append(Path(os.path.normpath(programs[-1].parent / programs[-1].readlink())))
    paths = [Path(prefix, part) for prefix in prefixes for part in _PARTS]
    paths += [*map(Path, _SYSTEM_FILES), *library_folders(), *programs, PACKAGE]
    return [path for path in paths if path.is_absolute() and path.exists()]


def toolkit_paths(nvcc: Path) -> list[Path]:
    return [path for part in _PARTS if (path := nvcc.parents[1] / part).exists()]


def answer_folders() -> list[Path]:
    """Of this package, and of any other copy that is installed."""
    packages = [PACKAGE, *(folder / PACKAGE.name for folder in library_folders())]
    return [package / "answers" for package in packages]


def environment() -> dict[str, str]:
    """Made afresh, because the teacher's own may hold passwords and tokens."""
    kept = (*_TOOLKIT_VARIABLES, "LD_LIBRARY_PATH")
    folders = dict.fromkeys([PACKAGE.parent, *library_folders()])
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "LANG": "C.UTF-8",
        "USER": "student",
        "MPLBACKEND": "agg",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "WARPLAB_BACKEND": "emulator",
        "WARPLAB_PROGRESS": "off",
    }
