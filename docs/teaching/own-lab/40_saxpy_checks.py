"""The checks of lab 40. Students get this file, without the formulas of a set ValueExercise."""

from warplab.course.budgets import COALESCED
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem
from warplab.course.value_exercise import ValueExercise
from warplab.runtime.recording import ArraySpec


def problem(length):
    x, y, z = (ArraySpec(name, (length,), "float32") for name in "xyz")
    return Problem([x, y], z, lambda x, y, a: a * x + y, scalars=(2.5,))


LAB = "40"
EXERCISES = [
    ValueExercise(
        "saxpy.bytes",
        cases=[(1,), (1000,)],
        expected=lambda length: 12 * length,
        mistakes={"The result has to be written too.": lambda length: 8 * length},
        held_out_cases=[(7919,)],
    ),
    KernelExercise("saxpy.kernel", [problem(1024), problem(1000)], [COALESCED]),
]
