"""Lab 06."""

import numpy as np

from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import MANY_TILES, TOO_LONG_TO_RUN, Problem, any_shape_matmuls, floats
from warplab.course.value_exercise import ValueExercise


def _outer(m: int, n: int) -> Problem:
    inputs = [floats("a", m), floats("b", n)]
    swapped = {
        "It is transposed. a goes with the rows, b with the columns.": lambda a, b: np.outer(b, a)
    }
    return Problem(inputs, floats("C", m, n), np.outer, mistakes=swapped if m == n else {})


def _matvec(m: int, k: int) -> Problem:
    inputs = [floats("A", m, k), floats("x", k)]
    mistakes = {
        "Only the last term counts. Is it = where += is meant?": lambda a, x: a[:, -1] * x[-1]
    }
    if m == k:
        mistakes["It is A.T @ x. Are the indices of A swapped?"] = lambda a, x: a.T @ x
    return Problem(inputs, floats("y", m), np.matmul, mistakes=mistakes)


EXERCISES: list[KernelExercise | ValueExercise] = [
    ValueExercise(
        "naive.least_seconds",
        [(1000, 1000, 1000, 2.0), (4096, 4096, 4096, 8.1), (10, 300, 7, 0.5)],
        lambda m, n, k, tflops: 2 * m * n * k / (tflops * 1e12),
        {
            "That is half: a multiply-add is two FLOPs.": lambda m, n, k, t: m * n * k / (t * 1e12),
            "A TFLOP is 1e12 FLOPs, not 1e9.": lambda m, n, k, t: 2 * m * n * k / (t * 1e9),
            "The rate is in TFLOP/s: 1e12 FLOPs a second.": lambda m, n, k, t: 2 * m * n * k / t,
        },
        held_out_cases=[(700, 90, 1300, 19.5)],
    ),
    ValueExercise(
        "naive.blocks_for",
        [(1000, 32), (1024, 32), (1, 16), (17, 16), (255, 256), (4096, 16)],
        lambda size, block: -(-size // block),
        {
            "That rounds down, and leaves the last elements without a thread.": lambda s, b: s // b,
            "That is one too many when the blocks fit exactly.": lambda s, b: s // b + 1,
            "There are no fractions of a block: round up.": lambda s, b: s / b,
        },
        whole_numbers=True,
        held_out_cases=[(77_777, 96)],
    ),
    KernelExercise(
        "naive.outer",
        [_outer(*s) for s in ((64, 64), (37, 150), (141, 29), (3, 300), MANY_TILES, (1, 1))],
    ),
    KernelExercise(
        "naive.matvec",
        [_matvec(256, 256), _matvec(1100, 23), _matvec(5, 301)],
        only_launched=[_matvec(TOO_LONG_TO_RUN // 8, 8)],
    ),
    KernelExercise("matmul.naive", any_shape_matmuls()),
]
