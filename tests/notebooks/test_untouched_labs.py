"""An untouched lab runs from top to bottom, and prints what its expected copy does."""

import re

import nbformat
import pytest

from support.notebooks import (
    EXPECTED,
    LABS,
    ROOT,
    gradable_exercises,
    graded_checks,
    nbval,
    two_at_a_time,
)
from warplab.course.catalogue import LABS as EXERCISES

REFRESH = "If the change is meant, run `make expected`."


@pytest.fixture(scope="module")
def runs_and_scores():
    with graded_checks() as scores:
        runs = two_at_a_time(lambda name: nbval(EXPECTED / f"{name}.ipynb"), LABS)
    return runs, scores


@pytest.fixture(scope="module")
def runs(runs_and_scores):
    return runs_and_scores[0]


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", LABS)
def test_the_expected_copy_has_the_labs_code(name):
    lab, expected = (code_cells(folder / f"{name}.ipynb") for folder in (ROOT / "labs", EXPECTED))
    assert [cell.source for cell in expected] == [cell.source for cell in lab], REFRESH


@pytest.mark.parametrize("name", LABS)
def test_it_prints_what_is_expected(runs, name):
    assert runs[name].returncode == 0, f"{runs[name].stdout[-4000:]}\n{REFRESH}"
    assert f"{len(code_cells(EXPECTED / f'{name}.ipynb'))} passed" in runs[name].stdout


@pytest.mark.parametrize("name", LABS)
def test_every_check_says_not_started(name):
    outputs = [output for cell in code_cells(EXPECTED / f"{name}.ipynb") for output in cell.outputs]
    assert all(output.output_type != "error" for output in outputs)
    text = "\n".join(output.data["text/plain"] for output in outputs if "data" in output)
    verdicts = dict(re.findall(r"(?m)^(\w+\.\w+): (.*)$", text))
    assert verdicts == {exercise.name: "not started" for exercise in EXERCISES[name[:2]]}


def test_grading_gives_the_untouched_labs_no_marks(runs_and_scores):
    assert runs_and_scores[1] == dict.fromkeys(gradable_exercises(), 0.0)


def test_nbval_fails_when_a_verdict_changes(tmp_path):
    notebook = nbformat.read(EXPECTED / "06_naive_matmul.ipynb", 4)
    first_check = next(n for n, cell in enumerate(notebook.cells) if "wl.check(" in cell.source)
    notebook.cells = notebook.cells[: first_check + 1]
    notebook.cells[-1].source = notebook.cells[-1].source.replace("pass", "return 1")
    nbformat.write(notebook, tmp_path / "changed.ipynb")

    run = nbval(tmp_path / "changed.ipynb")
    assert run.returncode == 1
    assert "1 failed" in run.stdout
    assert "naive.least_seconds: failed" in run.stdout
