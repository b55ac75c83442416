"""The checks of solutions/24_triton.py."""
