"""Cut an earlier lab's answer out of a lab's given code, and mark the place for the student's."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from warplab.classroom.handout.leaks import Solution, plain
from warplab.course.ladder import RUNGS

MARK = "PASTE HERE"
_NEAR = 8
"""Lines of one answer are no further apart than this."""
_IMPORT = re.compile(r"(?m)^from warplab\.answers\.(\w+) import matmul(?: as (\w+))?.*$")
_FROM_LADDER = re.compile(
    r'(?m)^( *)(\w+) = next\(rung for rung in RUNGS if rung.name == "(\w+)"\)\n'
)


@dataclass
class _Hole:
    first: int
    last: int
    lab: str
    exercises: list[str]
    is_python: bool


def rungs_used_by(code: str) -> set[str]:
    imported = {match[1] for match in _IMPORT.finditer(code)}
    return imported | {match[3] for match in _FROM_LADDER.finditer(code)}


def without_references(code: str, left_out: Collection[str]) -> str:
    """Where it would use a rung's kernel that the wheel lacks, the student supplies one."""

    def stub(rung_name: str, function: str) -> str:
        rung = next(rung for rung in RUNGS if rung.name == rung_name)
        body = _python_hole("    ", f"your own {rung.exercise} of lab {rung.lab}")
        note = (
            "# The course's kernel would give away what is set. Put your own above this function."
        )
        return "\n".join([note, f"def {function}(A, B, C):", *body, ""])

    if (used := _FROM_LADDER.search(code)) and used[3] in left_out:
        function = f"{used[3]}_matmul"
        rest = code.replace(used[0], "").replace(f"{used[2]}.matmul", function)
        code = f"{stub(used[3], function)}\n\n{rest}"
    return _IMPORT.sub(lambda m: stub(m[1], m[2] or "matmul") if m[1] in left_out else m[0], code)


def without_solutions(code: str, solutions: Sequence[Solution]) -> str:
    if not (found := [(each, numbers) for each in solutions if (numbers := each.found_in(code))]):
        return code
    lines, tree = code.split("\n"), ast.parse(code)
    spans = [
        _Hole(first, last, solution.lab, [solution.exercise], is_python)
        for solution, numbers in found
        for first, last, is_python in _spans(numbers, lines, tree)
    ]
    holes: list[_Hole] = []
    for span in sorted(spans, key=lambda span: span.first):
        if not holes or span.first > holes[-1].last + 1:
            holes.append(span)
            continue
        hole = holes[-1]
        hole.last = max(hole.last, span.last)
        # A kernel that grew over two labs is asked for as the later one left it.
        if span.lab >= hole.lab:
            hole.exercises = hole.exercises * (span.lab == hole.lab) + span.exercises
            hole.lab = span.lab
    order = [solution.exercise for solution in solutions]
    for hole in reversed(holes):
        indent = lines[hole.first].removesuffix(lines[hole.first].lstrip())
        what = f"your own {max(hole.exercises, key=order.index)} of lab {hole.lab}"
        size = hole.last - hole.first + 1
        lines[hole.first : hole.last + 1] = (
            _python_hole(indent, what)
            if hole.is_python
            else [f"{indent}// {MARK}: this part of {what}, about {size} line{'s' * (size > 1)}."]
        )
    return "\n".join(lines)


def _python_hole(indent: str, what: str) -> list[str]:
    """It compiles in a kernel too."""
    return [
        f"{indent}# {MARK}, in place of the next line: this part of {what}.",
        f'{indent}raise NotImplementedError("Paste in {what}.")',
    ]


def _spans(numbers: list[int], lines: list[str], tree: ast.Module) -> list[tuple[int, int, bool]]:
    """Whole Python functions' bodies or statements, and C++ with its braces matched."""
    in_python: dict[tuple[int, int], list[int]] = {}
    runs: list[list[int]] = []
    for number in numbers:
        around = [node for node in ast.walk(tree) if number in _lines_of(node)]
        texts = [node for node in around if isinstance(node, ast.Constant | ast.JoinedStr)]
        if any(number in _lines_of(text)[1:-1] for text in texts):
            gap = lines[runs[-1][-1] : number] if runs else []
            if gap and len(gap) <= _NEAR and not any(line.startswith("}") for line in gap):
                runs[-1].append(number)
            else:
                runs.append([number])
            continue
        functions = [node for node in around if isinstance(node, ast.FunctionDef)]
        bodies = [f.body for f in functions if number >= f.body[0].lineno - 1]
        body = bodies[-1] if bodies else around[:1]
        in_python.setdefault((_lines_of(body[0])[0], _lines_of(body[-1])[-1]), []).append(number)
    places = {(*span, True): group for span, group in in_python.items()}
    places |= {(*_balanced(run[0], run[-1], lines), False): run for run in runs}
    counts = {place: len({plain(lines[n]) for n in group}) for place, group in places.items()}
    # A line or two, such as a barrier or a guard, can be another kernel's by coincidence.
    return [place for place, count in counts.items() if count >= min(3, max(counts.values()))]


def _lines_of(node: ast.AST) -> range:
    if not isinstance(node, ast.stmt | ast.expr):
        return range(0)
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or node.lineno)


def _balanced(first: int, last: int, lines: list[str]) -> tuple[int, int]:
    while True:
        depth = lowest = 0
        for character in "".join(lines[first : last + 1]):
            depth += (character in "{(") - (character in "})")
            lowest = min(lowest, depth)
        if (lowest < 0 or lines[first - 1].strip() == "#pragma unroll") and first > 1:
            first -= 1
        elif depth > 0 and last < len(lines) - 2:
            last += 1
        else:
            return first, last
