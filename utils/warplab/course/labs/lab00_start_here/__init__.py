"""The checks of solutions/00_start_here.py."""
