"""Exercises and goals, by lab. Their names are permanent: notebooks and grades refer to them."""

import difflib
import importlib
import os
import pkgutil
from types import ModuleType

from warplab.course import labs
from warplab.course.goal import Goal
from warplab.course.verdict import Exercise


def _exercises_of(lab: str) -> ModuleType:
    package = importlib.import_module(f"{labs.__name__}.{lab}")
    # The grader gives a student's process copies of the modules, without the formulas that are set.
    if sealed := os.environ.get("WARPLAB_SEALED_CHECKS"):
        package.__path__.insert(0, os.path.join(sealed, lab))
    return importlib.import_module(f"{package.__name__}.exercises")


MODULES = [_exercises_of(m.name) for m in pkgutil.iter_modules(labs.__path__) if m.name != "shared"]

LABS: dict[str, list[Exercise]] = {
    module.LAB: list(module.EXERCISES) for module in sorted(MODULES, key=lambda m: m.LAB)
}
EXERCISES = {exercise.name: exercise for lab in LABS.values() for exercise in lab}
GOALS: dict[str, list[Goal]] = {module.LAB: getattr(module, "GOALS", []) for module in MODULES}


def find_exercise(name: str) -> Exercise:
    if isinstance(name, str) and name in EXERCISES:
        return EXERCISES[name]
    (nearest,) = difflib.get_close_matches(str(name), EXERCISES, n=1, cutoff=0)
    raise ValueError(f"There is no exercise called {name!r}. Did you mean {nearest!r}?")


def find_goal(name: str) -> Goal:
    goals = {goal.name: goal for lab in GOALS.values() for goal in lab}
    if isinstance(name, str) and name in goals:
        return goals[name]
    (nearest,) = difflib.get_close_matches(str(name), goals, n=1, cutoff=0)
    raise ValueError(f"There is no goal called {name!r}. Did you mean {nearest!r}?")
