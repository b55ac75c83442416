"""A run of `warplab grade`, and what it keeps in the results folder for the next."""
