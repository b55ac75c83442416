"""A learner's saved progress."""
