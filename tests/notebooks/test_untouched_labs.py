"""An untouched lab runs from top to bottom, and prints what its expected copy does."""

import re

import nbformat
import pytest

from support.notebooks import EXPECTED, LABS, ROOT, assert_grader_says, code_cells, nbval
from warplab.course.catalogue import COURSE

REFRESH = "If the change is meant, run `make expected`."


@pytest.mark.parametrize("lab", LABS)
def test_the_expected_copy_has_the_labs_code_alone_and_no_check_is_started(lab):
    cells = nbformat.read(EXPECTED / f"{lab}.ipynb", 4).cells
    code = code_cells(nbformat.read(ROOT / f"labs/{lab}.ipynb", 4))
    assert [cell.source for cell in cells] == [cell.source for cell in code], REFRESH

    outputs = [output for cell in cells for output in cell.outputs]
    assert all(output.output_type != "error" for output in outputs)
    text = "\n".join(output.data["text/plain"] for output in outputs if "data" in output)
    verdicts = dict(re.findall(r"(?m)^(\w+\.\w+): (.*)$", text))
    assert verdicts == dict.fromkeys(COURSE.labs[lab[:2]].exercises, "not started")


@pytest.mark.parametrize("lab", LABS)
def test_the_untouched_lab_prints_what_is_expected(untouched, lab):
    outcome = untouched.result()
    assert outcome.exit_code == 0, f"{outcome.output[-4000:]}\n{REFRESH}"
    assert f"{len(nbformat.read(EXPECTED / f'{lab}.ipynb', 4).cells)} passed" in outcome.output
    assert_grader_says("not started", outcome, lab)


def test_nbval_fails_when_a_verdict_changes(tmp_path):
    notebook = nbformat.read(EXPECTED / "06_naive_matmul.ipynb", 4)
    first_check = next(n for n, cell in enumerate(notebook.cells) if "wl.check(" in cell.source)
    notebook.cells = notebook.cells[: first_check + 1]
    notebook.cells[-1].source = notebook.cells[-1].source.replace("pass", "return 1")
    nbformat.write(notebook, tmp_path / "changed.ipynb")

    outcome = nbval(tmp_path / "changed.ipynb")
    assert outcome.exit_code == 1
    assert "1 failed" in outcome.output
    assert "naive.least_seconds: failed" in outcome.output
