"""Make the given code that needs a pasted answer wait for it, so that an untouched lab runs."""

import ast
import re
from collections.abc import Sequence

from warplab.classroom.handout.redaction import MARK
from warplab.course.notebooks.source import STUB
from warplab.definitions.cuda_cells import is_cuda_cell, names_in

FLAG = "PASTED"
_WHOLE = ("wl.check", "wl.ladder", "wl.summary")
"""What these give is fit to use, whatever state the answer is in."""
_WAITS = f"This waits for your earlier answers. Paste them in, set {FLAG} = True, and run again."


class Guard:
    """Follows one lab's cells in order, and the names that rest on a place left for pasting."""

    def __init__(self) -> None:
        self._incomplete: set[str] = set()
        """Defined, but of no use yet."""
        self._undefined: set[str] = set()
        """Or else a table that waiting code would have filled."""
        self._fills: dict[str, set[str]] = {}
        """For each function, the tables that it adds to."""

    def __call__(self, code: str) -> str:
        if is_cuda_cell(code):
            self._undefined -= (bound := set(names_in(code)))
            self._incomplete = (
                self._incomplete | bound if MARK in code else self._incomplete - bound
            )
            return re.sub(r"%%cuda?\b", r"\g<0> --no-run", code, count=1) if MARK in code else code
        lines, statements = code.split("\n"), ast.parse(code).body
        is_exercise = STUB in code or any("wl.check" in _calls(each) for each in statements)
        waiting = []
        for statement in statements:
            used, bound = _used(statement), _bound(statement)
            if isinstance(statement, ast.FunctionDef):
                self._fills[statement.name] = _filled(statement) & used
            has_hole = MARK in "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
            is_incomplete = has_hole or bool(used & (self._incomplete | self._undefined))
            waits = is_incomplete and not isinstance(statement, ast.FunctionDef | ast.ClassDef)
            if waits and not used & self._undefined:
                waits = not _runs_nothing(statement, is_exercise)
            if waits:
                waiting.append(statement)
                self._undefined |= bound | _filled(statement)
                self._undefined.update(*(self._fills.get(name, ()) for name in used))
                continue
            self._undefined -= bound
            value = getattr(statement, "value", None)
            if isinstance(value, ast.Call) and ast.unparse(value.func) in _WHOLE:
                is_incomplete = False
            self._incomplete = (
                self._incomplete | bound if is_incomplete else self._incomplete - bound
            )
        return only_if(FLAG, code, statements, waiting, _WAITS)


def when_a_rung_is_timed(code: str) -> str:
    """With the course's kernels left out, a ladder is empty until the student's own passes.

    The cell waits from its first use of a ladder's `results`.
    """
    statements = ast.parse(code).body
    for start, statement in enumerate(statements):
        for node in ast.walk(statement):
            if isinstance(node, ast.Attribute) and node.attr == "results":
                waiting, otherwise = statements[start:], "No rung is timed yet."
                return only_if(ast.unparse(node), code, statements, waiting, otherwise)
    return code


def only_if(
    condition: str,
    code: str,
    statements: Sequence[ast.stmt],
    waiting: Sequence[ast.stmt],
    otherwise: str,
) -> str:
    """The code, with each run of `waiting` statements under an `if`."""
    if not waiting:
        return code
    lines = code.split("\n")
    if (last := statements[-1]) in waiting and _is_shown(last):
        lines[last.lineno - 1] = f"wl.show({lines[last.lineno - 1]}"
        ending = lines[_end(last) - 1].encode()
        column = (last.end_col_offset or 0) + len("wl.show(") * (last.lineno == _end(last))
        lines[_end(last) - 1] = (ending[:column] + b")" + ending[column:]).decode()
    in_strings = {
        number
        for statement in waiting
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant | ast.JoinedStr)
        and '"""' in "".join(lines[node.lineno - 1 : _end(node)])
        for number in range(node.lineno, _end(node))
    }
    runs: list[list[ast.stmt]] = []
    for before, statement in zip([None, *statements], statements, strict=False):
        if statement in waiting:
            runs += [] if before in waiting else [[]]
            runs[-1].append(statement)
    for run in reversed(runs):
        span = range(run[0].lineno - 1, _end(run[-1]))
        body = [lines[n] if n in in_strings or not lines[n] else f"    {lines[n]}" for n in span]
        tail = ["else:", f'    print("{otherwise}")'] if run is runs[-1] else []
        lines[span.start : span.stop] = [f"if {condition}:", *body, *tail]
    return "\n".join(lines)


def _end(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def _is_shown(statement: ast.stmt) -> bool:
    """Whether a notebook would display its value, which under an `if` it no longer does."""
    match statement:
        case ast.Expr(ast.Call(function)):
            name = ast.unparse(function)
            return name != "wl.show" and (name.startswith("wl.") or name.endswith(".plot"))
    return isinstance(statement, ast.Expr)


def _runs_nothing(statement: ast.stmt, is_exercise: bool) -> bool:
    """A check never raises, a kernel compiles when first launched, and a ladder checks first."""
    if is_exercise:
        return isinstance(statement, ast.Assign) or "wl.check" in _calls(statement)
    return _calls(statement) <= {"wl.RawKernel", "wl.ladder", "re.findall"}


def _calls(statement: ast.stmt) -> set[str]:
    return {ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}


def _used(statement: ast.stmt) -> set[str]:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    used = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    if isinstance(statement, ast.FunctionDef):
        used -= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return used - {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}


def _filled(statement: ast.stmt) -> set[str]:
    filled = set()
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                filled.add(name)
            case ast.Attribute(ast.Name(name), "append"):
                filled.add(name)
    return filled


def _bound(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in _bound(child)}
