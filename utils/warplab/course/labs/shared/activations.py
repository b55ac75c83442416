"""Softmax and GELU in NumPy, for the checks of several labs."""

import numpy as np


def softmax(x: np.ndarray, zeros: int = 0) -> np.ndarray:
    """Of each row. With `zeros`, as if it had that many more scores of 0."""
    padded = np.pad(x, [(0, 0), (0, zeros)])
    powers = np.exp(padded - padded.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))[:, : x.shape[1]]


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
