"""Lab 11."""

from dataclasses import replace

import numpy as np

from warplab.course.budgets import (
    COALESCED,
    COALESCED_LOADS,
    FEW_GLOBAL_LOADS,
    THROUGH_SHARED_MEMORY,
)
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.shared.tile_budgets import (
    FEW_SHARED_LOADS,
    REUSE,
    few_conflicts,
    in_registers,
)
from warplab.course.problems import MANY_TILES, Problem, any_shape_matmuls, floats, matmul
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Exercise

_IN_REGISTERS = in_registers(
    "An array stays in registers only if it is small, and every loop that indexes it is unrolled."
)
_PATCHED = [FEW_SHARED_LOADS, FEW_GLOBAL_LOADS, THROUGH_SHARED_MEMORY, _IN_REGISTERS]
_NO_CONFLICTS = few_conflicts("Neighbouring lanes should read neighbouring columns of B's tile.")


def _with_zeros(rows: int, columns: int, below: int, beside: int) -> Problem:
    return Problem(
        [floats("X", rows, columns)],
        floats("Y", rows + below, columns + beside),
        lambda x: np.pad(x, ((0, below), (0, beside))),
    )


EXERCISES: list[Exercise] = [
    ValueExercise(
        "registers.loads",
        [(1, 1), (8, 1), (2, 2), (4, 8), (8, 8)],
        lambda rows, columns: (rows + columns) / (rows * columns),
        {
            "That is multiply-adds per float. Turn it over.": lambda r, c: r * c / (r + c),
            "That is the floats of one step. Divide by its multiply-adds.": lambda r, c: r + c,
            "A multiply-add counts once here, not as two FLOPs.": lambda r, c: (r + c) / r / c / 2,
        },
        held_out_cases=[(6, 14)],
    ),
    KernelExercise(
        "registers.patch",
        [
            matmul(64, 64, 64),
            matmul(24, 152, 13),
            matmul(8, 520, 1),
            matmul(136, 8, 5),
            matmul(*MANY_TILES, 1),
        ],
        [replace(FEW_GLOBAL_LOADS, limit=FEW_SHARED_LOADS.limit, advice=REUSE), _IN_REGISTERS],
    ),
    KernelExercise(
        "registers.copy_tile",
        [
            _with_zeros(256, 64, 0, 0),
            _with_zeros(150, 37, 9, 6),
            _with_zeros(3, 2, 140, 20),
            _with_zeros(125, 60, 4, 5),
            _with_zeros(250, 120, 6, 8),
        ],
        [replace(COALESCED, advice="Neighbouring threads should copy neighbours in a row.")],
    ),
    KernelExercise(
        "matmul.registers", any_shape_matmuls(), _PATCHED, [COALESCED_LOADS, _NO_CONFLICTS]
    ),
    KernelExercise(
        "registers.spread",
        [*any_shape_matmuls()[:3], matmul(3, 300, 2), matmul(*MANY_TILES, 1)],
        [*_PATCHED, _NO_CONFLICTS, COALESCED],
    ),
]
