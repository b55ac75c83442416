"""What a teacher and the students read after grading. docs/teaching/reports.md has the files."""
