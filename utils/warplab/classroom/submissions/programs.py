"""A bare .cu file or a header, as the notebook that would write it and check it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from warplab.classroom.assignment import Assignment
from warplab.classroom.notebooks import MAX_CODE_CHARACTERS, NotebookError
from warplab.classroom.records import Notebook
from warplab.course.program_exercise import ProgramExercise
from warplab.decoding import decoded
from warplab.definitions.cuda_cells import HEADER_SUFFIXES, has_main

_ADDED_BY_CANVAS_OR_MOODLE = r"^.*?(_\d+_\d+_|_assignsubmission_file_)|(-\d+| ?\(\d+\))(?=\.\w+$)"
_STUDENT_ID = re.compile(r'(?m)^[/* \t]*STUDENT_ID *[=:] *"?([^"\n*]{0,200})')


def program_exercises(assignment: Assignment) -> list[ProgramExercise]:
    assigned = assignment.for_student(None)
    return [e for e in map(assigned.exercise, assignment.points) if isinstance(e, ProgramExercise)]


def is_source(name: str) -> bool:
    return name.lower().endswith((".cu", *HEADER_SUFFIXES))


def own_name(name: str) -> str:
    """As the student called it."""
    return re.sub(r"[^\w.-]", "_", re.sub(_ADDED_BY_CANVAS_OR_MOODLE, "", name)).lstrip("-")


def role(notebook: Notebook) -> str:
    """A .cu file's exercise, or a header's name. It is empty for a real notebook."""
    if not is_source(notebook.name):
        return ""
    return notebook.code[-1].split('"')[1] if notebook.lab else own_name(notebook.name)


def read_source(name: str, data: bytes, assignment: Assignment) -> Notebook:
    """A header is of no lab."""
    if len(data) > MAX_CODE_CHARACTERS:
        raise NotebookError(f"{name} has more than {MAX_CODE_CHARACTERS:,} characters.", "refused")
    if (text := decoded(data)) is None:
        raise NotebookError(f"{name} is not text.")
    saving = f"%%writefile {(file := own_name(name))}\n{text}"
    if not name.lower().endswith(".cu"):
        return Notebook(name, None, [saving])
    exercises = program_exercises(assignment)
    named = [e for e in exercises if e.file_name and file.lower().endswith(e.file_name.lower())]
    if not named and len(exercises) > 1:
        names = ", ".join(each.file_name for each in exercises if each.file_name)
        cure = f"Name it as one of {names}." if names else "Hand in the notebook."
        raise NotebookError(f"{name} does not say which exercise it answers. {cure}")
    if not named and not has_main(text):
        raise NotebookError(f"{name} has no main function. Hand in the program as one .cu file.")
    exercise = max(named or exercises, key=lambda each: len(each.file_name)).name
    lab = next(lab for lab, names in assignment.labs.items() if exercise in names)
    typed = next((each.strip() for each in _STUDENT_ID.findall(text) if each.strip()), None)
    checking = f'import warplab\nwarplab.check("{exercise}", "{file}")'
    return Notebook(name, lab, [saving, checking], typed)


def joined(notebook: Notebook, sources: Sequence[Notebook]) -> Notebook:
    """With the cells of these sources after its own, the headers first."""
    ordered = sorted(sources, key=lambda each: bool(each.lab))
    own = [] if is_source(notebook.name) else notebook.code
    return replace(notebook, code=[*own, *(cell for each in ordered for cell in each.code)])
