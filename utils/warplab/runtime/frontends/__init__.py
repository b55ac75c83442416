"""How Triton, CuPy and unmodified Numba programs reach the backend."""
