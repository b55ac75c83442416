"""The reference kernels' predicted times on disk, so that each notebook need not redo them."""

import inspect
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path

from warplab.compiler.cache import cached_text
from warplab.hardware import GPU
from warplab.model.timing import Timing
from warplab.package_files import package_digest

_LIBRARIES = (
    "numba",
    "numba-cuda",
    "llvmlite",
    "numpy",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "nvidia-cuda-nvcc-cu12",
    "nvidia-cuda-nvrtc-cu12",
    "nvidia-cuda-nvrtc",
    "nvidia-nvjitlink-cu12",
    "nvidia-nvjitlink",
    "nvidia-nvvm",
    "nvidia-cuda-nvdisasm",
)


# Taken as the code loads, because the files may be upgraded under a notebook that is still running.
# These folders have no part in a time, but for a rung's own file, which `code_behind` adds.
_SOURCE = package_digest("answers", "course/labs", "views")


@cache
def _library_versions() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def _definition(matmul: Callable[..., object]) -> tuple[str, str]:
    return matmul.__qualname__, Path(inspect.getfile(matmul)).read_text("utf-8")


def code_behind(matmul: Callable[..., object]) -> object:
    """All the code and settings that decide its time, if its own file holds its kernels."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return _SOURCE, _library_versions(), settings, _definition(matmul)


def cached_prediction(
    matmul: Callable[..., object], gpu: GPU, size: int, dtype: str, predict: Callable[[], Timing]
) -> Timing:
    """For a function whose own file holds its kernels. The cache adds the compilers' versions."""

    def as_text() -> str:
        timing = predict()
        if timing.kind != "predicted":
            raise ValueError("A measurement is never cached as a prediction.")
        return json.dumps(asdict(timing))

    key = "prediction", code_behind(matmul), gpu, size, dtype
    return Timing(**json.loads(cached_text(key, as_text)))
