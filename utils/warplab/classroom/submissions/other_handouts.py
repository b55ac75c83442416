"""Notebooks from another handout, whose variants are not the ones that would be scored."""

import re

from warplab.classroom.assignment import Assignment
from warplab.classroom.records import Notebook

_START = "start(STUDENT_ID, handout="
_DRAW = re.compile(
    r"""^[^#\n]{0,200}\bdraw_variant\(\s*["']([\w.]+)["'][^()]{0,300}?["']([0-9a-f]{32})["']""",
    re.M,
)


def why_from_another_handout(notebook: Notebook, assignment: Assignment) -> str:
    """Blank if it is from this one. It goes on from the file's name."""
    drawn = [found for source in notebook.code for found in _DRAW.findall(source)]
    is_varied = (
        not assignment.for_student(None)
        .variants.keys()
        .isdisjoint(assignment.labs.get(notebook.lab or "", ()))
    )
    code = "\n".join(notebook.code)
    if is_varied and not drawn and _START in code and "classroom.variants" not in code:
        return (
            "is from a handout without variants, but this assignment sets them. Grade it with the"
            " assignment.toml that made its handout."
        )
    if all(key == assignment.variant_key for name, key in drawn if name in assignment.points):
        return ""
    differs = "has another seed" if assignment.variant_key else "sets no variants"
    return (
        f"holds another handout's key, so its task is not the one set here: this assignment"
        f" {differs}. Grade it with --assignment and the assignment.toml that made its handout."
    )
