"""Keep the promises that Numba makes to a program which has never heard of warplab.

An error is always an instance of the type that Numba would raise, as well as a KernelError. For an
unmodified program it also carries Numba's wording, and Numba's performance warnings are given.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from numba.cuda.core import config
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.cudadrv.driver import CudaAPIError

from warplab.errors import KernelError

Fault = TypeVar("Fault", bound=KernelError)

_SMALLEST_BUSY_GRID = 128
_is_unmodified = False


@contextmanager
def unmodified_program() -> Iterator[None]:
    global _is_unmodified
    previous, _is_unmodified = _is_unmodified, True
    try:
        yield
    finally:
        _is_unmodified = previous


def also(ours: Fault, theirs: BaseException) -> Fault:
    """`ours`, which an `except` clause for the type of `theirs` catches too."""
    try:
        kinds: tuple[Any, ...] = type(ours), type(theirs)
        both = _both(*kinds)
        error: Fault = both.__new__(both)
    except TypeError:
        # Their type cannot be subclassed.
        return ours
    vars(error).update(vars(theirs), numbas_words=str(theirs) if _is_unmodified else "")
    error.args = ours.args
    return error


def as_driver_error(ours: Fault) -> Fault:
    """For a launch that only the driver would refuse."""
    try:
        from cuda.core._utils.cuda_utils import CUDAError
    except ImportError:
        # The numba-cuda of an older cuda-core calls the driver itself.
        return also(ours, CudaAPIError(1, "CUDA_ERROR_INVALID_VALUE"))
    return also(ours, CUDAError("CUDA_ERROR_INVALID_VALUE"))


def brief(error: KernelError) -> str:
    """The message without Numba's wording."""
    return Exception.__str__(error)


@cache
def _both(ours: type[KernelError], theirs: type[BaseException]) -> Any:
    def text(error: Any) -> str:
        theirs = error.numbas_words
        return f"{brief(error)}\n\nIn Numba's words: {theirs}" if theirs else brief(error)

    members = {
        "__module__": ours.__module__,
        "__str__": text,
        # This class has no name by which another process could find it.
        "__reduce__": lambda error: (ours, error.args),
    }
    return type(ours.__name__, (ours,) if issubclass(ours, theirs) else (ours, theirs), members)


def warn_of_small_grid(blocks: int) -> None:
    if config.CUDA_LOW_OCCUPANCY_WARNINGS and blocks < _SMALLEST_BUSY_GRID:
        _warn(
            f"Grid size {blocks} will likely result in GPU under-utilization due to low occupancy."
        )


@contextmanager
def small_grids_allowed() -> Iterator[None]:
    """Without Numba's warning, for launches that are small on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        yield


def warn_of_host_array() -> None:
    if config.CUDA_WARN_ON_IMPLICIT_COPY:
        _warn("Host array used in CUDA kernel will incur copy overhead to/from device.")


def _warn(message: str) -> None:
    # In Numba's words, because programs filter these warnings by their text.
    if _is_unmodified and not config.DISABLE_PERFORMANCE_WARNINGS:
        warnings.warn(NumbaPerformanceWarning(message), stacklevel=1)
