"""The checks of solutions/02_first_kernels.py."""
