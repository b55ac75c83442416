"""How a lab's cells change when its rung is set in variants.

The plain task stays where it is, as a warm-up. The lab's pictures, its figures, its later
exercises and the next lab are all about that kernel, so they keep working and stay true. The
variant is a section of its own before the summary. The cells are the same for every student.
"""

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from warplab.classroom.variants.exercises import plain_exercise
from warplab.classroom.variants.rungs import variants_of
from warplab.course.notebooks.source import Cell
from warplab.definitions.cuda_cells import as_python

_MODULE = "warplab.classroom.variants"


def with_variants(cells: Sequence[Cell], exercises: Iterable[str], key: str) -> list[Cell]:
    """The cells of a lab's source, with a section in place of the stub of each variant that is set.

    An earlier cell must define STUDENT_ID. The key goes into the cells.
    """
    varied = {cell.metadata.get("variant") for cell in cells} & set(exercises)
    changed = []
    for cell in cells:
        if cell.metadata.get("variant") in varied:
            changed += _section(cell, key)
        else:
            changed.append(_as_warm_up(cell, varied) if cell.kind == "code" else cell)
    return changed


def _as_warm_up(cell: Cell, exercises: Collection[object]) -> Cell:
    lines = cell.text.split("\n")
    for node in ast.walk(ast.parse(as_python(cell.text))):
        match node:
            case ast.Call(ast.Attribute(attr="check") as function, [ast.Constant(name), *_]) if (
                name in exercises
            ):
                line = node.lineno - 1
                lines[line] = lines[line].replace(f"{ast.unparse(function)}(", "warm_up(")
    if (text := "\n".join(lines)) == cell.text:
        return cell
    return replace(cell, text=f"from {_MODULE} import warm_up\n\n{text}")


def _section(stub: Cell, key: str) -> list[Cell]:
    exercise = stub.metadata["variant"]
    answer, dtype = (
        variants_of(exercise).answer,
        plain_exercise(exercise).problems[0].inputs[0].dtype,
    )
    verdict = answer.replace("matmul", "verdict")
    originals = " and ".join(f"`{name}`" for name in stub.metadata["starts_from"].split())
    introduction = (
        f"## Your variant of `{exercise}`\n\n"
        "A real matmul seldom gets its matrices the way that it would like, and seldom stops at the"
        f" product. The points for `{exercise}` are for a variant that is drawn from your student"
        f' id. The plain task above was its warm-up, and `warm_up("{exercise}", ...)` checks that'
        " one. Run this cell to read yours."
    )
    draw = (
        f'from {_MODULE} import draw_variant\n\ndraw_variant("{exercise}", STUDENT_ID, key={key!r})'
    )
    instructions = (
        f"Start from a copy of your {originals} and its launch, and leave the originals as"
        " they are. Change one thing at a time: the check says which of the two is still missing."
    )
    check = f'{verdict} = wl.check("{exercise}", {answer})\n{verdict}'
    question = (
        "Compare this profile with that of your plain kernel. What did the layout cost, and what"
        " did the epilogue?"
    )
    profile = (
        f"if {verdict}.passed:\n"
        f'    wl.show(wl.profile({answer}, *wl.matrices(SIZE, "{dtype}"), sample=True))\n'
        "else:\n"
        '    print("This cell profiles your variant once it passes.")'
    )
    kinds = ("markdown", "code", "markdown", "code", "code", "markdown", "code")
    texts = (introduction, draw, instructions, stub.text, check, question, profile)
    return [Cell(kind, text, {}) for kind, text in zip(kinds, texts, strict=True)]
