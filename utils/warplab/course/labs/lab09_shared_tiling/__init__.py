"""The checks of solutions/09_shared_tiling.py."""
