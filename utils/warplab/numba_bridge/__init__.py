"""All contact with numba-cuda's internals. Its successor has to replace only this package."""

import numpy as np


def adapt_numpy(_numba: object) -> None:
    """numba-cuda 0.30 registers this alias on import, and NumPy 2.5 has removed it."""
    vars(np).setdefault("row_stack", np.vstack)
