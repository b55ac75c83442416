"""Which names a piece of Python reads, and which objects a value holds.

Nothing here calls a method of the learner's objects, so looking at them changes nothing.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

from warplab.ptx.source import LIBRARY_FOLDERS

MAX_PARTS = 2000
"""Of one value. Anything larger is data, and not the definition of a kernel."""
_WRAPPED = ("py_func", "fn", "__wrapped__")
"""Where Numba, Triton and functools keep the function that they were given."""
_CONTAINERS = (tuple, list, set, frozenset)


def is_a(value: object, *kinds: type) -> bool:
    """Unlike isinstance, it does not ask a proxy for its __class__."""
    return issubclass(type(value), kinds)


def attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def is_own(value: Any) -> bool:
    """Whether a function, class or module is the learner's, and not a library's."""
    if is_a(value, FunctionType):
        return not value.__code__.co_filename.startswith((*LIBRARY_FOLDERS, "<frozen"))
    if is_a(value, type):
        module = attributes(value).get("__module__")
        return module == "__main__" or is_own(sys.modules.get(str(module)))
    path = attributes(value).get("__file__") if is_a(value, ModuleType) else None
    return isinstance(path, str) and not path.startswith(LIBRARY_FOLDERS)


def is_named(value: object, *kinds: str) -> bool:
    """`is_a` by the classes' names, for those of a library that may not be imported."""
    return any(kind.__name__ in kinds for kind in type(value).__mro__)


def is_compiled(value: object) -> bool:
    """Whether it is a kernel or a device function, in any language."""
    return is_named(value, "RawKernel", "RawModule", "CUDADispatcher", "KernelInterface")


def function_in(value: Any) -> FunctionType | None:
    """The learner's function, under any decorators."""
    for _ in range(8):
        if is_a(value, FunctionType) and is_own(value):
            return cast(FunctionType, value)
        found = attributes(value)
        if (value := next((found[key] for key in _WRAPPED if key in found), None)) is None:
            break
    return None


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def parts(value: Any) -> list[Any] | None:
    """What it holds directly, or None if that is a library's business."""
    if is_a(value, *_CONTAINERS, dict):
        kind: Any = next(kind for kind in (*_CONTAINERS, dict) if is_a(value, kind))
        if kind.__len__(value) > MAX_PARTS:
            return None
        if kind is dict:
            return [part for item in dict.items(value) for part in item]
        return list(kind.__iter__(value))
    if is_a(value, partial):
        return [value.func, value.args, value.keywords]
    if is_a(value, MethodType, staticmethod, classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if is_a(value, FunctionType) and is_own(value):
        return [value.__defaults__, value.__kwdefaults__, closure_of(value), value.__dict__]
    found = attributes(value)
    if is_a(value, type, ModuleType):
        own = {
            key: part for key, part in found.items() if not key.startswith("__") or callable(part)
        }
        return [own, value.__bases__ if is_a(value, type) else ()] if is_own(value) else None
    if is_a(value, SimpleNamespace) or is_own(type(value)):
        return [type(value), found]
    if is_named(value, "RawKernel", "RawModule"):  # warplab's or CuPy's
        return [getattr(value, key, None) for key in ("code", "name", "options")]
    # What a kernel's decorators were given, and what a tl.constexpr or a triton.Config holds.
    keys = [*_WRAPPED, "targetoptions", "configs"]
    if type(value).__name__ in ("constexpr", "Config"):
        keys = list(found)
    elif "dispatcher" in found:
        keys = ["dispatcher", "griddim", "blockdim", "sharedmem"]
    return [found[key] for key in keys if key in found] or None


def held_by(*values: object) -> Iterator[Any]:
    """The values, and all that they hold at any depth, nearest first."""

    def walk() -> Iterator[Any]:
        queue, seen = list(values), set[int]()
        for value in queue:
            if id(value) not in seen and not is_a(value, int, float, str, type(None)):
                seen.add(id(value))
                yield value
                queue += parts(value) or ()

    return islice(walk(), MAX_PARTS)


def own_functions(values: Iterable[object]) -> list[FunctionType]:
    return [value for value in held_by(*values) if is_a(value, FunctionType) and is_own(value)]


def nested_code(code: CodeType, skipped: frozenset[CodeType] = frozenset()) -> Iterator[CodeType]:
    """With that of its comprehensions and inner functions."""
    if code not in skipped:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested_code(constant, skipped)


@lru_cache(maxsize=4096)
def names_read(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Each global or free variable, with the attributes that follow it: ("config", "TILE")."""
    chains: list[list[str]] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        is_free = operation == "LOAD_DEREF" and name in code.co_freevars
        if is_free or operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            chains.append([name])
            is_open = True
        elif is_open and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(name)
        elif operation != "EXTENDED_ARG":
            is_open = False
    return tuple(dict.fromkeys(map(tuple, chains)))


def globals_read(code: CodeType, skipped: frozenset[CodeType] = frozenset()) -> list[str]:
    return [
        chain[0]
        for inner in nested_code(code, skipped)
        for chain in names_read(inner)
        if chain[0] not in inner.co_freevars
    ]


def reached(
    names: Iterable[str], scope: dict[str, Any], skipped: frozenset[CodeType] = frozenset()
) -> list[str]:
    """These names of `scope`, and those that their functions read, at any depth."""
    queue = [name for name in dict.fromkeys(names) if name in scope]
    for name in queue:
        read = names_used_by([scope[name]], scope, skipped)
        queue += [each for each in dict.fromkeys(read) if each in scope and each not in queue]
    return queue


def names_used_by(
    values: Iterable[object], scope: dict[str, Any], skipped: frozenset[CodeType] = frozenset()
) -> list[str]:
    functions = [each for each in own_functions(values) if each.__globals__ is scope]
    return [name for function in functions for name in globals_read(function.__code__, skipped)]
