"""The checks of solutions/01_measuring.py."""
