"""A student's code for the pages: picked out by the names that it uses, and never run."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence

from warplab.classroom.assignment import Assignment
from warplab.classroom.evidence.dependencies import checks_in, globals_read
from warplab.classroom.records import Result
from warplab.definitions.cuda_cells import as_python, is_cuda_cell
from warplab.views.drawing.html import Html, tag

LONGEST_ANSWER, LONGEST_NOTEBOOK = 12_000, 100_000
"""In characters. Code past the second is not searched either."""
_MAGIC = re.compile(r"^([ \t]*)(?:%%?time\b *|[%!].*)", re.M)

_Source = tuple[ast.stmt, str, int]
"""A statement, its text and the number of its cell."""


def code_block(text: str) -> Html:
    return tag("pre", text, kind="code")


def whole_code(result: Result) -> dict[str, str]:
    """By the notebook's name."""

    def joined(cells: Sequence[str]) -> str:
        numbered = (f"# Code cell {n}\n{c.strip()}" for n, c in enumerate(cells, 1) if c.strip())
        return _shortened("\n\n".join(numbered), LONGEST_NOTEBOOK)

    return {each.name: joined(each.code) for each in result.submission.notebooks if each.code}


def answer_code(result: Result, assignment: Assignment) -> dict[str, str]:
    """By exercise: the function that was scored, and the definitions that it uses."""
    found = {}
    for notebook in result.submission.notebooks:
        sources = list(_statements(notebook.code))
        definitions: dict[str, list[int]] = {}
        for place, (node, _, _) in enumerate(sources):
            for name in _defined_by(node):
                definitions.setdefault(name, []).append(place)
        for name in assignment.labs.get(notebook.lab or "", ()):
            mark = result.marks.get(name)
            answer, cell = (mark.answer, mark.cell) if mark else ("", 0)
            checks = [
                (place, globals_read(given))
                for place, (node, text, number) in enumerate(sources)
                if "check" in text and (number == cell or not answer)
                for checked, given in checks_in(node)
                if checked == name and answer in ("", ast.unparse(given))
            ]
            end = sum(number <= cell for _, _, number in sources) if cell else len(sources)
            at, names = checks[-1] if checks else (end, set(re.findall(r"\w+", answer)))
            places = _used(at, names, sources, definitions)
            if text := "\n\n".join(sources[place][1] for place in sorted(places)):
                found[name] = _shortened(text, LONGEST_ANSWER)
    return found


def _statements(cells: Sequence[str]) -> Iterator[_Source]:
    room = LONGEST_NOTEBOOK
    for number, cell in enumerate(cells, 1):
        if len(cell) <= room and is_cuda_cell(cell):
            room -= len(cell)
            yield from ((node, cell, number) for node in _parsed(as_python(cell)))
        elif len(cell) <= room and (body := _parsed(cell) or _parsed(_MAGIC.sub(r"\1", cell))):
            room -= len(cell)
            lines = re.split(r"\r\n?|\n", cell)
            for node in body:
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                text = "\n".join(lines[first - 1 : node.end_lineno])
                yield node, text[: LONGEST_ANSWER + 1], number


def _parsed(cell: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(cell).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return {n.id for n in names if isinstance(n.ctx, ast.Store)} if is_assignment else set()


def _used(
    check: int, names: set[str], sources: Sequence[_Source], definitions: Mapping[str, list[int]]
) -> set[int]:
    """For each name, its last definition above the check, or else the last of all."""
    places: set[int] = set()
    waiting, size = [(name, check) for name in sorted(names)], 0
    while waiting and size <= LONGEST_ANSWER:
        name, limit = waiting.pop(0)
        known = definitions.get(name, [])
        for place in set([each for each in known if each < limit][-1:] or known[-1:]) - places:
            places.add(place)
            node, text, _ = sources[place]
            size += len(text)
            # A function reads its globals when it is called, and an assignment where it stands.
            limit = check if isinstance(node, ast.FunctionDef) else place
            waiting += [(each, limit) for each in sorted(globals_read(node))]
    return places


def _shortened(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[:longest]}\n\n# Cut here. The rest is in the notebook."
