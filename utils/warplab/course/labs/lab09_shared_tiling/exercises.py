"""Lab 09."""

from dataclasses import replace
from functools import partial

import numpy as np

from warplab.course.budgets import COALESCED_LOADS, FEW_GLOBAL_LOADS, THROUGH_SHARED_MEMORY
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem, any_shape_matmuls, floats, matmul
from warplab.course.value_exercise import ValueExercise

_TILE = 16
_TILED = [FEW_GLOBAL_LOADS, THROUGH_SHARED_MEMORY]


def _reverse(n: int) -> Problem:
    return Problem(
        [floats("x", n)],
        floats("y", n),
        lambda x: x.reshape(-1, 256)[:, ::-1].ravel(),
        mistakes={"It is a plain copy. Is the index reversed twice, or not at all?": lambda x: x},
    )


def _copied_by_owners(a: np.ndarray, b: np.ndarray, *, of_a: bool, of_b: bool) -> np.ndarray:
    """The product when threads with no element of C put 0 in the tile of A, of B, or of both."""
    (m, k), n = a.shape, b.shape[1]
    place = np.arange(k) % _TILE
    if of_a:
        b = b * (place[:, None] + np.arange(n) // _TILE * _TILE < n)
    if of_b:
        a = a * (place + np.arange(m)[:, None] // _TILE * _TILE < m)
    return np.asarray(a @ b)


def _with_guard_mistakes(problem: Problem) -> Problem:
    mistakes = {
        f"Terms are missing at the edge of C. A thread with no element of C must still copy {what}."
        " Guard a load only by the row and the column that it reads.": partial(
            _copied_by_owners, of_a=of_a, of_b=of_b
        )
        for what, of_a, of_b in (("A", True, False), ("B", False, True), ("A and B", True, True))
    }
    return replace(problem, mistakes={**problem.mistakes, **mistakes})


EXERCISES: list[KernelExercise | ValueExercise] = [
    ValueExercise(
        "tiling.loads",
        [(1,), (4,), (16,), (32,)],
        lambda tile: 2 / tile,
        {
            "Two tiles are loaded in each step: one of A and one of B.": lambda tile: 1 / tile,
            "That is multiply-adds per load. Turn it over.": lambda tile: tile / 2,
            "That is the loads for one value of k. Divide by its multiply-adds.": (
                lambda tile: 2 * tile
            ),
            "The block loads `tile` rows and `tile` columns, and not one of each.": (
                lambda tile: 2 / tile**2
            ),
        },
        held_out_cases=[(12,), (24,)],
    ),
    KernelExercise("tiling.reverse", [_reverse(1024), _reverse(256)], [THROUGH_SHARED_MEMORY]),
    KernelExercise("tiling.one_tile", [matmul(16, 16, 16)], _TILED),
    KernelExercise(
        "tiling.whole_tiles", [matmul(96, 96, 96), matmul(32, 96, 64), matmul(64, 32, 128)], _TILED
    ),
    KernelExercise(
        "matmul.tiled",
        [_with_guard_mistakes(p) for p in any_shape_matmuls()],
        _TILED,
        [COALESCED_LOADS],
    ),
]
