"""Numba copies a kernel's globals into it once. Notice when they have changed since.

A check or a measurement then runs a copy of the kernel that is compiled anew. The learner's own
kernel is left as Numba has it.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numba.cuda.core.caching import NullCache
from numba.cuda.dispatcher import CUDADispatcher

from warplab.compiler.headers import OwnHeaders
from warplab.definitions.frozen import Frozen, Read
from warplab.definitions.judging import settled
from warplab.definitions.reading import function_in
from warplab.numba_bridge.kernel_copies import KernelCopy


@dataclass(frozen=True)
class _Build:
    frozen: Sequence[Frozen]
    """Its own, and then that of each device function which Numba had compiled before."""
    files: Sequence[OwnHeaders]

    def changes(self) -> list[Read]:
        return [read for each in self.frozen for read in each.changes()]


@dataclass
class _History:
    builds: dict[tuple[Any, object], _Build] = field(default_factory=dict)
    """By the arguments' types, and the GPU that it is for or None for Numba's own."""
    copy: KernelCopy | None = None
    has_warned: bool = False


def _history(kernel: Any) -> _History:
    # On the kernel, because it refers back to it through its globals.
    history: _History = vars(kernel).setdefault("_warplab_history", _History())
    return history


def forget_builds(kernel: Any) -> None:
    vars(kernel).pop("_warplab_history", None)


def note_build(
    kernel: Any, types: Any, target: object, files: Callable[[], Iterable[OwnHeaders]]
) -> None:
    """Numba has just read the kernel's globals. `target` is None if that was for its own build."""
    builds, function = _history(kernel).builds, function_in(kernel)
    if function is None or (types, target) in builds:
        return
    frozen = [Frozen(function)]
    if target is None and not isinstance(kernel, KernelCopy):
        called = [read.value for read in frozen[0].reads if isinstance(read.value, CUDADispatcher)]
        frozen += [b.frozen[0] for each in called for b in _history(each).builds.values()]
    builds[types, target] = _Build(frozen, list(files()))


def to_launch(kernel: Any, types: Callable[[], Any]) -> Any:
    """The kernel itself or, while it is judged and out of date, a copy."""
    if (known := settled()) is None:
        _warn_once(kernel, types)
        return kernel
    if id(kernel) not in known:
        known[id(kernel)] = kernel, _current(kernel)
    return known[id(kernel)][1]


def _current(kernel: Any) -> Any:
    history = _history(kernel)
    # What came from Numba's cache on disk, or was compiled before wl.setup, is not on record.
    is_unknown = not isinstance(kernel._cache, NullCache) or (
        vars(kernel)["overloads"] and not history.builds
    )
    if function_in(kernel) is None or not (is_unknown or _may_be_stale(kernel)):
        return kernel
    if history.copy is None or _may_be_stale(history.copy):
        history.copy = KernelCopy.of(kernel)
    return history.copy


def _may_be_stale(kernel: Any) -> bool:
    builds = _history(kernel).builds.values()
    if any(b.changes() or any(files.may_be_edited() for files in b.files) for b in builds):
        return True
    # A first launch on a GPU would take device functions as Numba compiled them earlier.
    function = None if isinstance(kernel, KernelCopy) else function_in(kernel)
    called = [read.value for read in Frozen(function).reads] if function else []
    helpers = (_history(each) for each in called if isinstance(each, CUDADispatcher))
    return any(build.changes() for helper in helpers for build in helper.builds.values())


def _warn_once(kernel: Any, types: Callable[[], Any]) -> None:
    history = _history(kernel)
    if history.has_warned:
        return
    for (built_for, _), build in history.builds.items():
        changes = build.changes()
        if (changes or any(files.are_edited() for files in build.files)) and built_for == types():
            history.has_warned = True
            print(_warning(kernel.py_func, changes), file=sys.stderr)
            return


def _warning(kernel: Any, changes: list[Read]) -> str:
    names = list(dict.fromkeys(read.name for read in changes)) or ["the C++ that it links"]
    helpers = dict.fromkeys(read.reader.__name__ for read in changes if read.reader is not kernel)
    return (
        f"warplab: {kernel.__name__} is out of date. Numba compiled it before you changed"
        f" {' and '.join(names)}, and this launch runs that old version. To update it, run the"
        f" definition of {' and then of '.join([*reversed(helpers), kernel.__name__])} again."
    )
