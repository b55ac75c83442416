"""Which exercises can be graded: those whose verdict rests on nothing but plain data."""

from dataclasses import is_dataclass
from typing import Any

import numpy as np

from warplab.classroom.evidence.json_codec import encode, is_opaque
from warplab.classroom.evidence.lab_checks import expression_of
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.lab01_measuring.timer_exercise import TimerExercise
from warplab.course.labs.lab02_first_kernels.transfer_exercise import ChainExercise, SharingExercise
from warplab.course.labs.lab14_feeding_tensor_cores.swizzle_exercise import PieceSwizzleExercise
from warplab.course.labs.lab16_hopper.exercises import DescriptorExercise
from warplab.course.labs.lab18_inside_pytorch.traffic_exercise import TrafficExercise
from warplab.course.labs.lab20_fusion.operator_exercise import OperatorExercise
from warplab.course.labs.lab25_streams.stream_exercise import (
    EnqueueExercise,
    PipelineExercise,
    RingExercise,
)
from warplab.course.labs.lab26_llm_inference.token_exercises import (
    CachedExercise,
    SpeculationExercise,
)
from warplab.course.labs.lab27_many_gpus.worker_exercise import WorkerExercise
from warplab.course.placement_exercise import PlacementExercise
from warplab.course.sealed_exercise import SealedExercise
from warplab.course.table_exercise import TableExercise
from warplab.course.trial_exercise import TrialExercise
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Exercise

_BY_VALUE = (
    ValueExercise,
    SealedExercise,
    TrialExercise,
    TableExercise,
    PlacementExercise,
    PieceSwizzleExercise,
    DescriptorExercise,
)
_WATCHED = {
    (TimerExercise,): "when the answer reads the clock",
    (ChainExercise, SharingExercise): "which copies the answer makes",
    (EnqueueExercise, PipelineExercise, RingExercise): "how the answer's streams overlap",
    (CachedExercise, SpeculationExercise): "how the answer uses a model",
    (TrafficExercise,): "the bytes that PyTorch moves for the answer",
    (OperatorExercise,): "PyTorch's own tests of the operator",
    (WorkerExercise,): "the answer on several processes",
}
_RETURNS_CODE = ("triton.amd_matmul",)
_ONLY_THERE = "which only the student's own process could report"


def why_not_gradable(exercise: Exercise) -> str | None:
    """Completes "It cannot be graded, because ...". None if it can."""
    kind = type(exercise)
    if isinstance(exercise, KernelExercise):
        judging = next(each for each in kind.__mro__ if "judge" in vars(each))
        if "rehearse" in vars(judging) or judging.__module__.startswith("warplab."):
            return None
        return f"{judging.__name__} has a `judge` of its own, and no `rehearse` to go with it"
    for kinds, watched in _WATCHED.items():
        if isinstance(exercise, kinds):
            return f"its check watches {watched}, {_ONLY_THERE}"
    if not any(kind.judge is each.judge for each in _BY_VALUE):
        return f"its check runs the answer in a way of its own, {_ONLY_THERE}"
    if exercise.name in _RETURNS_CODE:
        return "its answer returns code for the check to run, and the grader runs none of it"
    # The course's own are tested, and some of them would import PyTorch.
    if not expression_of(exercise.name) and not all(map(_is_data, _given(exercise))):
        return f"its check passes the answer a function or another live object, {_ONLY_THERE}"
    return None


def _given(exercise: Exercise) -> list[Any]:
    if isinstance(exercise, TrialExercise):
        return [argument for trial in exercise.trials() for argument in trial.arguments]
    return []


def _is_data(argument: Any) -> bool:
    """Or else something whose changes no assessor can depend on."""
    is_frozen = is_dataclass(argument) and argument.__dataclass_params__.frozen  # type: ignore[union-attr]
    if is_frozen or isinstance(argument, np.random.Generator):
        return True
    if isinstance(argument, list | tuple):
        return all(map(_is_data, argument))
    return not is_opaque(encode(argument))
