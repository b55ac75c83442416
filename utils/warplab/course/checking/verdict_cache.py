"""Tell whether an answer still asks the GPU for exactly what it did when it was judged."""

from collections.abc import Callable

from warplab.course.kernel_exercise import KernelExercise
from warplab.course.verdict import Exercise
from warplab.runtime.backend import current
from warplab.runtime.replay.later_calls import without_addresses


def fingerprint(exercise: Exercise, answer: Callable[..., object]) -> object | None:
    """All that a verdict on the answer rests on, or None if that cannot be told.

    The function's identity would not do: in a notebook, the kernels and constants that it names can
    be defined again while it stays the same.
    """
    # Another judge may look at more than the recordings.
    if not isinstance(exercise, KernelExercise) or type(exercise).judge is not KernelExercise.judge:
        return None
    try:
        recordings = exercise.recordings(answer)
    except (Exception, SystemExit):
        return None
    return current().gpu, current().backend, [without_addresses(each) for each in recordings]
