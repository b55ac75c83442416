"""How a lab's cells change when its rung is set in variants.

The plain task stays where it is, as a warm-up. The lab's pictures, its figures, its later
exercises and the next lab are all about that kernel, so they keep working and stay true. The
variant is a section of its own before the summary. The cells are the same for every student.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from warplab.classroom.variants.catalogue import RUNG_VARIANTS
from warplab.classroom.variants.exercises import plain_exercise
from warplab.course.notebooks.source import Cell

_MODULE = "warplab.classroom.variants"


@dataclass(frozen=True)
class _Stub:
    starts_from: str
    """The student's own plain kernel, as the lab calls it."""
    suffix: str = ""
    """Of the names, where a lab has two variants."""
    helpers: str = ""
    """The pieces of source that the lab's kernel has before it."""
    bounds: str = ""
    is_numba: bool = False


_STUBS = {
    "matmul.naive": _Stub("naive_kernel", is_numba=True),
    "matmul.coalesced": _Stub("coalesced_kernel", is_numba=True),
    "matmul.cpp": _Stub("cpp_kernel"),
    "matmul.tiled": _Stub("tiled_kernel"),
    "matmul.registers": _Stub("PATCHES", helpers="COPY_TILE + SPREAD"),
    "matmul.warp_tiled": _Stub(
        "OPENING` and `IN_TURN",
        helpers="sizes(rows=8) + STAGING + TRANSPOSING + WARP_TILES",
        bounds="__launch_bounds__(THREADS, BLOCKS_PER_SM)",
    ),
    "matmul.wmma": _Stub("direct_kernel", "_direct", "FRAGMENTS"),
    "matmul.wmma_shared": _Stub("fed_kernel", helpers="FRAGMENTS + COPY_TILE"),
}


def with_variants(cells: Sequence[Cell], exercises: Iterable[str], key: str) -> list[Cell]:
    """A lab's cells, with a variant of each of `exercises` that has some and that it checks.

    An earlier cell must define STUDENT_ID. The key goes into the cells.
    """
    changed, wanted = list(cells), set(exercises)
    for exercise in (name for name in RUNG_VARIANTS if name in wanted):
        call = re.compile(rf"""\bwl\.check\((?=\s*["']{re.escape(exercise)}["'])""")
        checks = [n for n, c in enumerate(changed) if c.kind == "code" and call.search(c.text)]
        if not checks:
            continue
        for number in checks:
            text = f"from {_MODULE} import warm_up\n\n{call.sub('warm_up(', changed[number].text)}"
            changed[number] = replace(changed[number], text=text)
        summaries = [
            n for n, c in enumerate(changed) if c.kind == "code" and "wl.summary(" in c.text
        ]
        place = summaries[-1] if summaries else len(changed)
        changed[place:place] = _section(exercise, key)
    return changed


def answer_name(exercise: str) -> str:
    """What the handout calls the function that answers the variant."""
    return f"variant{_STUBS[exercise].suffix}_matmul"


def _section(exercise: str, key: str) -> list[Cell]:
    stub, answer = _STUBS[exercise], answer_name(exercise)
    dtype = plain_exercise(exercise).problems[0].inputs[0].dtype
    verdict = f"variant{stub.suffix}_verdict"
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
        f"Start from a copy of your `{stub.starts_from}` and its launch, and leave the originals as"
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
    texts = (introduction, draw, instructions, _code(exercise, dtype), check, question, profile)
    return [Cell(kind, text, {}) for kind, text in zip(kinds, texts, strict=True)]


def _code(exercise: str, dtype: str) -> str:
    stub = _STUBS[exercise]
    name = f"variant{stub.suffix}_kernel"
    launcher = (
        f"def {answer_name(exercise)}(A, B, C):\n"
        f'    """Launch {name}, once."""\n'
        "    # Your code here: take m, n and k from the shapes that your task gives.\n"
        "    pass"
    )
    if stub.is_numba:
        return f"@cuda.jit\ndef {name}(A, B, C):\n    # Your code here.\n    pass\n\n\n{launcher}"
    scalar = "half" if dtype == "float16" else "float"
    start = f"{stub.helpers}\n    + " if stub.helpers else ""
    opening = f'extern "C" __global__ void {stub.bounds}'.rstrip()
    return (
        f'{name} = wl.RawKernel(\n    {start}r"""\n{opening}\n'
        f"variant(const {scalar}* A, const {scalar}* B, float* C, int m, int n, int k) {{\n"
        f'    // Your code here.\n}}\n""",\n    "variant",\n)\n\n\n{launcher}'
    )
