"""The course's promise: solutions pass their checks and goals, and each rung beats the last."""

import copy

import nbformat
import pytest

from support.notebooks import (
    LABS,
    ROOT,
    SIZE,
    gradable_exercises,
    graded_checks,
    run_solution,
    two_at_a_time,
)
from warplab.course.catalogue import LABS as EXERCISES
from warplab.course.ladder import RUNGS
from warplab.course.summary import broken_promises


@pytest.fixture(scope="module")
def runs():
    with graded_checks() as scores:
        summaries = two_at_a_time(run_solution, [ROOT / f"solutions/{name}.ipynb" for name in LABS])
    return list(summaries.values()), scores


@pytest.fixture(scope="module")
def every_summary(runs):
    return runs[0]


@pytest.fixture(scope="module")
def summaries(every_summary):
    """Of the labs that add a rung."""
    return [summary for summary in every_summary if "rung" in summary]


def test_every_check_passes_and_each_rung_beats_the_last(every_summary):
    assert broken_promises(every_summary) == []


def test_grading_gives_the_solutions_full_marks(runs):
    assert runs[1] == dict.fromkeys(gradable_exercises(), 1.0)


def test_every_lab_past_the_ladder_reports_a_gain(every_summary):
    with_gains = [summary["lab"] for summary in every_summary if summary.get("goals")]
    assert with_gains == [name[:2] for name in LABS if name >= "18"]


def test_each_solution_reports_its_own_rung_and_exercises(every_summary, summaries):
    assert [summary["rung"]["name"] for summary in summaries] == [rung.name for rung in RUNGS]
    assert {summary["rung"]["size"] for summary in summaries} == {SIZE}
    for summary in every_summary:
        assert set(summary["exercises"]) == {e.name for e in EXERCISES[summary["lab"]]}


@pytest.mark.parametrize("position", range(1, len(RUNGS)))
def test_a_rung_with_its_predecessors_time_breaks_the_promise(summaries, position):
    changed = copy.deepcopy(summaries[: position + 1])
    last, before = changed[-1]["rung"], changed[-2]["rung"]
    last["seconds"] = (before if before["gpu"] == last["gpu"] else last["predecessor"])["seconds"]
    above, below = RUNGS[position].name, RUNGS[position - 1].name
    assert broken_promises(changed) == [f"{above} takes 100% of the time of {below}"]


def test_a_solution_that_hands_in_its_predecessor_breaks_the_promise(summaries, tmp_path):
    notebook = nbformat.read(ROOT / "solutions/07_coalescing.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if "def matmul(" in cell.source)
    cell.source += "\n\nmatmul = naive_matmul"
    nbformat.write(notebook, tmp_path / "replaced.ipynb")
    assert broken_promises([summaries[0], run_solution(tmp_path / "replaced.ipynb")]) == [
        "matmul.coalesced: right, but over budget",
        "lab 07 timed no rung",
    ]


@pytest.mark.parametrize(("key", "other"), [("gpu", "other"), ("size", 2048), ("kind", "other")])
def test_times_of_different_kinds_are_never_compared(summaries, key, other):
    changed = copy.deepcopy(summaries[:2])
    changed[1]["rung"][key] = other
    assert broken_promises(changed) == ["coalesced and naive were not timed alike"]
