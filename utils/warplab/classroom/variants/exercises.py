"""A rung's exercise, with its shapes and budgets, turned into one of its variants."""

from dataclasses import replace
from functools import cache

import numpy as np

from warplab.classroom.variants.mistakes import mistakes_of
from warplab.classroom.variants.rungs import Layout, Variant, find_variant
from warplab.course.budgets import COALESCED_LOADS, COALESCED_STORES
from warplab.course.catalogue import COURSE
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.shared.tile_budgets import few_conflicts
from warplab.course.problems import Formula, Problem, matmul
from warplab.runtime.recording import ArraySpec

_TURNED_TILE = few_conflicts(
    "Lanes that read down a column of B's tile meet in the same banks. Pad its rows, as in lab 10."
)


def plain_exercise(exercise: str) -> KernelExercise:
    """As the lab has it."""
    found = COURSE.exercise(exercise)
    assert isinstance(found, KernelExercise)
    return found


@cache
def variant_exercise(exercise: str, variant: str) -> KernelExercise:
    """It has the name of the plain exercise, and its answer is also a function of A, B and C."""
    chosen, plain = find_variant(exercise, variant), plain_exercise(exercise)
    problems = list(plain.problems)
    a, b = problems[0].inputs
    if a.shape != b.shape:
        # A misread square matrix gives wrong values that can be explained, and any other a fault.
        side = a.shape[0]
        problems[0] = matmul(side, side, side, a.dtype)
    budgets = list(plain.budgets)
    if COALESCED_LOADS in budgets:
        # With A turned, the loads are coalesced whichever way a warp lies. The stores decide.
        budgets.insert(budgets.index(COALESCED_LOADS) + 1, COALESCED_STORES)
    reminders = list(plain.reminders)
    if exercise == "matmul.registers" and "B" in chosen.layout.turned:
        reminders = [COALESCED_LOADS, _TURNED_TILE]
    varied = [variant_problem(problem, chosen) for problem in problems]
    return replace(plain, problems=varied, budgets=budgets, reminders=reminders, is_one_launch=True)


def variant_problem(plain: Problem, variant: Variant) -> Problem:
    layout = variant.layout
    mistakes = mistakes_of(variant, plain)
    return replace(
        plain,
        inputs=[_laid_out(array, layout) for array in plain.inputs],
        output=_laid_out(plain.output, layout),
        formula=_of_given_arrays(lambda a, b: variant.epilogue.apply(a @ b), layout),
        mistakes={advice: _of_given_arrays(each, layout) for advice, each in mistakes.items()},
    )


def _laid_out(array: ArraySpec, layout: Layout) -> ArraySpec:
    if layout.transposes(array.name):
        return replace(array, shape=array.shape[::-1])
    return replace(array, order="F") if layout.is_column_major(array.name) else array


def _of_given_arrays(formula: Formula, layout: Layout) -> Formula:
    """From a formula of the lab's matrices, to one of the arrays that the variant passes."""

    def turn(name: str, matrix: np.ndarray) -> np.ndarray:
        return matrix.T if layout.transposes(name) else matrix

    return lambda a, b: turn("C", formula(turn("A", a), turn("B", b)))
