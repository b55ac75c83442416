"""What passes from a student's process to the trusted one, and how it is scored there."""

from warplab.classroom.evidence.collecting import collect
from warplab.classroom.evidence.files import notes
from warplab.classroom.evidence.gradable import why_not_gradable
from warplab.classroom.evidence.scoring import score

__all__ = ["collect", "notes", "score", "why_not_gradable"]
