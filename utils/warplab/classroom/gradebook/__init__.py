"""Fill the scores into a copy of the teacher's Canvas or Moodle gradebook."""

from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import Gradebook, read_gradebook, read_roster, scaled

__all__ = ["Gradebook", "fill_gradebook", "read_gradebook", "read_roster", "scaled"]
