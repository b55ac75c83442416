"""What `warplab assign` makes of a teacher's own lab and GPU file."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support.notebooks import ROOT
from warplab.classroom.assignment import whole_labs
from warplab.classroom.job import grade_one
from warplab.classroom.records import Notebook, Submission
from warplab.classroom.settings.reading import load_assignment
from warplab.cli import main
from warplab.course.notebooks.source import LabSource

OWN_LAB = ROOT / "docs/teaching/own-lab/40_saxpy.py"
TEXT = OWN_LAB.read_text()
ANSWER = "return 3 * 4 * length"
BLOCK = f"    # BEGIN SOLUTION\n    {ANSWER}\n    # END SOLUTION\n"
A10 = """\
name = "A10"
compute_capability = "8.6"
sms = 72
clock_mhz = 1695
dram_gb = 24
dram_peak_gbps = 600
l2_mib = 6
power_watts = 150
"""


def assign(folder, text):
    shutil.copy(OWN_LAB.with_name("40_saxpy_checks.py"), folder)
    (folder / OWN_LAB.name).write_text(text)
    return main(["assign", str(folder / OWN_LAB.name), "--out", str(folder / "hw")])


@pytest.mark.parametrize(
    "marker", ["# {} solution", "### {} SOLUTION", "#{}_Solution:", "##  {}  SOLUTION ##"]
)
def test_other_spellings_of_a_marker_are_understood(marker):
    text = TEXT.replace("# BEGIN SOLUTION", marker.format("Begin"))
    text = text.replace("# END SOLUTION", marker.format("END"))
    assert LabSource.parse("40", text) == LabSource.parse("40", TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT.replace(BLOCK, f"    {ANSWER}  # SOLUTION\n"), "hides nothing"),
        (TEXT.replace(BLOCK, f"    {ANSWER}  # solution no prompt\n"), "hides nothing"),
        (TEXT.replace(BLOCK, f"    # Begin solution\n    {ANSWER}\n"), "hides nothing"),
        (TEXT.replace(" SOLUTION", " SOLUTOIN"), "hides nothing"),
        (TEXT.replace("BEGIN SOLUTION", "Solution starts here"), "hides nothing"),
        (TEXT + '\n# %% tags=["solution"]\nx = 12\n', "a tag hides nothing"),
        (TEXT + "\n# %% [markdown]\n# <!-- BEGIN SOLUTION -->\n# Twelve.\n", "in a text cell"),
        (TEXT + "\n# %% [markdown]\n# **Solution:**\n# Twelve.\n", "in a text cell"),
        (TEXT + f"\n# %% [markdown]\n# Write `{ANSWER}`.\n", "quotes the answer to saxpy.bytes"),
        (TEXT.replace(BLOCK, f"    {ANSWER}\n"), "saxpy.bytes already earns points"),
    ],
    ids=range(10),
)
def test_a_lab_that_shows_an_answer_is_refused_and_leaves_nothing(tmp_path, capsys, text, cause):
    assert assign(tmp_path, text) == 2
    assert cause in capsys.readouterr().err
    assert not list((tmp_path / "hw").iterdir())


def test_wrong_code_is_given_out_only_if_it_is_marked_as_faulty(tmp_path, capsys):
    text = TEXT.replace(BLOCK, "    return length\n")
    assert assign(tmp_path, text) == 2
    assert "saxpy.bytes is failed" in capsys.readouterr().err
    assert (
        assign(tmp_path, text.replace("%%\ndef bytes", '%% faulty="saxpy.bytes"\ndef bytes')) == 0
    )


def test_a_course_lab_that_shows_its_answer_after_an_edit_is_refused(tmp_path, capsys, monkeypatch):
    text = (ROOT / "solutions/00_start_here.py").read_text()
    (edited := tmp_path / "00_start_here.py").write_text(re.sub(".* SOLUTION\n", "", text))
    monkeypatch.setattr("warplab.classroom.settings.labs.lab_sources", lambda: [edited])
    assert main(["assign", "00", "--out", str(tmp_path / "hw")]) == 2
    assert "start.square already earns points" in capsys.readouterr().err


def test_a_gpu_file_reaches_the_student_and_the_grader_without_its_path(tmp_path):
    (file := tmp_path / "a10.toml").write_text(A10)
    command = ["assign", "07", "--gpu", str(file), "--out", str(out := tmp_path / "hw")]
    assert main([*command, "--colab", "--gradescope"]) == 0
    assert whole_labs(["07"], str(file)).gpu == "A10"
    file.unlink()
    for path in [out / "assignment.toml", *(out / "handout").iterdir()]:
        assert str(tmp_path).encode() not in path.read_bytes()

    # As on Colab, there is only the package.
    zipfile.ZipFile(*(out / "handout").glob("*.whl")).extractall(site := tmp_path / "site")
    cells = json.loads((out / "handout/07_coalescing.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"][1:]
    last = next(number for number, text in enumerate(code) if "wl.setup(" in text)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    script = [sys.executable, "-c", "\n".join(code[: last + 1])]
    said = subprocess.check_output(script, cwd=tmp_path, env=environment, text=True)
    assert "emulating the A10" in said

    zipfile.ZipFile(out / "autograder.zip").extractall(tmp_path / "source")
    assignment = load_assignment(tmp_path / "source/assignment")
    assert assignment == load_assignment(out) and assignment.gpu == "A10"
    notebook = Notebook("a", "07", ["import warplab as wl\nraise OSError(wl.current_gpu().sms)"])
    submission, assigned = Submission("a", "a", [notebook]), assignment.for_student("a")
    result = grade_one(submission, assigned, assignment.limits, trusted=True)
    assert result.outcome == "graded" and "OSError: 72" in result.notes[0]
