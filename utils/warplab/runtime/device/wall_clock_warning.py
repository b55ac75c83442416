"""Notice a launch between two readings of Python's own clock, which times the emulator."""

import ast
import linecache
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from warplab.ptx.source import LIBRARY_FOLDERS

_NOTE = (
    "warplab: Python's stopwatch ({clock}) times the emulator here, and says nothing about a GPU."
    " For the {gpu}'s predicted time, use wl.bench(function, *arguments), or wl.perf_counter()"
    " with a cuda.synchronize() before each reading."
)
_CLOCKS = [
    getattr(time, name + unit)
    for name in ("perf_counter", "time", "monotonic", "process_time")
    for unit in ("", "_ns")
]
_TIMERS = {
    ("timeit", "timeit"): "timeit",
    ("IPython.core.magics.execution", "timeit"): "%timeit",
    ("IPython.core.magics.execution", "time"): "%time",
}
_OURS = str(Path(__file__).parents[2])
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class WallClockWarning:
    """Is given once, and only to a program that times a launch so."""

    def __init__(self) -> None:
        self._is_given = False

    def before_launch(self, gpu_name: str) -> None:
        if not self._is_given and (clock := _clock_around(sys._getframe())):
            self._is_given = True
            print(_NOTE.format(clock=clock, gpu=gpu_name), file=sys.stderr)


def _clock_around(frame: FrameType | None) -> str | None:
    has_left_warplab = False
    while frame:
        code = frame.f_code
        if timer := _TIMERS.get((frame.f_globals.get("__name__", ""), code.co_name)):
            return timer
        if code.co_filename.startswith(_OURS) and has_left_warplab:
            return None  # what is timed is a check, say, and not a launch
        if not code.co_filename.startswith((*LIBRARY_FOLDERS, "<frozen")):
            has_left_warplab = True
            if clock := _clock_read_by(frame):
                return clock
        frame = frame.f_back
    return None


def _clock_read_by(frame: FrameType) -> str | None:
    readings = [
        (line, ".".join(names))
        for line, names in _calls_in(frame.f_code, frame.f_code.co_filename)
        if any(_look_up(names, frame) is clock for clock in _CLOCKS)
    ]
    is_around = len(readings) > 1 and min(readings)[0] <= frame.f_lineno <= max(readings)[0]
    return min(readings)[1] if is_around else None


def _look_up(names: tuple[str, ...], frame: FrameType) -> object:
    is_local = names[0] in frame.f_code.co_varnames or names[0] in frame.f_code.co_freevars
    value = (frame.f_locals if is_local else frame.f_globals).get(names[0])
    if len(names) == 1:
        return value
    return vars(value).get(names[1]) if isinstance(value, ModuleType) else None


@lru_cache(maxsize=256)
def _calls_in(code: CodeType, file: str) -> list[tuple[int, tuple[str, ...]]]:
    """The line and name of each `f()` or `module.f()`, in the function or else its cell or file.

    From the source, because a notebook compiles each statement of a cell by itself.
    """
    try:
        scope: ast.AST = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    if code.co_name != "<module>":
        functions = (node for node in ast.walk(scope) if isinstance(node, _SCOPES))
        scope = next((f for f in functions if _first_line(f) == code.co_firstlineno), ast.Pass())
    return list(_calls_under(scope))


def _first_line(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> int:
    return min(node.lineno for node in [function, *getattr(function, "decorator_list", ())])


def _calls_under(scope: ast.AST) -> Iterator[tuple[int, tuple[str, ...]]]:
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.Call(ast.Name(name), [], []):
                yield node.lineno, (name,)
            case ast.Call(ast.Attribute(ast.Name(module), name), [], []):
                yield node.lineno, (module, name)
        if not isinstance(node, _SCOPES):
            yield from _calls_under(node)
