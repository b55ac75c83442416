"""Whether an answer is wrong, decided without its check: by plain calls, as a user makes them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from mutants.sizes import larger_problems
from warplab.course.catalogue import COURSE
from warplab.course.problems import Problem
from warplab.course.verdict import describe_exception


def why_wrong(exercise: str, answer: Callable[..., Any]) -> str | None:
    """At a larger size, or when it is called again on the same arrays with new values."""
    calls = [(problem, 1) for problem in larger_problems(exercise)]
    for problem, times in [*calls, (COURSE.exercises[exercise].problems[0], 2)]:
        try:
            if fault := _fault(answer, problem, times):
                return f"With {problem}: {fault}"
        except Exception as error:
            return f"With {problem}: {describe_exception(error)}"
    return None


def _fault(answer: Callable[..., Any], problem: Problem, times: int) -> str | None:
    specs = (*problem.inputs, problem.output)
    *inputs, output = (cuda.device_array(a.shape, a.dtype, order=a.order) for a in specs)
    for call in range(1, times + 1):
        values = problem.random_inputs(call)
        for array, host in zip(inputs, values.values(), strict=True):
            array.copy_to_device(host)
        answer(*inputs, output, *problem.scalars)
        if wrong := np.count_nonzero(problem.errors(output.copy_to_host(), values) > 1):
            return f"call {call} gives {wrong:,} wrong values."
    return None
