"""Answers whose compiled code is the same, and the page that shows them side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from warplab.classroom.reports.code import code_block
from warplab.classroom.reports.feedback import Details, link
from warplab.classroom.reports.grades import Grade
from warplab.classroom.reports.pages import listed
from warplab.views.drawing.html import Html, tag

FILE_NAME = "identical.html"
SHOWN = 6
"""Of each group."""


@dataclass(frozen=True)
class Group:
    exercise: str
    who: Sequence[Grade]
    is_reference: bool


def identical_groups(grades: Sequence[Grade], references: Mapping[str, str]) -> list[Group]:
    """The smallest first."""
    same: dict[tuple[str, str], list[Grade]] = defaultdict(list)
    for grade in grades:
        for name, mark in grade.result.marks.items():
            if mark.code_digest and mark.status != "not started":
                same[name, mark.code_digest].append(grade)
    groups = (Group(name, who, references.get(name) == code) for (name, code), who in same.items())
    matches = (group for group in groups if len(group.who) > 1 or group.is_reference)
    return sorted(matches, key=lambda group: (len(group.who), group.exercise))


def side_by_side(groups: Sequence[Group], details: Callable[[Grade], Details]) -> Iterator[Html]:
    yield tag("p", "A lead, never a verdict. This page is for you: it has several students' code.")
    for place, group in enumerate(groups, 1):
        title = group.exercise + ", identical to the reference too" * group.is_reference
        yield tag("h2", title, id=f"group-{place}")
        columns = (
            tag("div", tag("h3", link(grade)), _code(details(grade), group.exercise))
            for grade in group.who[:SHOWN]
        )
        yield tag("div", *columns, kind="columns")
        if rest := group.who[SHOWN:]:
            yield tag("p", f"And {len(rest)} more, each on their page: ", listed(map(link, rest)))


def _code(details: Details, exercise: str) -> Html:
    if text := details.answer_code.get(exercise):
        return code_block(text)
    return tag("p", "This answer could not be picked out. The student's page has all the code.")
