"""The class's written answers, one question after another."""

from collections.abc import Callable, Iterator, Sequence

from warplab.classroom.assignment import Assignment
from warplab.classroom.reports.code import code_block
from warplab.classroom.reports.feedback import Details, link
from warplab.classroom.reports.grades import Grade, number
from warplab.classroom.reports.markdown import written
from warplab.classroom.reports.pages import listed
from warplab.views.drawing.html import Html, tag


def explanations(
    assignment: Assignment,
    grades: Sequence[Grade],
    details: Callable[[Grade], Details],
    marks_file: str,
) -> Iterator[Html]:
    yield tag("p", f"Enter the points in {marks_file}, in the question's column, and grade again.")
    yield tag("p", listed(tag("a", q.name, href=f"#{q.name}") for q in assignment.questions))
    for question in assignment.questions:
        name, worth = question.name, number(question.points)
        yield tag("h2", f"{name} (lab {question.lab}, out of {worth})", id=name)
        yield written(question.prompt, "quiet")
        silent: dict[str, list[Html]] = {}
        for grade in grades:
            own = details(grade)
            if name not in grade.answered and name not in own.unplaced:
                was_read = grade.result.submission.outcome == "graded"
                silent.setdefault("No answer" if was_read else "Not read", []).append(link(grade))
                continue
            given = grade.manual.points.get(name)
            status = "not marked yet" if given is None else f"{number(given)} of {worth}"
            yield tag("h3", link(grade), tag("span", f" · {status}", kind="quiet"))
            code = _code(own, assignment.labs.get(question.lab, ()))
            yield tag("div", tag("div", *_answer(own, name)), tag("div", *code), kind="columns")
        for heading, links in sorted(silent.items()):
            yield tag("h3", f"{heading} ({len(links)})")
            yield tag("p", listed(links))


def _answer(details: Details, question: str) -> list[Html]:
    if question in details.explanations:
        return [written(details.explanations[question], "quoted")]
    texts = details.unplaced[question]
    advice = "It may be in this other text." if texts else "See the student's other answers."
    warning = tag("p", f"No answer stands under the question. {advice}", kind="warning")
    return [warning, *(written(text, "quoted") for text in texts)]


def _code(details: Details, exercises: Sequence[str]) -> Iterator[Html]:
    """A lab builds up to its last exercise, so that one is open."""
    names = [name for name in exercises if name in details.answer_code]
    for name in names:
        state = {"open": ""} if name == names[-1] else {}
        yield tag("details", tag("summary", name), code_block(details.answer_code[name]), **state)
