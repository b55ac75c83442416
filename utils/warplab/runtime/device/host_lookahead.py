"""What the function that is being profiled will do after the call that it is in, by its source.

Nothing tells warplab that Python has read a NumPy array, or that it would have launched again had
a result been another. A sample's unfinished results are harmless only if neither can happen. Where
the source leaves that open, it is taken to be possible.
"""

import ast
import dis
import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import islice, takewhile
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from warplab.definitions.reading import closure_of
from warplab.numba_bridge.arrays import is_device_array

_LIBRARIES = ("numba", "numba_cuda", "numpy", "cupy", "torch", "triton", *sys.stdlib_module_names)
_PLUMBING = (
    "warplab.runtime",
    "warplab.numba_bridge",
    "warplab.triton_bridge",
    "warplab.definitions",
)
_ABOUT_AN_ARRAY = frozenset({"shape", "size", "ndim", "dtype", "nbytes", "itemsize", "strides"})
_VIEWS = frozenset({"T", "reshape", "ravel", "view", "fill"})
"""Attributes that read no element."""
_LEAVING = frozenset({"POP_TOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST", "NOP", "CACHE"})
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CHOICES = (ast.If, ast.IfExp, ast.While, ast.BoolOp, ast.Match, ast.Try)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
MAX_DEPTH, MAX_MEMBERS = 3, 64
"""How far into calls and containers it looks."""
_UNKNOWN = object()
_KERNELS = ("RawKernel", "_LaunchConfiguration", "ForAll")

Place = tuple[str, int | None, int | None]
"""A file, and the line and column at which an expression ends."""


class Event(Enum):
    READ = auto()
    """Of an unfinished array."""
    CHOICE = auto()
    """Between running some code and not running it."""
    LAUNCH = auto()


def leads_to_a_launch(events: list[Event], cause: Event) -> bool:
    return cause in events and Event.LAUNCH in events[events.index(cause) :]


class LookAhead:
    """For the code that runs until the program is back in the frame `outermost`."""

    def __init__(self, outermost: FrameType) -> None:
        self._outermost = outermost
        self._launching: dict[Place, bool] = {}
        """The calls that have led to a launch, and whether with no more of the user's code."""

    def _frames(self) -> Iterator[FrameType]:
        frames = (frame for frame, _ in walk_stack(sys._getframe()))
        inner = takewhile(lambda frame: frame is not self._outermost, frames)
        return (frame for frame in inner if _is_users(frame.f_globals))

    def note_launch(self) -> None:
        for depth, frame in enumerate(self._frames()):
            self._launching[_place(frame.f_code, frame.f_lasti)] = depth == 0

    def events(self, is_unfinished: Callable[[Any], bool]) -> list[Event]:
        """What may happen from now on, in order."""
        return [event for f in self._frames() for event in self._rest_of(f, is_unfinished)]

    def _rest_of(self, frame: FrameType, is_unfinished: Callable[[Any], bool]) -> list[Event]:
        code, now = frame.f_code, frame.f_lasti
        if all(each.opname in _LEAVING for each in dis.get_instructions(code) if each.offset > now):
            return []
        if not (function := _definition(code)):
            return [Event.READ, Event.CHOICE, Event.LAUNCH]
        names = ChainMap(dict(frame.f_locals), frame.f_globals, frame.f_builtins)
        facts = _Facts(is_unfinished, self._launching)
        reader = _Reader(code, names, facts, MAX_DEPTH, _place(code, now))
        reader.read(function)
        return reader.events[reader.resumes :]


class _Facts(NamedTuple):
    is_unfinished: Callable[[Any], bool]
    launching: Mapping[Place, bool]


def _is_users(names: Mapping[str, Any]) -> bool:
    module = str(names.get("__name__"))
    return module.partition(".")[0] not in _LIBRARIES and not module.startswith(_PLUMBING)


def _place(code: CodeType, offset: int) -> Place:
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    return code.co_filename, line, column


def _definition(code: CodeType) -> ast.AST | None:
    """Of a comprehension, that of the function around it."""
    text = "".join(linecache.getlines(code.co_filename))
    return _find(text, code) if text else None


@lru_cache(maxsize=32)
def _parsed(text: str) -> ast.AST | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=256)
def _find(text: str, code: CodeType) -> ast.AST | None:
    ends = [(line, column) for _, line, _, column in code.co_positions() if line and column]
    if not (tree := _parsed(text)) or not ends:
        return None
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, _FUNCTIONS) and (node.lineno, node.col_offset) < max(ends) <= _end(node)
        if code.co_name.startswith("<") or getattr(node, "name", "") == code.co_name
    ]
    return around[-1] if around else None


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_device_array(value)


def _is_kernel(value: object) -> bool:
    """Numba's and Triton's take their grid in brackets. The others are known by their class."""
    kind = type(value)
    return callable(value) and (hasattr(kind, "__getitem__") or kind.__name__ in _KERNELS)


class _Reader:
    """Goes through a function in the order that it runs, knowing only the values of its names."""

    def __init__(
        self,
        code: CodeType,
        names: ChainMap[str, Any],
        facts: _Facts,
        depth: int,
        under_way: Place | None = None,
    ) -> None:
        self._file, self._names, self._facts = code.co_filename, names, facts
        self._depth, self._under_way = depth, under_way
        self.events: list[Event] = []
        self.resumes: int | None = None
        """How many of the events come before the end of the call that is under way."""

    def read(self, function: Any) -> None:
        for node in function.body if isinstance(function.body, list) else [function.body]:
            self._value(node)

    def _holds(self, value: Any, depth: int = MAX_DEPTH) -> bool:
        """Whether it is an unfinished array, or has one in it."""
        if _is_array(value):
            return self._facts.is_unfinished(value)
        if not depth or isinstance(value, ModuleType | type):
            return False
        members: Iterable[Any] = ()
        if isinstance(value, MethodType):
            members = [value.__self__]
        elif isinstance(value, dict | list | tuple):
            members = value.values() if isinstance(value, dict) else value
        elif _is_users({"__name__": type(value).__module__}) or type(value).__module__ == "types":
            members = getattr(value, "__dict__", {}).values()
        return any(self._holds(each, depth - 1) for each in islice(members, MAX_MEMBERS))

    def _use(self, *values: Any) -> object:
        if any(map(self._holds, values)):
            self.events.append(Event.READ)
        return _UNKNOWN

    def _value(self, node: ast.AST) -> Any:
        """What the node gives, as far as is known. An array stands for its views too."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._names.get(name, _UNKNOWN)
            case ast.Starred(inner) | ast.keyword(value=inner):
                return self._value(inner)
            case ast.Expr(inner):
                self._value(inner)
            case ast.Tuple(members) | ast.List(members):
                return tuple(map(self._value, members))
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Call() | ast.Subscript():
                result = self._call(node) if isinstance(node, ast.Call) else self._item(node)
                if self.resumes is None and (self._file, *_end(node)) == self._under_way:
                    self.resumes = len(self.events)
                return result
            case ast.Assign(targets, value):
                given = self._value(value)
                for target in targets:
                    self._assign(target, given)
            case ast.NamedExpr(target, value):
                self._assign(target, self._value(value))
                return self._value(target)
            case ast.FunctionDef() | ast.Lambda():
                self.read(node)
            case _:
                self._parts(node)
        return _UNKNOWN

    def _parts(self, node: ast.AST) -> None:
        parts, has_resumed = list(ast.iter_child_nodes(node)), self.resumes is not None
        if isinstance(node, ast.IfExp):
            parts = [node.test, node.body, node.orelse]
        # A loop's second turn follows whatever the first was doing.
        for turn in range(1 + isinstance(node, _LOOPS)):
            # A loop that has begun has its number of turns, and one still to come may have none.
            may_be_empty = isinstance(node, _LOOPS) and (has_resumed or not self._under_way)
            if isinstance(node, _CHOICES) or may_be_empty:
                self.events.append(Event.CHOICE)
            for position, part in enumerate(parts):
                if not (turn and isinstance(node, ast.For) and part is node.iter):
                    self._use(self._value(part))
                if position == 0 and isinstance(node, _CHOICES):
                    self.events.append(Event.CHOICE)

    def _attribute(self, owner: Any, name: str) -> Any:
        if _is_array(owner):
            if name in _VIEWS:
                return owner
            return _UNKNOWN if name in _ABOUT_AN_ARRAY else self._use(owner)
        found: Any = inspect.getattr_static(owner, name, _UNKNOWN)
        if isinstance(found, FunctionType) and found is getattr(type(owner), name, _UNKNOWN):
            return MethodType(found, owner)
        # A property, or a method of a list, can do anything with what its owner holds.
        return self._use(owner) if hasattr(type(found), "__get__") and self._holds(owner) else found

    def _item(self, node: ast.Subscript) -> Any:
        owner, index = self._value(node.value), self._value(node.slice)
        self._use(index)
        if _is_array(owner):
            is_view = isinstance(node.slice, ast.Slice) or isinstance(node.ctx, ast.Store)
            return owner if is_view else self._use(owner)
        if isinstance(node.slice, ast.Constant) and type(owner) in (dict, list, tuple):
            keys = owner if isinstance(owner, dict) else range(len(owner))
            return owner[index] if index in keys else _UNKNOWN
        if isinstance(owner, dict | list | tuple):
            members = owner.values() if isinstance(owner, dict) else owner
            return next(filter(self._holds, islice(members, MAX_MEMBERS)), _UNKNOWN)
        return owner if _is_kernel(owner) else self._use(owner)

    def _assign(self, target: ast.AST, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_split = isinstance(value, tuple | list) and len(value) == len(target.elts)
            for position, each in enumerate(target.elts):
                self._assign(each, value[position] if is_split else self._use(value))
        elif not isinstance(target, ast.Name):
            self._value(target)
            self._use(value)
        # A name that has held an unfinished array may get the next one.
        elif value is not _UNKNOWN and not self._holds(self._names.get(target.id)):
            self._names[target.id] = value

    def _call(self, node: ast.Call) -> Any:
        callee = self._value(node.func)
        given = [self._value(each) for each in (*node.args, *node.keywords)]
        function = callee.__func__ if isinstance(callee, MethodType) else callee
        if _is_array(callee):
            self._use(*given)
            return callee
        if callee is len:
            return _UNKNOWN
        is_direct = self._facts.launching.get((self._file, *_end(node)))
        has_grid = callee is _UNKNOWN and isinstance(node.func, ast.Subscript)
        if is_direct or has_grid or _is_kernel(callee):
            self.events.append(Event.LAUNCH)
        elif isinstance(function, FunctionType) and _is_users(function.__globals__):
            self._enter(node, callee, function, given)
        else:
            self._use(callee, *given)
            is_method = isinstance(node.func, ast.Attribute)
            is_harmless = is_method if callee is _UNKNOWN else _is_librarys(callee)
            if is_direct is not None or not is_harmless:
                self.events += [Event.CHOICE, Event.LAUNCH]
        return _UNKNOWN

    def _enter(self, node: ast.Call, callee: Any, function: FunctionType, given: list[Any]) -> None:
        code = function.__code__
        given = [callee.__self__, *given] if callee is not function else given
        if not self._depth or not (definition := _definition(code)):
            self._use(*given)
            self.events += [Event.CHOICE, Event.LAUNCH]
            return
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        in_order = given[: len(given) - len(node.keywords)]
        own = dict.fromkeys((*code.co_varnames, *code.co_freevars), _UNKNOWN)
        own |= zip(parameters, in_order, strict=False)
        own |= zip((str(k.arg) for k in node.keywords), given[len(in_order) :], strict=True)
        unpacks = any(isinstance(each, ast.Starred) for each in node.args)
        if unpacks or len(in_order) > len(parameters) or any(not k.arg for k in node.keywords):
            self._use(*given)
        names = ChainMap(
            own | closure_of(function), function.__globals__, vars(sys.modules["builtins"])
        )
        reader = _Reader(code, names, self._facts, self._depth - 1)
        reader.read(definition)
        self.events += reader.events


def _is_librarys(callee: Any) -> bool:
    """Whether it is known to launch nothing. A functools.partial can hold anything."""
    module = getattr(callee, "__module__", None) or type(callee).__module__
    return module != "functools" and not _is_users({"__name__": module})
