"""Fill the scores into a copy of the teacher's Canvas or Moodle gradebook."""

from warplab.classroom.gradebook.filling import Filled, fill_gradebook
from warplab.classroom.gradebook.layout import Gradebook, read_gradebook, scaled

__all__ = ["Filled", "Gradebook", "fill_gradebook", "read_gradebook", "scaled"]
