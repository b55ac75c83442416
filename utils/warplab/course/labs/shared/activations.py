"""Softmax, GELU and a lane's reduction in NumPy, for the checks of several labs."""

from collections.abc import Mapping

import numpy as np

from warplab.course.problems import Draw, Formula, Problem, floats


def softmax(x: np.ndarray, zeros: int = 0) -> np.ndarray:
    """Of each row. With `zeros`, as if it had that many more scores of 0."""
    padded = np.pad(x, [(0, 0), (0, zeros)])
    powers = np.exp(padded - padded.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))[:, : x.shape[1]]


def softmax_problem(
    rows: int, columns: int, mistakes: Mapping[str, Formula], draw: Draw, difficulty: str
) -> Problem:
    undivided = {"The row is not divided by its sum.": lambda x: np.exp(x - x.max(1)[:, None])}
    return Problem(
        [floats("X", rows, columns)],
        floats("Y", rows, columns),
        softmax,
        rows * columns,
        mistakes={**mistakes, **undivided},
        tolerance=lambda expected, x: 1e-4 * expected + 1e-12,
        draws={"X": draw},
        difficulty=difficulty,
    )


def of_lane(values: np.ndarray, reduce: Formula) -> np.ndarray:
    """What each element's lane finds if it does not ask the others."""
    result = np.empty_like(values)
    for lane in range(min(32, values.shape[1])):
        result[:, lane::32] = reduce(values[:, lane::32], axis=1, keepdims=True)
    return result


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
