"""The checks of solutions/07_coalescing.py."""
