"""Times and profiles of a function, measured or predicted."""
