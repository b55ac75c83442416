"""Runs of a slice of a kernel, which answer one question about a large grid quickly."""
