"""An assignment's settings file. docs/teaching/assignments.md describes it."""
