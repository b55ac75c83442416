"""The checks of solutions/04_debugging.py."""
