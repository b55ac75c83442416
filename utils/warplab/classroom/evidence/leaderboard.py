"""The predicted time of a passing rung, at one size for everybody."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from warplab.compiler.kernel import CompiledKernel
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem
from warplab.course.verdict import describe_exception
from warplab.course.verification import LargeProblem, recordings_of, why_replay_is_wrong
from warplab.runtime.recording import Recording, sample_launches

SIZE = 512
"""The side of the square matrices."""


class NotTimed(Exception):
    """Its arguments are the reasons, for the student."""


def _timed_problem(exercise: KernelExercise) -> Problem:
    """The first problem, with every side grown to SIZE."""
    problem = exercise.problems[0]
    *inputs, output = (
        replace(array, shape=(SIZE,) * len(array.shape))
        for array in (*problem.inputs, problem.output)
    )
    return replace(problem, inputs=inputs, output=output)


def record_for_timing(exercise: KernelExercise, answer: Callable[..., Any]) -> list[Recording]:
    """One for each configuration of an autotuner. Empty if it is no rung."""
    is_rung = exercise.name.startswith("matmul.")
    return recordings_of(answer, _timed_problem(exercise)) if is_rung else []


def predicted_seconds(
    exercise: KernelExercise, answer: Callable[..., Any], checked: Collection[CompiledKernel]
) -> float | None:
    """None if it is no rung. Of an autotuner's configurations the fastest counts, as on a GPU.

    Raises NotTimed unless the `checked` kernels give the right result in each.
    """
    try:
        if not (recordings := record_for_timing(exercise, answer)):
            return None
        problem = _timed_problem(exercise)
        if not {call.kernel for each in recordings for call in each.calls} <= set(checked):
            reasons = ["At that size it launches a kernel that the check never saw."]
        elif not (reasons := why_replay_is_wrong(recordings, LargeProblem(problem))):
            # On zeros, a kernel that skips them would look fast.
            inputs = problem.random_inputs(0)
            return min(
                sum(launch.predicted.seconds for launch in sample_launches(recording, inputs))
                for recording in recordings
            )
    except OSError:
        raise
    except Exception as error:
        reasons = [describe_exception(error)]
    raise NotTimed(f"It keeps its marks, but gets no time at {SIZE} × {SIZE}.", *reasons)
