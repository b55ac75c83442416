"""Turn notebooks, folders and downloaded archives into one submission for each student.

`reading` says what each file states, and needs no roster. `owners` holds that against the roster,
and `students` joins each student's files. A results folder keeps the files as they were read, so
every run decides afresh who is who.
"""

from warplab.classroom.submissions.reading import HandIn, read_hand_ins
from warplab.classroom.submissions.students import by_student, one_submission

__all__ = ["HandIn", "by_student", "one_submission", "read_hand_ins"]
