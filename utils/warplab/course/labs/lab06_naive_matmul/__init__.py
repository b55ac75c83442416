"""The checks of solutions/06_naive_matmul.py."""
