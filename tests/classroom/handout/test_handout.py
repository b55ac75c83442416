import json
import os
import re
import runpy
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from support.notebooks import ROOT
from warplab.classroom.assignment import whole_labs
from warplab.classroom.handout.contents import handout_texts
from warplab.classroom.handout.guards import Guard
from warplab.classroom.handout.handin import check_handin
from warplab.classroom.handout.record import find_handout
from warplab.classroom.handout.redaction import MARK
from warplab.classroom.handout.writing import write_handout
from warplab.classroom.settings.reading import load_assignment
from warplab.cli import main
from warplab.course.catalogue import current_catalogue
from warplab.course.ladder import Rung
from warplab.course.notebooks.source import LabSource

OWN_LAB = ROOT / "docs/teaching/own-lab/40_saxpy.py"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def code_of(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def test_the_wheel_works_alone_and_says_what_it_lacks(tmp_path):
    assert main(["assign", "6", "7", str(OWN_LAB), "--out", str(tmp_path / "hw")]) == 0
    seed = re.search('seed = "(.+)"', (tmp_path / "hw/assignment.toml").read_text())[1]
    zipfile.ZipFile(tmp_path / "hw/handout.zip").extractall(given := tmp_path / "given")
    zipfile.ZipFile(*given.glob("*.whl")).extractall(site := tmp_path / "site")
    files = [path for path in [*given.iterdir(), *site.rglob("*")] if path.is_file()]
    assert not any(seed.encode() in path.read_bytes() for path in files)
    assert sorted(os.listdir(site / "warplab/answers")) == ["__init__.py", "handout.json"]
    assert list(site.glob("*.data/data/share/jupyter/labextensions/warplab/static/cuda.js"))

    opening = code_of(given / "40_saxpy.ipynb")[:5]
    hints = 'wl.hint("saxpy.bytes"), wl.hint("matmul.naive", 3), wl.hint("matmul.cpp")'
    script = "\n".join([*opening, f"print({hints}, wl.ladder('coalesced'), wl.__file__)"])
    script += "\nprint(wl.check('naive.blocks_for', lambda n, size: -(-n // size)))"
    assert (
        "lane * stride"
        not in (site / "warplab/course/labs/lab07_coalescing/exercises.py").read_text()
    )
    assert "12 * length" not in (given / "handout.json").read_text()
    # Away from handout.json, as on Colab.
    run = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert str(site) in run.stdout and "naive.blocks_for: passed" in run.stdout
    assert "leaves out the course's own kernel for: naive, coalesced." in run.stdout
    assert "How many vectors" in run.stdout and run.stdout.count("leaves this hint out") == 2


def test_an_untouched_notebook_runs_without_what_is_left_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Rung, "is_included", False)
    monkeypatch.chdir(tmp_path)
    notebooks, _ = handout_texts(whole_labs(["06", "07"]))
    (notebook := tmp_path / "07.ipynb").write_text(notebooks["07_coalescing.ipynb"])
    (tmp_path / "07.py").write_text("\n".join(code_of(notebook)).replace("= 4096", "= 64"))
    summary = runpy.run_path("07.py")["summary"]
    assert set(summary.as_dict()["exercises"].values()) == {"not started"}
    said = capsys.readouterr().out
    assert "leaves out the course's own kernel" in said and "waits for your earlier answers" in said
    assert "if ladder.results:" in notebooks["06_naive_matmul.ipynb"]


def test_code_waits_for_a_table_that_waiting_code_fills():
    cells = [
        "times = {}\ndef report(f):\n    times[f.__name__] = f()",
        f"def mine():\n    # {MARK}\n    raise NotImplementedError",
        "report(mine)\nother = 1",
        "best = min(times.values())",
    ]
    code = "\n".join(map(Guard(), cells))
    exec(code, names := {"PASTED": False})
    assert "other" in names and "best" not in names
    exec(code.replace("raise NotImplementedError", "return 3"), names := {"PASTED": True})
    assert names["best"] == 3


def test_a_teachers_own_lab_is_set_and_graded(tmp_path, capsys):
    assert main(["assign", str(OWN_LAB), "--out", str(tmp_path)]) == 0
    edit(settings := tmp_path / "assignment.toml", '"saxpy.kernel" = 1', '"saxpy.kernel" = 3')
    settings.write_text(re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", settings.read_text()))
    assert main(["assign", str(settings)]) == 0
    given = find_handout(tmp_path / "handout").assignment
    assert replace(given, checks={}) == replace(load_assignment(settings), checks={})

    notebook = tmp_path / "handout/40_saxpy.ipynb"
    assert "a * x[i]" not in notebook.read_text()
    document = json.loads(notebook.read_text())
    solved = [c.text for c in LabSource.read(OWN_LAB).version(solved=True) if "def " in c.text]
    stubs = [cell for cell in document["cells"] if "Your code here" in "".join(cell["source"])]
    for cell, text in zip(stubs, solved, strict=True):
        cell["source"] = text.replace("3 * 4", "2 * 4")
    notebook.write_text(json.dumps(document).replace("*Your answer.*", "Memory."))
    capsys.readouterr()
    assert main(["check-handin", str(notebook)]) == 1
    said = capsys.readouterr().out
    assert re.search(r"saxpy.kernel +passed +3 of 3", said)
    assert re.search(r"bottleneck +answered", said)
    assert "The result has to be written too." in said and "has no student id" in said
    assert said.endswith("3 of 4 points.\n") and "raised" not in said

    before = notebook.read_bytes(), settings.read_bytes()
    assert main(["assign", str(OWN_LAB), "--out", str(tmp_path)]) == 2
    assert "somebody has changed" in capsys.readouterr().err
    assert main(["assign", "07", "--out", str(tmp_path)]) == 2
    assert "already sets lab 40" in capsys.readouterr().err
    assert (notebook.read_bytes(), settings.read_bytes()) == before

    with pytest.raises(ValueError, match="is lab 07, and what is set is lab 40"):
        check_handin([ROOT / "labs/07_coalescing.ipynb"], load_assignment(settings))


def test_only_unchanged_files_of_its_own_are_replaced_or_removed(tmp_path):
    write_handout({"README.md": b"1", "old.whl": b"1", "kept.txt": b"1"}, tmp_path)
    (kept := tmp_path / "handout/kept.txt").write_text("mine")
    assert write_handout({"README.md": b"2", "new.whl": b"2"}, tmp_path) == [kept]
    assert zipfile.ZipFile(tmp_path / "handout.zip").namelist() == ["README.md", "new.whl"]
    (tmp_path / "handout/README.md").write_text("mine")
    with pytest.raises(ValueError, match="README"):
        write_handout({"README.md": b"3", "new.whl": b"3"}, tmp_path)
    assert (tmp_path / "handout/new.whl").read_bytes() == b"2"


def test_a_student_is_told_the_variant_that_the_grader_draws(tmp_path):
    assignment = replace(whole_labs(["07"]), variant_key="synthetic")
    (notebook := tmp_path / "07.ipynb").write_text(*handout_texts(assignment)[0].values())
    (draw,) = (cell for cell in code_of(notebook) if "draw_variant(" in cell)
    for student in ("student-01", "student-02", "Étudiante 03"):
        exec(draw, {"STUDENT_ID": student})
        graded = assignment.for_student(student).exercise("matmul.coalesced")
        assert current_catalogue().variants["matmul.coalesced"] is graded
