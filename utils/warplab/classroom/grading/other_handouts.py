"""Notebooks from another handout, whose variants are not the ones that would be scored."""

import re
from dataclasses import replace

from warplab.classroom.assignment import Assignment
from warplab.classroom.records import Notebook, Submission

_START = "start(STUDENT_ID, handout="
_DRAW = re.compile(
    r"""^[^#\n]{0,200}\bdraw_variant\(\s*["']([\w.]+)["'][^()]{0,300}?["']([0-9a-f]{32})["']""",
    re.M,
)


def unless_from_another_handout(submission: Submission, assignment: Assignment) -> Submission:
    """The submission as it is, or refused with the cause."""
    if submission.outcome == "graded":
        for notebook in submission.notebooks:
            if cause := _cause(notebook, assignment):
                reason = f"{notebook.name} {cause} {submission.reason}".strip()
                return replace(submission, notebooks=(), outcome="refused", reason=reason)
    return submission


def _cause(notebook: Notebook, assignment: Assignment) -> str:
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
