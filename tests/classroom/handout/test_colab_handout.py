import json

import pytest

from support.colab_stand_in import as_colab_saves, package_in, pretend_to_be_colab
from support.notebooks import ROOT
from warplab.classroom.handout import create, handin, student
from warplab.classroom.handout.cells import handout_cells
from warplab.classroom.handout.record import Handout, read_handout
from warplab.classroom.notebooks import read_notebook
from warplab.classroom.settings.reading import load_assignment
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student, one_submission
from warplab.cli import main
from warplab.course.notebooks import bundled
from warplab.course.notebooks.source import LabSource

SETTINGS = """\
version = 1
labs = ["07", "40_saxpy.py"]
variants = true
seed = "a seed that only the teacher knows"
[points]
"matmul.coalesced" = 2
"saxpy.bytes" = 1
"""
NAME = "07_coalescing.ipynb"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hw")
    for path in ROOT.glob("docs/teaching/own-lab/*.py"):
        (folder / path.name).write_text(path.read_text())
    (folder / "assignment.toml").write_text(SETTINGS)
    assert main(["assign", str(folder), "--colab"]) == 0
    return folder


def saved(folder, name=NAME):
    text = (folder / "handout" / name).read_text()
    return as_colab_saves(json.loads(text.replace('STUDENT_ID = \\"\\"', 'STUDENT_ID = \\"zoe\\"')))


def test_each_notebook_carries_the_assignment_and_not_its_seed(folder):
    for name in (NAME, "40_saxpy.ipynb"):
        package = package_in("".join(saved(folder, name)["cells"][0]["source"]))
        assert (
            package["warplab/answers/handout.json"]
            == (folder / "handout/handout.json").read_bytes()
        )
        assert not any(b"only the teacher knows" in data for data in package.values())


def test_the_grader_gets_the_code_of_a_plain_handout_and_none_of_the_first_cell(folder, tmp_path):
    for name in (NAME, "40_saxpy.ipynb"):
        (tmp_path / f"Copy_of_{name}").write_text(json.dumps(saved(folder, name), indent=2))
    (tmp_path / "copy_of_07_coalescing.py").write_text("print()")
    assignment = load_assignment(folder)
    found = by_student(read_hand_ins([tmp_path], assignment), assignment)
    submissions = {each.student: each for each in found}
    first, second = submissions["zoe"].notebooks
    assert (first.lab, second.lab) == ("07", "40")
    source, handout = (
        LabSource.read(ROOT / "solutions/07_coalescing.py"),
        Handout(assignment, {"07": NAME, "40": "40_saxpy.ipynb"}, {}),
    )
    plain = [cell.text for cell in handout_cells(source, handout, []) if cell.kind == "code"]
    assert first.code[:2] == ("", 'STUDENT_ID = "zoe"') and first.code[2:4] == tuple(plain[1:3])
    assert len(first.code) == len(plain) + 1
    assert any("Download .ipynb" in each.reason for each in submissions.values())


def test_what_a_student_adds_around_the_first_cell_still_counts(folder):
    notebook = saved(folder)
    cell = notebook["cells"][0]
    ticked = "".join(cell["source"]).replace("USE_DRIVE = False", "USE_DRIVE = True")
    cell["source"] = f"above = 1\n{ticked}\nbelow = 2".replace("\n", "\r\n")
    assert read_notebook(NAME, json.dumps(notebook).encode()).code[0] == "above = 1\n\nbelow = 2"


def test_the_last_cell_checks_the_notebook_that_is_open(folder, monkeypatch, capsys, tmp_path):
    def check_handin(paths, assignment):
        return handin.Handin(read_notebook(NAME, paths[0].read_bytes()).student_id, True)

    monkeypatch.setattr(handin, "check_handin", check_handin)
    monkeypatch.setattr(student, "in_notebook", lambda: True)
    monkeypatch.chdir(tmp_path)
    (record := tmp_path / "handout.json").write_bytes(
        (folder / "handout/handout.json").read_bytes()
    )
    for page, said in [(saved(folder), "zoe\n"), (None, "upload it under Files.\n")]:
        pretend_to_be_colab(monkeypatch, page=page)
        student.check_saved(NAME, read_handout(record).code)
        assert capsys.readouterr().out.endswith(said)


def test_a_student_with_two_versions_is_not_told_of_the_teachers_flag(folder, tmp_path):
    (tmp_path / NAME).write_text(text := json.dumps(saved(folder)))
    (tmp_path / f"Copy of {NAME}").write_text(text.replace("Your code here", "Mine"))
    submission = one_submission(tmp_path, "zoe", load_assignment(folder))
    assert submission.outcome == "duplicate"
    assert "Hand in only one." in submission.reason and "--skip" not in submission.reason


def test_the_course_never_replaces_a_handout(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bundled, "lab_sources", lambda: [ROOT / "solutions/07_coalescing.py"])
    (tmp_path / NAME).write_bytes(handout := (folder / "handout" / NAME).read_bytes())
    assert main(["colab", str(tmp_path)]) == 2
    assert "is a handout" in capsys.readouterr().err
    assert main(["init", str(tmp_path)]) == 0
    assert "they are handouts" in capsys.readouterr().out
    assert (tmp_path / NAME).read_bytes() == handout


def test_a_handout_for_colab_stays_so_when_it_is_made_again(folder, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(create, "handout_files", lambda _, for_colab: asked.append(for_colab))
    monkeypatch.setattr(create, "require_not_started", lambda assignment, files: None)
    monkeypatch.setattr(create, "write_handout", lambda files, out: [])
    assert "for Colab, like the last" in create.assign_settings(folder)
    assert "Colab" not in create.assign_settings(folder, tmp_path)
    assert asked == [True, False]
