"""The times of the reference rungs, predicted or measured, and their caches."""
