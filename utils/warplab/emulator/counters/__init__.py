"""What a launch did, counted and traced. Nothing here affects the run."""
