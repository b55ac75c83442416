"""The values that Numba or Triton copied into a kernel when it compiled it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import CellType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from warplab.definitions import reading
from warplab.definitions.notebook import Definition
from warplab.definitions.shell import notebook
from warplab.definitions.snapshots import snapshot

_GONE = object()
_LAYOUT = ("shape", "size", "ndim", "dtype", "itemsize")
"""A kernel that reads only these of an array does not depend on its elements."""
_clock = count()
_Key = tuple[int, tuple[str, ...]]
_defined: WeakKeyDictionary[FunctionType, tuple[int, dict[_Key, int]]] = WeakKeyDictionary()
"""For the function of each kernel: when it was made one, and what its names meant then."""


@dataclass(frozen=True)
class Read:
    reader: FunctionType
    key: _Key
    get: Callable[[], Any]
    digest: int
    value: Any
    """Kept only if it cannot change in place, so that `is` is enough to compare it."""
    is_callable: bool
    definition: Definition | None

    @property
    def name(self) -> str:
        return ".".join(self.key[1])


class Frozen:
    """Made when `function` is compiled. It covers the device functions that it calls."""

    def __init__(self, function: FunctionType) -> None:
        self.reads, self._time = list(_reads(function)), next(_clock)

    def changes(self) -> list[Read]:
        """Quick when there are none, since every plain launch asks."""
        return [
            read
            for read in self.reads
            if (now := read.get()) is not read.value
            and now is not _GONE
            and _digest(now) != read.digest
            and not self._is_reused(read, now)
        ]

    def _is_reused(self, read: Read, now: Any) -> bool:
        """Whether the name has passed to a later kernel, which leaves this one as a baseline."""
        if read.definition and read.definition.is_edited:
            return False
        return callable(now) != read.is_callable or any(
            time > self._time and digests.get(read.key, read.digest) != read.digest
            for time, digests in list(_defined.values())
        )


def note_definition(function: FunctionType) -> None:
    """`function` has just been made a kernel."""
    _defined[function] = next(_clock), {read.key: read.digest for read in _reads(function)}


def _digest(value: Any) -> int:
    """What cannot be seen into, such as a device array, counts by its identity."""
    if function := reading.function_in(value):
        options = reading.attributes(value).get("targetoptions")
        return hash((snapshot(function, of_arrays=True).digest, snapshot(options).digest))
    digest, is_whole = snapshot(value, of_arrays=True)
    return digest if is_whole else hash((digest, id(value)))


def _reads(kernel: FunctionType) -> Iterator[Read]:
    functions, record = [kernel], notebook()
    for function in functions:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        chains = (
            chain
            for code in reading.nested_code(function.__code__)
            for chain in reading.names_read(code)
            if chain[0] in cells or chain[0] not in code.co_freevars
        )
        for chain in dict.fromkeys(chains):
            scope = cells.get(chain[0], function.__globals__)
            chain = _through_modules(scope, chain)
            get = partial(_value, scope, chain)
            if (value := get()) is _GONE or reading.is_a(value, ModuleType):
                continue
            is_global = record is not None and scope is record.scope
            definition = record.definitions.get(chain[0]) if record and is_global else None
            kept = value if _is_fixed(value) else _GONE
            key = id(scope), chain
            yield Read(function, key, get, _digest(value), kept, callable(value), definition)
            if callable(value) or type(value) is tuple:
                functions += [f for f in reading.own_functions([value]) if f not in functions]


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    return reading.is_a(value, int, float, complex, str, bytes) or callable(value)


def _through_modules(scope: dict[str, Any] | CellType, chain: tuple[str, ...]) -> tuple[str, ...]:
    """As far as it names the learner's modules and classes: `config.TILE`, but only `cuda`."""
    length = 1
    while length < len(chain):
        owner = _value(scope, chain[:length])
        is_layout = type(owner) is np.ndarray and chain[length] in _LAYOUT
        if not is_layout and not (reading.is_a(owner, ModuleType, type) and reading.is_own(owner)):
            break
        length += 1
    return chain[:length]


def _value(scope: dict[str, Any] | CellType, chain: tuple[str, ...]) -> Any:
    try:
        value = scope[chain[0]] if isinstance(scope, dict) else scope.cell_contents
        for attribute in chain[1:]:
            value = getattr(value, attribute)
    except (KeyError, ValueError, AttributeError):
        return _GONE
    return value
