"""Cut what a lab's source marks out of its given code, and leave a place for the student's own."""

import re
from collections.abc import Collection, Mapping, Sequence

from warplab.course.ladder import RUNGS
from warplab.course.notebooks.source import EARLIER_ANSWER
from warplab.wording import counted

MARK = "PASTE HERE"
_IMPORT = re.compile(r"(?m)^from warplab\.answers\.(\w+) import matmul(?: as (\w+))?.*$")


def rungs_used_by(code: str) -> set[str]:
    return {match[1] for match in _IMPORT.finditer(code)}


def without_references(code: str, left_out: Collection[str]) -> str:
    """Where it imports a rung's kernel that the wheel lacks, the student supplies one."""

    def stub(match: re.Match[str]) -> str:
        if match[1] not in left_out:
            return match[0]
        rung = next(rung for rung in RUNGS if rung.name == match[1])
        return (
            "# The course's kernel would give away what is set. Put your own above this function.\n"
            f"def {match[2] or 'matmul'}(A, B, C):\n"
            f"{_python_hole('    ', f'your own {rung.exercise} of lab {rung.lab}')}\n"
        )

    return _IMPORT.sub(stub, code)


def without_earlier_answers(code: str, labs: Mapping[str, Sequence[str]]) -> str:
    """`labs` has the exercises that are set. A place asks for the last that its mark names."""
    lab_of = {name: lab for lab, names in labs.items() for name in names}

    def hole(match: re.Match[str]) -> str:
        if not (named := [name for name in match["exercises"].split() if name in lab_of]):
            return match[0]
        what = f"your own {named[-1]} of lab {lab_of[named[-1]]}"
        if match["comment"] == "#":
            return _python_hole(match["indent"], what)
        size = counted(match["code"].count("\n") + 1, "line")
        return f"{match['indent']}// {MARK}: this part of {what}, about {size}."

    return EARLIER_ANSWER.sub(hole, code)


def _python_hole(indent: str, what: str) -> str:
    """It compiles in a kernel too."""
    return (
        f"{indent}# {MARK}, in place of the next line: this part of {what}.\n"
        f'{indent}raise NotImplementedError("Paste in {what}.")'
    )
