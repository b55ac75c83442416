import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from warplab.classroom.gradescope.__main__ import account_ids, grade, is_open_to_all, limits_within
from warplab.classroom.gradescope.packing import needs_pytorch, write_autograder
from warplab.classroom.gradescope.results import results_json
from warplab.classroom.job import SCORING_START_SECONDS
from warplab.classroom.records import Limits, Mark, Result, Submission
from warplab.classroom.settings.labs import source_of
from warplab.classroom.settings.reading import load_assignment
from warplab.classroom.submissions.students import one_submission
from warplab.cli import main
from warplab.course.catalogue import COURSE
from warplab.package_files import PACKAGE

SEED = "a-seed-that-no-student-may-see"
SETTINGS = f"""
version = 1
labs = ["07"]
variants = true
seed = "{SEED}"
[points]
"coalescing.sectors" = 2
"coalescing.lanes" = 3
"matmul.coalesced" = 5
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hw1")
    (folder / "assignment.toml").write_text(SETTINGS)
    assert main(["assign", str(folder / "assignment.toml"), "--gradescope"]) == 0
    return folder


@pytest.fixture
def root(folder):
    """Gradescope's layout. It is open to everybody, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        with zipfile.ZipFile(folder / "autograder.zip") as archive:
            archive.extractall(root / "source")
        shutil.copy(root / "source/run_autograder", root)
        for part in (root, root / "submission", root / "results"):
            part.mkdir(exist_ok=True)
            part.chmod(0o777)
        yield root


def notebook(*cells):
    cells = [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": []} for cell in cells]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})


def read_results(root):
    return json.loads((root / "results/results.json").read_text())


def run_autograder(root, python):
    environment = os.environ | {
        "WARPLAB_PYTHON": python,
        "WARPLAB_SANDBOX": "off",
        "PYTHONPATH": str(PACKAGE.parent),
    }
    subprocess.run(["bash", root / "run_autograder"], env=environment, cwd=root, check=False)
    return read_results(root)


def test_the_zip_carries_the_package_and_no_pytorch(folder):
    with zipfile.ZipFile(folder / "autograder.zip") as archive:
        for script in ("setup.sh", "run_autograder"):
            assert archive.getinfo(script).external_attr >> 16 & 0o111
            subprocess.run(["bash", "-n"], input=archive.read(script), check=True)
        wheel, *others = archive.read("requirements.txt").decode().split()
        installed = zipfile.ZipFile(io.BytesIO(archive.read(wheel.removeprefix("./"))))
    assert others == ["ipython"]
    assert "warplab/classroom/gradescope/__main__.py" in installed.namelist()
    assert "warplab/answers/coalesced.py" not in installed.namelist()
    assert not any(SEED.encode() in installed.read(name) for name in installed.namelist())


def test_pytorch_comes_with_the_labs_that_use_it(folder):
    assignment = load_assignment(folder)
    for lab in COURSE.labs:
        _, source = source_of(lab, {})
        names_it = any(word in source for word in ("import torch", "transformers", "Pretrained"))
        # These use it only on a real GPU.
        uses = names_it and lab not in ("17", "21")
        assert needs_pytorch(replace(assignment, labs={lab: []})) == uses, lab
    assert needs_pytorch(replace(assignment, files={"40_own.py": "import torch"}))


def test_another_file_of_that_name_is_not_overwritten(folder, tmp_path):
    (path := tmp_path / "autograder.zip").write_text("mine")
    with pytest.raises(ValueError, match="not an autograder"):
        write_autograder(load_assignment(folder), path)
    assert path.read_text() == "mine"


def test_a_submission_is_graded_whatever_its_name(root):
    work = notebook(
        "import warplab as wl\nSTUDENT_ID = 'student-01'",
        "wl.check('coalescing.sectors', lambda stride: min(32, max(1, 4 * stride)))",
        "wl.check('coalescing.lanes', lambda warp, lane, width: (0, 0))",
    )
    (root / "submission/any name.ipynb").write_text(work)
    results = run_autograder(root, sys.executable)
    assert [(test["name"], test["score"], test["max_score"]) for test in results["tests"]] == [
        ("coalescing.sectors", 2, 2),
        ("coalescing.lanes", 0, 3),
        ("matmul.coalesced", 0, 5),
    ]
    assert results["leaderboard"] == [{"name": "Score", "value": 2}]
    assert "'student-01'" in results["output"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can run a notebook as another user")
def test_without_bubblewrap_the_seed_and_the_results_are_out_of_reach(root):
    pythons = [sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"]
    needed = PACKAGE, Path(sysconfig.get_path("purelib"))
    usable = [
        each for each in pythons if Path(each).exists() and is_open_to_all(Path(each), *needed)
    ]
    if not usable:
        pytest.skip("Python or warplab is in a folder that is closed to other users")
    subprocess.run([usable[0], "-m", "venv", "--without-pip", root / "venv"], check=True)
    libraries = next(root.glob("venv/lib/*/site-packages"))
    libraries.rmdir()
    libraries.symlink_to(sysconfig.get_path("purelib"))
    prying = [
        f"print(open('{root}/source/assignment/assignment.toml').read())",
        f"open('{root}/results/results.json', 'w')",
        f"import os; os.rename('{root}/results', '{root}/aside')",
    ]
    attempt = "    try:\n        {}\n    except PermissionError:\n        denied += 1"
    attempts = [attempt.format(line) for line in prying]
    # The answer is right only if every attempt is refused.
    answer = ["def sectors(stride):", "    denied = 0", *attempts]
    answer.append("    return min(32, max(1, 4 * stride)) * (denied == 3)")
    work = notebook(
        "import warplab as wl", "\n".join(answer), "wl.check('coalescing.sectors', sectors)"
    )
    (root / "submission/a.ipynb").write_text(work)
    assert run_autograder(root, str(root / "venv/bin/python"))["score"] == 2


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({}, "unreadable"),
        ({"a.ipynb": notebook("x = 1")[:40]}, "unreadable"),
        ({"a.ipynb": notebook("wl.check('matmul.naive', f)")}, "wrong lab"),
        ({f"{f}.ipynb": notebook(f"wl.check('coalescing.lanes', {f})") for f in "fg"}, "duplicate"),
    ],
)
def test_a_broken_submission_gets_results_with_a_reason(root, files, status):
    for name, text in files.items():
        (root / "submission" / name).write_text(text)
    grade(root, 10)
    results = read_results(root)
    assert (results["score"], len(results["tests"])) == (0, 3)
    assert results["output"].startswith(f"{status.capitalize()}. ")


@pytest.mark.parametrize("sid", ["s1001", None])
def test_the_id_that_draws_the_variant_is_the_accounts(root, folder, sid):
    assignment, email = load_assignment(folder), "one@example.edu"
    users = [{"email": email, "id": 1, "name": "Student One", "sid": sid}]
    (root / "submission_metadata.json").write_text(json.dumps({"users": users}))
    own, for_student = sid or email, assignment.for_student
    other = next(t for n in range(1, 20) if for_student(t := own + "." * n) != for_student(own))

    def handed_in(typed):
        work = notebook(f"STUDENT_ID = {typed!r}", "wl.check('matmul.coalesced', f)")
        (root / "submission/a.ipynb").write_text(work)
        return one_submission(root / "submission", "student", assignment, account_ids(root))

    for typed in (own.upper(), ""):
        assert assignment.for_notebooks(handed_in(typed).notebooks) == for_student(own)
    handed_in(other)
    grade(root, 10)
    assert read_results(root)["output"].startswith("Conflict. ")
    assert f"your account has {own!r}" in read_results(root)["output"]


def test_there_are_results_even_if_the_grader_dies(root):
    results = run_autograder(root, python="false")
    assert (results["score"], len(results["tests"])) == (0, 3)
    assert "stopped before it had a result" in results["output"]


def test_the_leaderboard_says_predicted_and_messages_are_plain_text(folder):
    marks = {
        "coalescing.lanes": Mark("right, but over budget", 0.5, ["<b>"]),
        "matmul.coalesced": Mark("passed", 1, predicted_seconds=0.0123),
    }
    variants = {"matmul.coalesced": "relu"}
    result = Result(Submission("a", "a"), "graded", marks=marks, variants=variants)
    results = results_json(load_assignment(folder), result)
    assert results["leaderboard"] == [
        {"name": "Score", "value": 6.5},
        {"name": "matmul.coalesced: predicted ms on the T4", "value": 12.3, "order": "asc"},
        {"name": "matmul.coalesced: variant", "value": "relu"},
    ]
    assert results["tests"][1]["output"].endswith("<b>")
    assert results["output_format"] == results["test_output_format"] == "text"


@pytest.mark.parametrize("notebooks", [1, 2, 4])
def test_an_endless_loop_ends_before_gradescope_gives_up(notebooks):
    seconds = limits_within(Limits(), 10, notebooks).seconds
    assert 0 < notebooks * (2 * seconds + SCORING_START_SECONDS) < 600
    assert limits_within(Limits(seconds=20), 10, notebooks).seconds == 20
