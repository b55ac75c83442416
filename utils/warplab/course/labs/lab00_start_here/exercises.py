"""Lab 00."""

from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem, floats


def _square(n: int) -> Problem:
    mistakes = {
        "It is a copy of x. Multiply x[i] by itself.": lambda x: x,
        "It is twice x. Multiply x[i] by itself, and not by 2.": lambda x: 2 * x,
    }
    x, y = (floats(name, n) for name in "xy")
    return Problem([x], y, lambda x: x * x, mistakes=mistakes)


EXERCISES = [KernelExercise("start.square", [_square(1000), _square(7)])]
