"""`help()` explains each public name, and each class that a teacher's own lab uses."""

import inspect

import pytest

import warplab as wl
from warplab.course.budgets import Budget, Requirement
from warplab.course.goal import Goal
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.placement_exercise import PlacementExercise
from warplab.course.problems import Problem
from warplab.course.table_exercise import TableExercise
from warplab.course.trial_exercise import Near, Trial, TrialExercise
from warplab.course.value_exercise import ValueExercise
from warplab.runtime.recording import ArraySpec

EXERCISES = [KernelExercise, PlacementExercise, TableExercise, TrialExercise, ValueExercise]
THEIR_PARTS = [ArraySpec, Budget, Goal, Near, Problem, Requirement, Trial]
PUBLIC = [*(getattr(wl, name) for name in wl.__all__), wl.RawKernel.__call__]


def parameters_of(public):
    if inspect.isclass(public):
        public = public.__init__
    # An exception with no __init__ of its own has Python's, which is not a function.
    names = inspect.signature(public).parameters if inspect.isfunction(public) else ()
    return [name for name in names if name != "self"]


@pytest.mark.parametrize(
    "public", [*PUBLIC, *EXERCISES, *THEIR_PARTS], ids=lambda each: each.__qualname__
)
def test_a_docstring_names_each_parameter_in_backticks(public):
    assert public.__doc__
    assert [name for name in parameters_of(public) if f"`{name}`" not in public.__doc__] == []
