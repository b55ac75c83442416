"""The checks of solutions/29_capstone.py."""
