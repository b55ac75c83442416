"""Moodle's words in English, German, French and Spanish.

They are from its language packs for version 4.5. Each comment gives a string's file and key.
"""

import re

from warplab.classroom.sheets.reading import folded

# assign: status
STATUS = ("Status", "Statut", "Estado")
# assign: gradecanbechanged
CHANGEABLE = (
    "Grade can be changed",
    "Bewertung kann geändert werden",
    "La note peut être modifiée",
    "La calificación puede ser cambiada",
)
# assignfeedback_comments: pluginname
COMMENTS = (
    "Feedback comments",
    "Feedback als Kommentar",
    "Feedback par commentaires",
    "Comentarios de retroalimentación",
)
# A gradebook export has one item several times over, and tells which is which in brackets.
# grades: real
POINTS = ("Real", "Punkte", "Brut")
# grades: feedback
FEEDBACK = ("Feedback", "Retroalimentación")
# grades: percentage, letter
NOT_POINTS = (
    *("Percentage", "Prozentsatz", "Prozent", "Pourcentage", "Porcentaje"),
    *("Letter", "Note", "Lettre", "Letra", *FEEDBACK),
)
# moodle: no
_NO = ("no", "nein", "non")
# assign: submittedlateshort, after `folded`. "Overdue" is another string: nothing was handed in.
_LATE = re.compile(r"\d.* (late|zu spat|despues)|en retard de \d.*")


def says_no(cell: str) -> bool:
    return folded(cell) in _NO


def says_late(status: str) -> bool:
    """Such as "Submitted for grading - 2 hours 5 mins late - Graded". It allows for extensions."""
    return any(_LATE.fullmatch(folded(part)) for part in status.split(" - "))


def is_shown_as(heading: str, kinds: tuple[str, ...]) -> bool:
    kind = re.search(r"\(([^()]*)\)$", heading)
    return kind is not None and folded(kind[1]) in map(folded, kinds)
