"""The teacher's page about the whole class."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from warplab.classroom.assignment import Assignment
from warplab.classroom.evidence.leaderboard import SIZE
from warplab.classroom.reports import identical
from warplab.classroom.reports.feedback import link
from warplab.classroom.reports.grades import Grade, number
from warplab.classroom.reports.pages import listed
from warplab.course.verdict import Status
from warplab.model.timing import format_seconds
from warplab.views.drawing import charts
from warplab.views.drawing.canvas import Picture
from warplab.views.drawing.colours import BLUE
from warplab.views.drawing.html import Html, page_table, tag
from warplab.wording import counted

COMMONEST = 15
LEADERS = 10
_NAMES_SHOWN = 8
_BINS = 10


def _names(grades: Sequence[Grade]) -> Html:
    links = listed(map(link, grades))
    if len(grades) <= _NAMES_SHOWN:
        return links
    return tag("details", tag("summary", f"all {len(grades)}"), links)


def _isolation(grades: Sequence[Grade]) -> Iterator[Html]:
    run = [grade.result for grade in grades if grade.result.submission.outcome == "graded"]
    if exposed := sum(not result.is_isolated for result in run):
        yield tag(
            "p",
            tag("b", f"Isolation was not in use for {exposed} of the {len(run)} submissions run. "),
            "Without bubblewrap their code could reach the network, and read or change any file"
            " that you can: the solutions, other students' work and these grades.",
            kind="warning",
        )
    elif run:
        yield tag("p", "Isolation was in use: every submission ran inside bubblewrap.")


def _attention(grades: Sequence[Grade], notices: Sequence[str]) -> Iterator[Html]:
    rows: list[tuple[Html, str, str, str]] = []
    no_penalty = "No late penalty is entered. Enter 0 to waive it."
    for grade in grades:
        result, source = grade.result, grade.result.submission.source
        if result.outcome != "graded" or result.reason:
            rows.append((link(grade), result.outcome, result.reason, source))
        if result.submission.is_late and grade.manual.late_penalty_percent is None:
            rows.append((link(grade), "late", no_penalty, source))
    yield tag("h2", "Needs your attention")
    yield from (tag("p", notice, kind="warning") for notice in notices)
    if rows:
        yield page_table(["Student", "Status", "Reason", "File"], rows)
    elif not notices:
        yield tag("p", "Nothing.")


def histogram(scores: Sequence[float], max_score: float) -> Picture:
    """In tenths of the maximum. Full marks, and anything beyond, have a bar of their own."""
    counts = Counter(min(_BINS, int(round(_BINS * score / max_score, 6))) for score in scores)
    labels = [f"{10 * n}–{10 * n + 9}%" for n in range(_BINS)] + ["100%"]
    axis = f"Students by their share of the {number(max_score)} points"

    def draw(axes: charts.Axes) -> None:
        heights = [counts[place] for place in range(len(labels))]
        axes.bar_label(axes.bar(labels, heights, color=BLUE), padding=3)
        axes.set(xlabel=axis, yticks=[], xmargin=0.01, ymargin=0.15)
        axes.grid(False)

    bars = ", ".join(f"{counts[n]} at {label}" for n, label in enumerate(labels) if counts[n])
    return charts.chart("", charts.Plot(draw, 210), alt=f"{axis}: {bars}.")


def _distribution(assignment: Assignment, grades: Sequence[Grade]) -> Iterator[Html]:
    scores = [grade.score for grade in grades]
    figures = statistics.median(scores), statistics.fmean(scores), min(scores), max(scores)
    median, mean, lowest, highest = (number(round(figure, 2)) for figure in figures)
    yield tag("h2", "Score distribution")
    yield tag("p", f"Median {median}, mean {mean}, lowest {lowest}, highest {highest}.")
    if assignment.max_score:
        yield Html(histogram(scores, assignment.max_score)._repr_html_())

    statuses = get_args(Status)

    def row(name: str) -> list[object]:
        marks = [grade.result.marks.get(name) for grade in grades]
        counts = Counter(mark.status if mark else "not checked" for mark in marks)
        return [name, number(assignment.points[name]), *(counts[status] for status in statuses)]

    header = ["Exercise", "Points", *map(str.capitalize, statuses)]
    yield page_table(header, map(row, assignment.points), numbers=range(1, len(header)))


def _mistakes(grades: Sequence[Grade]) -> Iterator[Html]:
    made: dict[tuple[str, str], list[Grade]] = defaultdict(list)
    for grade in grades:
        for name, mark in grade.result.marks.items():
            if mark.status not in ("passed", "not started"):
                made[name, mark.mistake or mark.status].append(grade)
    yield tag("h2", "Commonest mistakes")
    if not made:
        yield tag("p", "Every exercise that was attempted passed.")
        return
    ranked = sorted(made.items(), key=lambda item: (-len(item[1]), item[0]))
    rows = [(len(who), name, mistake, _names(who)) for (name, mistake), who in ranked]
    header = ["Students", "Exercise", "Mistake", "Who"]
    yield page_table(header, rows[:COMMONEST], numbers=[0])
    if rest := rows[COMMONEST:]:
        yield tag("details", tag("summary", f"{len(rest)} more"), page_table(header, rest, [0]))


def _leaderboard(assignment: Assignment, grades: Sequence[Grade]) -> Iterator[Html]:
    times: dict[str, list[tuple[float, Grade]]] = {name: [] for name in assignment.points}
    for grade in grades:
        for name, mark in grade.result.marks.items():
            if mark.predicted_seconds and mark.status == "passed":
                times[name].append((mark.predicted_seconds, grade))
    yield tag("h2", "Leaderboard by predicted time")
    if not any(times.values()):
        yield tag("p", "Only a passing rung of the matmul ladder is timed, and there is none here.")
        return
    yield tag(
        "p",
        f"These times are predicted for the {assignment.gpu}, on matrices of {SIZE} ×"
        f" {SIZE}. Nothing was measured, and a real GPU may order close times differently.",
    )
    for name, entries in times.items():
        if entries:
            yield tag("h3", name)
            yield from _ranking(name, sorted(entries, key=lambda entry: entry[0]), assignment.gpu)


def _ranking(name: str, entries: Sequence[tuple[float, Grade]], gpu: str) -> Iterator[Html]:
    variants = [grade.result.variants.get(name, "") for _, grade in entries]
    if len(set(variants)) > 1:
        yield tag(
            "p",
            "These students had different variants, which do different work. Only times within one"
            " variant compare fairly.",
            kind="quiet",
        )
    # Times that read the same share a place.
    places: dict[str, int] = {}
    rows = []
    for position, ((seconds, grade), variant) in enumerate(zip(entries, variants, strict=True), 1):
        time = format_seconds(seconds, 3)
        row = [places.setdefault(time, position), link(grade), time]
        rows.append([*row, variant or "as in the course"] if any(variants) else row)
    header = ["Place", "Student", f"Predicted on the {gpu}", *["Variant"] * any(variants)]
    yield page_table(header, rows[:LEADERS], numbers=(0, 2))
    if rest := rows[LEADERS:]:
        yield tag("details", tag("summary", f"{len(rest)} more"), page_table(header, rest, (0, 2)))


def _identical(grades: Sequence[Grade], references: Mapping[str, str]) -> Iterator[Html]:
    yield tag("h2", "Identical compiled code")
    yield tag(
        "p",
        tag("b", "A lead, never a verdict. "),
        "Short honest kernels often match, and so does starter code that was left as it came."
        " Names, comments and layout are ignored. Small groups come first, as a rare match says"
        " more than a common one. Read the code before you conclude anything.",
    )
    rows = []
    for place, group in enumerate(identical.identical_groups(grades, references), 1):
        name, who = group.exercise, group.who
        others = ["each other"] * (len(who) > 1) + ["the reference"] * group.is_reference
        statuses = "; ".join(sorted({grade.result.marks[name].status for grade in who}))
        shown = "side by side" if len(who) > 1 else "show"
        code = tag("a", shown, href=f"{identical.FILE_NAME}#group-{place}")
        rows.append((name, " and ".join(others), statuses, _names(who), code))
    header = ["Exercise", "Identical to", "Outcome", "Who", "Code"]
    yield page_table(header, rows) if rows else tag("p", "No answers match.")
    marks = (entry for grade in grades for entry in grade.result.marks.items())
    compiled = {name for name, mark in marks if mark.code_digest and mark.status != "not started"}
    if unknown := sorted(compiled - set(references)):
        yield tag("p", f"No reference was compared for {', '.join(unknown)}.", kind="quiet")


def summary(
    assignment: Assignment,
    grades: Sequence[Grade],
    notices: Sequence[str],
    references: Mapping[str, str],
) -> Iterator[Html]:
    files = ["grades.csv", *["explanations.html"] * bool(assignment.questions)]
    yield tag(
        "p",
        f"{counted(len(grades), 'submission')}, out of"
        f" {number(assignment.max_score)} points, checked on an emulated {assignment.gpu}.",
        " See also ",
        listed(tag("a", name, href=name) for name in files),
        ".",
    )
    yield from _isolation(grades)
    yield from _attention(grades, notices)
    if not grades:
        return
    if decided := [grade for grade in grades if not grade.is_undecided]:
        yield from _distribution(assignment, decided)
    yield from _mistakes(grades)
    yield from _leaderboard(assignment, grades)
    yield from _identical(grades, references)
    yield tag("h2", "Everybody")
    rows = ((link(grade), number(grade.score), grade.result.outcome) for grade in grades)
    yield page_table(["Student", "Score", "Status"], rows, numbers=[1])
