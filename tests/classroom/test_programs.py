"""A teacher's own lab with CUDA cells: its handout, and grading from cells and from .cu files."""

import csv
import json
from pathlib import Path

import pytest

import warplab as wl
from support.kernels import whole_program
from support.kernels.whole_program import SOURCE
from warplab.classroom.evidence import files, programs
from warplab.classroom.evidence.collecting import collect
from warplab.classroom.job import grade_one
from warplab.classroom.records import Limits, Notebook, Submission
from warplab.classroom.sandbox.bubblewrap import find_isolation
from warplab.classroom.settings.reading import load_assignment
from warplab.classroom.student_assignment import StudentAssignment
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student, one_submission
from warplab.cli import main
from warplab.compiler.programs import nvcc
from warplab.course.notebooks.source import LabSource, LabSourceError
from warplab.errors import CompileError

LAB = f'''# %% [markdown]
# # 41 · Squares

# %%
import numpy as np
import warplab as wl

wl.setup()

# %%
wl.cuda_cell(r"""%%cuda
int main() {{ no answer needs this }}
""")

# %%
twice = wl.cuda_cell(r"""%%cuda
__global__ void twice(const float* x, float* y, int n) {{
    // BEGIN SOLUTION
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
    // END SOLUTION
}}
""")

# %%
wl.check("squares.kernel", lambda x, y: twice((4,), (64,), (x, y, np.int32(x.size))))

# %%
program = wl.cuda_cell(r"""%%cuda --name program --args 4
// BEGIN SOLUTION
{SOURCE}// END SOLUTION
""")

# %%
wl.check("squares.program", program)
'''
CHECKS = f"""{Path(whole_program.__file__).read_text()}
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem
from warplab.runtime.recording import ArraySpec

x, y = (ArraySpec(name, (200,), "float32") for name in "xy")
LAB = "41"
EXERCISES = [KernelExercise("squares.kernel", [Problem([x], y, lambda x: 2 * x)]), SQUARES]
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "41_squares.py").write_text(LAB)
    (folder / "41_squares_checks.py").write_text(CHECKS)
    assert main(["assign", str(folder / "41_squares.py"), "--out", str(folder / "hw")]) == 0
    return folder / "hw/assignment.toml"


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def notebook(*cells):
    cells = [{"cell_type": "code", "source": source, "metadata": {}} for source in cells]
    return json.dumps({"nbformat": 4, "metadata": {}, "cells": cells})


def solved():
    cells = LabSource.parse("41_squares", LAB).version(solved=True)
    return [cell.text for cell in cells if cell.kind == "code"]


def test_the_handout_has_real_cuda_cells_with_stubs(settings):
    cells = json.loads(next(settings.parent.rglob("41_squares.ipynb")).read_bytes())["cells"]
    stub = "%%cuda --name program --args 4\n// Your code here: about 21 lines."
    assert stub in ["".join(cell["source"]) for cell in cells]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("twice =", "other =", "must start with `twice = "), ("twice =", "x = 1\ntwice =", "alone")],
)
def test_a_source_that_would_differ_from_its_notebook_is_refused(old, new, message):
    with pytest.raises(LabSourceError, match=message):
        LabSource.parse("41_squares", LAB.replace(old, new))


def test_a_cell_and_a_bare_file_are_graded(settings, tmp_path):
    # It would pass by itself, but it looks for what it must not see, and reports any find.
    prying = f'if (fopen("{settings}", "r")) return 9;\n    int n =' * bool(
        find_isolation().program
    )
    bare = SOURCE.replace("int n =", prying or "int n =").replace("<cstdlib>", '"own.h"')
    texts = {
        "ada_1_100_41_squares.ipynb": notebook(*solved()),
        "bo_2_101_squares-1.cu": bare.replace(
            "check(cudaMalloc(&d, 4 * n))", "cudaMalloc(&d, 4*n)"
        ),
        "bo_2_102_own.h": "#include <cstdlib>",
    }
    folder, out = write(tmp_path / "class", texts), tmp_path / "out"
    assert main(["grade", str(folder), "--assignment", str(settings), "--out", str(out)]) == 0
    with open(out / "grades.csv", encoding="utf-8-sig", newline="") as file:
        rows = {row["student"]: (row["status"], row["score"]) for row in csv.DictReader(file)}
    assert rows == {"ada": ("graded", "2"), "bo": ("graded", "0")}
    assert "A failed cudaMalloc is not reported." in (out / "summary.html").read_text()
    assert any("x[i] *= x[i]" in page.read_text() for page in out.rglob("bo*.html"))


def test_the_notebook_leaves_only_source_and_the_run_gets_only_inputs(settings, tmp_path):
    assigned = load_assignment(settings).for_student(None)
    collect(Notebook("a.ipynb", "41", [*solved(), "program()"]), assigned, tmp_path)
    assert files.notes(tmp_path) == []
    ((_, orders, _),) = programs.to_run(tmp_path, assigned)
    orders.write(tmp_path)
    total = whole_program.expected(orders.cases[0]).split()[-1]
    assert total not in (tmp_path / "orders.json").read_text()

    forged = {"program": {"files": {"../a.cu": SOURCE}, "flags": []}}
    files.answer_file(tmp_path, "squares.program").write_bytes(files.to_bytes(forged))
    assert list(programs.to_run(tmp_path, assigned)) == []


def test_whose_each_bare_file_is(settings, tmp_path):
    texts = {
        "ada/squares.cu": SOURCE,
        "bo/squares.cu": SOURCE,
        "bo/41_squares.ipynb": notebook('STUDENT_ID = "b123"', *solved()),
        "cy.cu": SOURCE,
        "di/main.cu": f'// STUDENT_ID = "d456"\n{SOURCE}',
        "ed.cu": "__global__ void k() {}",
        "Fay Li_7_assignsubmission_file/my answer.cu": SOURCE,
    }
    assignment = load_assignment(settings)
    found = by_student(read_hand_ins([write(tmp_path, texts)], assignment), assignment)
    cells = {each.student: [len(n.code) for n in each.notebooks] for each in found}
    assert cells == {"ada": [2], "b123": [9], "cy": [2], "d456": [2], "ed": [], "Fay Li": [2]}
    assert "ed.cu has no main function" in found[4].reason
    assert one_submission(tmp_path / "ada", "student", assignment).outcome == "graded"


@pytest.mark.parametrize("has_nvcc", [True, False])
def test_a_notebook_with_an_extension_gets_the_graders_nvcc_or_no_score(has_nvcc, monkeypatch):
    code = f"""import subprocess, warplab as wl  # as torch.utils.cpp_extension does
assert wl.nvcc_command() == {wl.nvcc_command()!r}
subprocess.run([*wl.nvcc_command(), "--version"], check=True)
wl.check("tiling.loads", lambda tile: 2 / tile)"""

    def missing():
        raise CompileError("nvcc is not installed.")

    if not has_nvcc:
        monkeypatch.setattr(nvcc, "compiler_versions", missing)
    submission = Submission("a", "a", [Notebook("a.ipynb", "09", [code])])
    result = grade_one(submission, StudentAssignment("T4", ("tiling.loads",)), Limits())
    assert (result.outcome, result.notes) == ("graded", []) or not has_nvcc
    assert (result.outcome == "machine error") == (not has_nvcc)
