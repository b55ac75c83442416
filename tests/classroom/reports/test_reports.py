import csv
import re
import tracemalloc
from dataclasses import replace
from html import unescape

import pytest

from warplab.classroom.assignment import Assignment, Question
from warplab.classroom.records import Mark, Notebook, Result, Submission
from warplab.classroom.reports.markdown import written
from warplab.classroom.reports.summary import histogram
from warplab.classroom.reports.writing import write_reports
from warplab.course.verdict import Verdict
from warplab.views.drawing.canvas import Canvas

SECTORS, MATMUL = "coalescing.sectors", "matmul.coalesced"
ASSIGNMENT = Assignment(
    "Homework 1",
    {"07": [SECTORS, MATMUL]},
    {SECTORS: 2, MATMUL: 6},
    [Question("why", "07", "Why is it faster?", 2)],
    gpu="A100",
)
PASSED = Mark("passed", 1)


def result(student, matmul=PASSED, why="Fewer sectors.", variant=None, **submitted):
    notebook = Notebook("07.ipynb", "07", [], explanations={"why": why})
    submitted = {"source": f"{student}.ipynb", **submitted}
    return Result(
        Submission(student, notebooks=[notebook], **submitted),
        "graded",
        marks={SECTORS: PASSED, MATMUL: matmul},
        variants={MATMUL: variant} if variant else {},
        is_isolated=True,
    )


def set_aside(student, outcome, reason, source="other.ipynb"):
    return Result(Submission(student, source, outcome=outcome, reason=reason), outcome, reason)


def rows(out):
    with (out / "grades.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def scores(out):
    return {row["student"]: float(row["score"]) for row in rows(out)}


def text(path, section=None):
    page = path.read_text("utf-8")
    if section:
        page = next(part for part in page.split("<h2")[1:] if section in part.partition("</h2>")[0])
    return " ".join(unescape(re.sub("<[^>]*>", " ", page)).split())


def test_every_submission_has_a_row_with_its_points(tmp_path):
    results = [
        result("student-02", Mark("right, but over budget", 0.5)),
        set_aside("student-03", "unreadable", "It is cut short."),
        result("student-01"),
    ]
    write_reports(tmp_path, ASSIGNMENT, iter(results))
    columns = ("student", "score", "max_score", "status", "reason", SECTORS, MATMUL, "why")
    assert [[row[name] for name in columns] for row in rows(tmp_path)] == [
        ["student-01", "8", "10", "graded", "", "2", "6", ""],
        ["student-02", "5", "10", "graded", "", "2", "3", ""],
        ["student-03", "0", "10", "unreadable", "It is cut short.", "0", "0", ""],
    ]
    assert "student-03 unreadable It is cut short." in text(tmp_path / "summary.html", "attention")
    assert "It is cut short." in text(tmp_path / rows(tmp_path)[2]["feedback"])


def test_feedback_is_the_labs_own_verdict_and_names_nobody_else(tmp_path):
    picture = Canvas().picture(10, 10, "Wrong cells")
    html = Verdict(MATMUL, "failed", ["C[0, 1] is wrong."], picture)._repr_html_()
    failed = replace(result("student-01", Mark("failed", 0, html=html)), notes=["Cell 3 raised."])
    write_reports(tmp_path, ASSIGNMENT, [failed, result("student-02")])
    page = (tmp_path / "feedback/student-01.html").read_text("utf-8")
    assert html in page
    assert "Cell 3 raised." in page
    assert "student-02" not in page
    assert all(url.startswith(("#", "data:")) for url in re.findall('(?:src|href)="(.*?)"', page))


def test_what_students_write_stays_text(tmp_path):
    names = [
        "=1+1",
        "<script>a</script>",
        "../../up",
        "-rf",
        "NUL",
        "é" * 300,
        "Ab",
        "aB",
        "\udcff",
    ]
    markup = "<script>b</script>"
    results = [result(name, Mark("failed", 0, [markup], mistake=markup), markup) for name in names]
    out = tmp_path / "out"
    write_reports(out, ASSIGNMENT, [*results, set_aside("x", "crashed", "@SUM(A1)" + markup)])
    pages = list(tmp_path.rglob("*.html"))
    assert not any("<script" in page.read_text("utf-8") for page in pages)
    feedback = {page.name.casefold() for page in pages if page.parent == out / "feedback"}
    assert len(feedback) == len(pages) - 2 == len(names) + 1
    assert all(name[0].isalnum() and name != "nul.html" for name in feedback)
    for name in ("grades.csv", "marks.csv"):
        cells = [c for row in csv.reader((out / name).read_text("utf-8").splitlines()) for c in row]
        assert "'=1+1" in cells
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_stale_pages_go_and_the_teachers_files_stay(tmp_path):
    write_reports(tmp_path, ASSIGNMENT, [result("student-01"), result("student-02")])
    (tmp_path / "feedback/mine.html").write_text("<p>To everybody</p>")
    (tmp_path / "grades.csv").write_text("edited")
    totals = write_reports(tmp_path, replace(ASSIGNMENT, questions=()), [result("student-01")])
    assert {path.name for path in tmp_path.rglob("*.html")} == {
        *("mine.html", "student-01.html", "summary.html")
    }
    assert (tmp_path / "grades-edited-1.csv").read_text() == "edited"
    assert any("grades-edited-1.csv" in notice for notice in totals.notices)
    write_reports(tmp_path, ASSIGNMENT, [result("student-01")])
    assert not (tmp_path / "grades-edited-2.csv").exists()


def test_an_interruption_leaves_the_last_reports(tmp_path):
    def interrupted():
        yield result("student-02")
        raise KeyboardInterrupt

    write_reports(tmp_path, ASSIGNMENT, [result("student-01")])
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(KeyboardInterrupt):
        write_reports(tmp_path, ASSIGNMENT, interrupted())
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_pictures_and_essays_are_not_kept_in_memory(tmp_path):
    size, students = 200_000, 40
    results = (
        result(f"student-{n}", Mark("failed", 0, html=f"{n:x<{size}}"), f"{n:y<{size}}")
        for n in range(students)
    )
    assert histogram([1], 1).data  # so that loading Matplotlib is not counted
    tracemalloc.start()
    try:
        write_reports(tmp_path, ASSIGNMENT, results)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size * students / 2


def test_the_summary_ranks_mistakes_and_predicted_times(tmp_path):
    results = [
        result("student-01", Mark("failed", 0, mistake="Rare.")),
        result("student-02", Mark("failed", 0, mistake="Common.")),
        result("student-03", Mark("failed", 0, mistake="Common.")),
        result("student-04", Mark("passed", 1, predicted_seconds=0.2), variant="relu"),
        result("student-05", Mark("passed", 1, predicted_seconds=0.03), variant="bias"),
        result("student-06", Mark("not started", 0, mistake="Blank.")),
    ]
    write_reports(tmp_path, ASSIGNMENT, results)
    page = tmp_path / "summary.html"
    assert re.search(r"2 \S+ Common\..* 1 \S+ Rare\. student-01$", text(page, "mistakes"))
    board = text(page, "Leaderboard")
    assert "predicted for the A100" in board
    assert "different variants" in board
    assert board.endswith("1 student-05 30.0 ms bias 2 student-04 200 ms relu")
    assert "Median 2, mean 4, lowest 2, highest 8." in text(page, "distribution")


def test_work_that_is_left_to_the_teacher_does_not_lower_the_mean(tmp_path):
    results = [result("student-01"), set_aside("student-02", "conflict", "It holds another id.")]
    write_reports(tmp_path, ASSIGNMENT, results)
    assert "Median 8, mean 8, lowest 8" in text(tmp_path / "summary.html", "distribution")


def test_a_score_on_a_boundary_falls_in_the_upper_bar():
    alt = histogram([0, 2.1, 6.99, 7, 8], 7).alt
    assert alt.endswith("1 at 0–9%, 1 at 30–39%, 1 at 90–99%, 2 at 100%.")


def test_identical_code_is_listed_as_a_lead(tmp_path):
    digests = {"student-01": "a", "student-02": "a", "student-03": "b", "student-04": "c"}
    results = [result(name, Mark("passed", 1, code_digest=d)) for name, d in digests.items()]
    write_reports(tmp_path, ASSIGNMENT, results, references={MATMUL: "b"})
    section = text(tmp_path / "summary.html", "Identical")
    assert "never a verdict" in section
    assert "each other passed student-01 , student-02" in section
    assert "the reference passed student-03" in section
    assert "student-04" not in section
    assert set(scores(tmp_path).values()) == {8}


@pytest.mark.parametrize("is_isolated", [True, False])
def test_the_summary_says_whether_isolation_was_in_use(tmp_path, is_isolated):
    results = [replace(result("a"), is_isolated=is_isolated), set_aside("b", "unreadable", "")]
    write_reports(tmp_path, ASSIGNMENT, results)
    assert f"Isolation was {'not ' * (not is_isolated)}in use" in text(tmp_path / "summary.html")


def test_explanations_are_gathered_by_question(tmp_path):
    totals = write_reports(tmp_path, ASSIGNMENT, [result("student-01"), result("b", why=" ")])
    section = text(tmp_path / "explanations.html", "why")
    assert section.endswith("student-01 · not marked yet Fewer sectors. No answer (1) b")
    assert "1 written answer." in totals.notices[0]


def test_manual_marks_survive_a_regrade(tmp_path):
    results = [result("student-01", is_late=True), result("student-02")]
    write_reports(tmp_path, ASSIGNMENT, results)
    assert "student-01 late" in text(tmp_path / "summary.html", "attention")
    marks = tmp_path / "marks.csv"
    edited = marks.read_bytes().replace(b"student-01,,,,", b"student-01,2,10,-0.5,Well put.")
    marks.write_bytes(edited)
    write_reports(tmp_path, ASSIGNMENT, [*results, result("student-03")])
    assert marks.read_bytes() == edited
    assert scores(tmp_path) == {"student-01": 8.5, "student-02": 8, "student-03": 8}
    assert "Well put." in text(tmp_path / "feedback/student-01.html")
    assert "student-01 late" not in text(tmp_path / "summary.html", "attention")


def test_a_marks_file_elsewhere_is_remembered(tmp_path):
    out, marks = tmp_path / "out", tmp_path / "mine.csv"
    with pytest.raises(ValueError, match="no marks file"):
        write_reports(out, ASSIGNMENT, [result("a")], marks)
    marks.write_text(f"student,{MATMUL}\na,1\n")
    write_reports(out, ASSIGNMENT, [result("a")], marks)
    write_reports(out, ASSIGNMENT, [result("a")])
    assert scores(out) == {"a": 3}
    marks.unlink()
    with pytest.raises(ValueError, match="is gone"):
        write_reports(out, ASSIGNMENT, [result("a")])
    write_reports(out, ASSIGNMENT, [result("a")], out / "marks.csv")
    assert scores(out) == {"a": 8}


def test_a_marks_file_that_has_been_through_excel(tmp_path):
    lines = ["Notes;;", "", "Student;WHY;Late penalty percent", "ÉLÈVE-01;1,5;", "42;;50 %"]
    (tmp_path / "marks.csv").write_bytes("\r\n".join([*lines, "'=x;1;"]).encode("cp1252"))
    write_reports(tmp_path, ASSIGNMENT, map(result, ["élève-01", "0042", "=x"]))
    assert scores(tmp_path) == {"élève-01": 9.5, "0042": 4, "'=x": 9}


def test_a_few_accents_in_utf_8_are_not_taken_for_another_encoding(tmp_path):
    (tmp_path / "marks.csv").write_text("student,why,comment\nélève-02,2,蚕番丁斑蚕番丁斑", "utf-8")
    write_reports(tmp_path, ASSIGNMENT, [result("élève-02")])
    assert scores(tmp_path) == {"élève-02": 10}


def test_unknown_students_and_columns_are_reported_and_not_guessed(tmp_path):
    (tmp_path / "marks.csv").write_text("student,why,bonus\nstudent-1,1,\nAB,1,\naB,2,1\n")
    totals = write_reports(tmp_path, ASSIGNMENT, map(result, ["student-01", "aB", "Ab"]))
    assert scores(tmp_path) == {"student-01": 8, "aB": 10, "Ab": 8}
    for words in ("'bonus', is not used", "no submission is from 'student-1'", "'AB' could be"):
        assert any(words in notice for notice in totals.notices)
        assert words in text(tmp_path / "summary.html", "attention")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("student,why\na,3", "line 2: why is worth 0 to 2"),
        ("student,why\na,good", "'good' is not a number"),
        ("student,why\na,1,5", "more cells than"),
        ("student,why\na,1\nA,2", "on line 2 too"),
        ("student,why,Why\na,1,2", "two columns"),
        ("student,late_penalty_percent\na,0.1", "may mean 10% or 0.1%"),
        ("student,late_penalty_percent\na,-10", "from 0 to 100"),
        ("student,why,warplab format 2\na,1,", "format 2"),
        ("name,why\na,1", 'a column "student"'),
    ],
)
def test_a_doubtful_marks_file_is_refused_with_its_cause(tmp_path, contents, message):
    (tmp_path / "marks.csv").write_text(contents)
    with pytest.raises(ValueError, match=message):
        write_reports(tmp_path, ASSIGNMENT, [result("a")])
    assert not (tmp_path / "grades.csv").exists()


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("**Fewer** `A[i]` *loads*", "<strong>Fewer</strong> <code>A[i]</code> <em>loads</em>"),
        ("- one\n- two", "<li>two</li>"),
        ("2*M*N and n**2 or m**2, $a_{i} b_{j}$", "2*M*N and n**2 or m**2, $a_{i} b_{j}$"),
        ("<b>k < 32</b>", "&lt;b&gt;k &lt; 32&lt;/b&gt;"),
        ("![a](https://example.org/a.png) A[i](j)", "![a](https://example.org/a.png) A[i](j)"),
    ],
)
def test_a_written_answer_is_rendered_but_its_arithmetic_and_html_stay_text(typed, shown):
    assert shown in written(typed, "quoted")
