"""An autograder for Gradescope. docs/teaching/gradescope.md describes it."""
