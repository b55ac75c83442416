"""The course's own solutions as a submission, to compare the class's compiled code with."""

from warplab.classroom.assignment import Assignment
from warplab.classroom.records import Notebook, Submission
from warplab.classroom.settings.labs import source_of
from warplab.course.notebooks.source import LabSource


def reference_submission(assignment: Assignment) -> Submission:
    notebooks = []
    for lab in assignment.labs:
        try:
            name, text = source_of(lab, assignment.files)
        except ValueError:
            continue  # A handout's package has no sources.
        cells = LabSource.parse(name, text).version(solved=True)
        notebooks.append(Notebook(name, lab, [cell.text for cell in cells if cell.kind == "code"]))
    return Submission("the reference", "the reference", notebooks)
