"""Written answers wherever a student puts them, and the student's code on the pages."""

import json
import tracemalloc
from html import escape
from pathlib import Path

import pytest

from warplab.classroom.assignment import Assignment, Question
from warplab.classroom.handout.cells import _closing, _questions
from warplab.classroom.handout.contents import handout_texts
from warplab.classroom.handout.record import Handout
from warplab.classroom.notebooks import read_notebook
from warplab.classroom.records import Mark, Notebook, Result, Submission
from warplab.classroom.reports.code import answer_code
from warplab.classroom.reports.writing import write_reports
from warplab.course.notebooks.ipynb import notebook_text
from warplab.course.notebooks.source import Cell

ROOT = Path(__file__).parents[3]
MATMUL = "matmul.coalesced"
QUESTIONS = [
    Question("why", "07", "Why is it faster?", 2),
    Question("how", "07", "How, in [lab 06](06_naive_matmul.ipynb)?", 1),
]
ASSIGNMENT = Assignment("Homework", {"07": [MATMUL]}, {MATMUL: 6}, QUESTIONS)
LESSON, HEADING, MARKER, NEXT_HEADING, NEXT_MARKER, END = 0, 1, 2, 3, 4, 7
ANSWER = "Fewer sectors are fetched."


def handed_in(*edits):
    closing = _closing(Handout(ASSIGNMENT, {"07": "07.ipynb"}, {}), "07", False)
    made = [Cell("markdown", "# The lesson", {}), *_questions(ASSIGNMENT, "07"), *closing]
    cells = json.loads(notebook_text("07_coalescing", made))["cells"]
    for edit in edits:
        edit(cells)
    document = {"cells": cells, "metadata": {"warplab": {"lab": "07"}}}
    return read_notebook("07.ipynb", json.dumps(document).encode(), ASSIGNMENT.labs)


def new_cell(place, kind="markdown", text=ANSWER):
    return lambda cells: cells.insert(place, {"cell_type": kind, "source": text, "id": "f00d"})


def typed(place, form):
    def edit(cells):
        cells[place]["source"] = form.format(old="".join(cells[place]["source"]), new=ANSWER)

    return edit


def deleted(place):
    return lambda cells: cells.pop(place)


def reported(out, **notebooks):
    marks = {MATMUL: Mark("passed", 1, code_digest="same")}
    results = (
        Result(Submission(name, name, [notebook]), "graded", marks=marks)
        for name, notebook in notebooks.items()
    )
    return write_reports(out, ASSIGNMENT, results).grades


@pytest.mark.parametrize(
    "edits",
    [
        [new_cell(MARKER)],
        [new_cell(MARKER + 1)],
        [new_cell(MARKER + 1, "code", f"# {ANSWER}")],
        [new_cell(MARKER + 1, "raw")],
        [new_cell(MARKER + 1, text=f"## My answer\n{ANSWER}")],
        [typed(MARKER, "{new}")],
        [typed(MARKER, "{new}\n{old}")],
        [typed(MARKER, "<!-- {new} -->")],
        [typed(MARKER, "<!-- answer: {new} -->\n*Your answer.*")],
        [typed(HEADING, "{old}\n\n{new}"), deleted(MARKER)],
        [typed(MARKER, "{old}\n{new}"), deleted(HEADING)],
        [new_cell(END, text=f"<!-- answer: why -->\n{ANSWER}")],
    ],
)
def test_an_answer_is_found_under_its_question(tmp_path, edits):
    notebook = handed_in(*edits)
    assert list(notebook.explanations) == ["why"]
    assert ANSWER in notebook.explanations["why"]
    (grade,) = reported(tmp_path, a=notebook)
    assert (grade.unmarked, grade.result.reason) == ({"why"}, "")
    assert ANSWER in (tmp_path / "explanations.html").read_text()


def test_the_handouts_own_text_is_no_answer(tmp_path):
    (handout,) = handout_texts(ASSIGNMENT)[0].values()
    (grade,) = reported(tmp_path, a=read_notebook("07.ipynb", handout.encode()))
    assert (grade.answered, grade.result.reason) == (set(), "")
    last = handed_in(new_cell(NEXT_MARKER + 1))
    assert last.explanations == {"how": ANSWER}


@pytest.mark.parametrize(
    "edits",
    [
        [new_cell(END)],
        [new_cell(LESSON + 1)],
        [typed(HEADING, "## Written question `why`\n{new}")],
        [typed(MARKER, "<!-- answer: wyh -->\n{new}")],
        [typed(NEXT_MARKER, "{new}"), deleted(NEXT_HEADING)],
    ],
)
def test_an_answer_that_cannot_be_placed_needs_attention(tmp_path, edits):
    (grade,) = reported(tmp_path, a=handed_in(*edits))
    assert "may be elsewhere" in grade.result.reason
    assert grade.result.reason in (tmp_path / "summary.html").read_text()
    assert ANSWER in (tmp_path / "explanations.html").read_text()


def work(word, *more):
    code = [
        f"SIGN = '<script>{word}</script>'\nunused = 1",
        "%%time\n@cuda.jit\ndef kernel(C):\n    # Mine.\n    print(SIGN)",
        f'def matmul(A, B, C):\n    kernel(C)\n\nwl.check("{MATMUL}", matmul)',
        *more,
    ]
    return Notebook("07.ipynb", "07", code, explanations={"why": ANSWER})


def test_code_is_shown_as_text_and_only_to_its_author_and_the_teacher(tmp_path):
    reported(tmp_path, a=work("alpha"), b=work("beta", "def broken(:", "x = '" + "y" * 900_000))
    pages = {path.stem: path.read_text() for path in tmp_path.rglob("*.html")}
    for word, own, other in (("alpha", "a", "b"), ("beta", "b", "a")):
        for page in (own, "explanations", "identical"):
            assert escape(f"<script>{word}</script>") in pages[page]
        assert word not in pages[other]
    assert all("<script" not in page and len(page) < 150_000 for page in pages.values())
    assert all(str(tmp_path) not in page for page in pages.values())
    assert "# Mine." in pages["identical"] and "unused" not in pages["identical"]
    assert 'href="identical.html#group-1"' in pages["summary"]


def test_the_code_of_an_answer_is_what_its_check_used():
    def code(notebook, answer="", cell=0):
        marks = {MATMUL: Mark("passed", 1, answer=answer, cell=cell)}
        result = Result(Submission("a", "a", [notebook]), "graded", marks=marks)
        return answer_code(result, ASSIGNMENT)[MATMUL]

    check, scored = f'wl.check("{MATMUL}", matmul)', len(work("alpha").code)
    further = work("alpha", "def kernel(C):\n    later", check)
    assert "later" not in code(further, "matmul", scored) and "later" in code(further)
    variant = "def variant_matmul(A, B, C):\n    pass"
    varied = work("alpha", variant, check.replace(" matmul", " variant_matmul"), check)
    assert code(varied, "variant_matmul", scored + 2) == variant
    assert code(work("alpha", variant), "variant_matmul") == variant
    solution = (ROOT / "solutions/07_coalescing.ipynb").read_bytes()
    shown = code(read_notebook("07.ipynb", solution))
    assert "def coalesced_kernel" in shown and "def naive_kernel" not in shown


def test_the_pages_hold_one_students_code_in_memory_at_a_time(tmp_path):
    def peak(count):
        marks = {MATMUL: Mark("passed", 1, code_digest="same")}
        results = (
            Result(Submission(f"s{n}", "a", [work(f"{n}" * 40_000)]), "graded", marks=marks)
            for n in range(count)
        )
        tracemalloc.start()
        write_reports(tmp_path / str(count), ASSIGNMENT, results)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(60) < peak(15) + 300_000
