"""Fill the scores into a copy of the teacher's Canvas or Moodle gradebook."""
