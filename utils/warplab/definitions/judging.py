"""While a function is checked or timed, its kernels are those of the current definitions."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from traceback import walk_stack
from typing import Any, ParamSpec, TypeVar

import numpy as np

from warplab.definitions import reading
from warplab.definitions.notebook import Definition, Notebook, Use, holds_code, stale_uses
from warplab.definitions.shell import notebook
from warplab.errors import OutOfDateError, without_internals

_P = ParamSpec("_P")
_R = TypeVar("_R")

SANITIZER_VARIABLE, STRICT = "WARPLAB_SANITIZER", "strict"
"""It holds the options of `--keep-going`, for this process and its children, or STRICT."""

on_start: list[Callable[[], None]] = []
"""Each is called before a function is judged, and drops builds that are out of date."""
_settled: dict[int, tuple[Any, Any]] | None = None


def settled() -> dict[int, tuple[Any, Any]] | None:
    """None outside a judgement. Otherwise, by id, each kernel so far and what runs in its place.

    A kernel is looked at once, so the launches of a measurement do not pay for it.
    """
    return _settled


@contextmanager
def sanitizer_set_to(value: str) -> Iterator[None]:
    before, os.environ[SANITIZER_VARIABLE] = os.environ.get(SANITIZER_VARIABLE), value
    try:
        yield
    finally:
        os.environ.pop(SANITIZER_VARIABLE, None)
        if before is not None:
            os.environ[SANITIZER_VARIABLE] = before


@contextmanager
def judging(*subjects: object) -> Iterator[None]:
    """Every fault is fatal in here, and no race is accepted."""
    with sanitizer_set_to(STRICT), _up_to_date(*subjects):
        yield


@contextmanager
def _up_to_date(*subjects: object) -> Iterator[None]:
    """Raises OutOfDateError if a cell must run again first."""
    global _settled
    if _settled is not None:
        yield
        return
    if record := notebook():
        record.has_judged = True
        record.look_at_files()
        if stale := stale_uses(_behind(subjects, record)):
            raise OutOfDateError(_explanation(stale))
    for listener in on_start:
        listener()
    _settled = {}
    try:
        yield
    finally:
        _settled = None


def with_current_definitions(judge: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function that is given the learner's function, and calls it."""

    @wraps(judge)
    def judge_what_is_current(*args: _P.args, **options: _P.kwargs) -> _R:
        with without_internals(), judging(*args, *options.values()):
            return judge(*args, **options)

    return judge_what_is_current


def timing_current_definitions(measure: Callable[_P, _R]) -> Callable[_P, _R]:
    """The same for a function that gives no verdict, and so follows the sanitizer's options."""

    @wraps(measure)
    def measure_what_is_current(*args: _P.args, **options: _P.kwargs) -> _R:
        with without_internals(), _up_to_date(*args, *options.values()):
            return measure(*args, **options)

    return measure_what_is_current


def _behind(subjects: Sequence[object], record: Notebook) -> list[Definition]:
    """The definitions that calling the subjects depends on."""
    scope = record.scope
    held = {id(part) for part in reading.held_by(*subjects) if holds_code(part)}
    names = [name for name in record.definitions if id(scope.get(name)) in held]
    used = reading.reached(names + reading.names_used_by(subjects, scope), scope)
    # A subject can be made on the spot, as in wl.bench(build(SOURCE), ...).
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals is scope:
            around = reading.reached(reading.globals_read(frame.f_code), scope)
            used += [name for name in around if _may_be_source(scope[name])]
    # An array of an earlier size is still a fair input, unless a kernel has it built in.
    kernels = [scope[name] for name in used if reading.is_compiled(scope[name])]
    built_in = reading.reached(reading.names_used_by(kernels, scope), scope)
    used = [name for name in used if name in built_in or not _is_array(scope[name])]
    return [record.definitions[name] for name in used if name in record.definitions]


def _is_array(value: object) -> bool:
    protocols = "__array_interface__", "__cuda_array_interface__"
    return not reading.is_a(value, np.generic) and any(hasattr(type(value), p) for p in protocols)


def _may_be_source(value: Any) -> bool:
    return (type(value) is str and any(sign in value for sign in ";{#")) or holds_code(value)


def _explanation(stale: list[tuple[Definition, Use]]) -> str:
    made, cause = next((each for each in stale if each[1].definition.is_edited), stale[0])
    cells: dict[int, str] = {}
    for definition, use in stale:
        number = f" (last run as [{use.cell.number}])" if use.cell.number else ""
        cells.setdefault(id(use.cell), f"the cell that defines {definition.name}{number}")
    return (
        f"{cause.definition.name} has changed since {made.name} was made from it, so the old"
        f" version would run.\nRun {', then '.join(cells.values())}. Then run this cell again."
    )
