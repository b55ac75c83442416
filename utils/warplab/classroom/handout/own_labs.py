"""The mistakes in a teacher's own lab that students would be the first to find."""

import ast
import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from warplab.classroom.handout.leaks import Solution, solutions_of, with_marks
from warplab.course.checking.hints import LEFT_OUT
from warplab.course.notebooks.source import EARLIER_ANSWER, Cell, LabSource, LabSourceError
from warplab.definitions.cuda_cells import as_python

MARKERS = "a line `# BEGIN SOLUTION` and a line `# END SOLUTION`"
# The words of a line, in small letters. Some are the markers of otter-grader and nbgrader.
_LIKE_A_MARKER = re.compile(
    r"solutions?( no prompt)?"
    r"|(begin|start|end|stop)( of)?( the)? ?(solutions?|answer|hidden tests|mark scheme)"
    r"|(solution|answer) ?(begin|start|end|stop)s?( here)?"
)
_IN_CAPITALS = re.compile(r"\bSOLUTION\b")


def require_sound(source: LabSource, exercises: Sequence[str]) -> None:
    """What can be told without running it."""
    _refuse_unclear_markers(source)
    code = [cell.text for cell in source.version(solved=False) if cell.kind == "code"]
    for text in code:
        try:
            ast.parse(as_python(text))
        except SyntaxError as error:
            raise LabSourceError(
                f"{source.name}: without its solutions, a cell is not plain Python:"
                f" {error.msg} in {(error.text or '').strip()!r}."
            ) from None
    for name in exercises:
        if not re.search(rf"""\bwl\.check\(\s*["']{re.escape(name)}["']""", "\n".join(code)):
            raise LabSourceError(f'{source.name} never calls wl.check("{name}", ...).')
    for solution in solutions_of([source], exercises):
        for cell in source.cells:
            is_left_out = "hints" in cell.metadata or cell.gives_away(exercises)
            if cell.kind != "code" and not is_left_out and solution.is_quoted_in(cell.text):
                raise LabSourceError(
                    f"{source.name}: the text cell that starts {cell.text[:40]!r} quotes the answer"
                    f' to {solution.exercise}. Add gives_away="{solution.exercise}" to its `# %%`'
                    " line, and students will not get it."
                )


def with_missing_marks(source: LabSource, solutions: Sequence[Solution]) -> LabSource:
    """A teacher need not mark copies of earlier answers, or hints that quote a set answer."""
    earlier = [solution for solution in solutions if solution.lab < source.name[:2]]

    def marked(cell: Cell) -> Cell:
        if "hints" in cell.metadata:
            steps = source.hints()[cell.metadata["hints"]]
            kept = (LEFT_OUT if any(s.is_quoted_in(t) for s in solutions) else t for t in steps)
            return replace(cell, text="\n---\n".join(kept))
        if cell.kind != "code":
            return cell
        (shown,) = replace(source, cells=[cell]).version(solved=False)
        keys = {"needs_timed_rung": "ladder.results[" in cell.text} | cell.metadata
        text = with_marks(shown.text, earlier)
        is_marked = text == shown.text or EARLIER_ANSWER.search(cell.text)
        return Cell("code", cell.text if is_marked else text, keys)

    return replace(source, cells=list(map(marked, source.cells)))


def _refuse_unclear_markers(source: LabSource) -> None:
    for cell in source.cells:
        if any("solution" in str(tag).lower() for tag in cell.metadata.get("tags", ())):
            raise LabSourceError(
                f"{source.name}: a tag hides nothing, so students would get the cell that is"
                f" tagged as a solution. Put the answer between {MARKERS}, and remove the tag."
            )
        for line in cell.text.split("\n"):
            if cell.kind != "code":
                if _is_like_a_marker(line):
                    raise LabSourceError(
                        f"{source.name}: {line.strip()!r} is in a text cell, and students get all"
                        " of the text. Only code can be marked as a solution, so take that answer"
                        " out of the lab."
                    )
            elif not re.fullmatch(r"\s*(#|//) (BEGIN|END) SOLUTION\s*", line) and any(
                map(_is_like_a_marker, re.split("#|//", line)[1:])
            ):
                raise LabSourceError(
                    f"{source.name}: {line.strip()!r} hides nothing, so students would get that"
                    f" answer. Put it between {MARKERS}, in one cell."
                )


def _is_like_a_marker(text: str) -> bool:
    words = " ".join(re.findall("[a-z]+", text.lower()))
    is_misspelt = len(words.split()) <= 2 and difflib.get_close_matches(
        words, ["begin solution", "end solution"], cutoff=0.87
    )
    return bool(_LIKE_A_MARKER.fullmatch(words) or _IN_CAPITALS.search(text) or is_misspelt)
