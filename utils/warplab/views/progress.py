"""The map of the course, with a learner's progress on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from warplab.model.timing import Timing
from warplab.views.drawing import html
from warplab.views.drawing.colours import BLUE, GREEN, GREY, RED

_MARKS = {"passed": ("●", GREEN), "not started": ("○", GREY)}
_TRIED = ("◐", RED)


@dataclass(frozen=True)
class LabProgress:
    part: str
    name: str
    title: str
    statuses: Mapping[str, str]
    """The best so far, by exercise."""
    best: tuple[int, Timing] | None
    """A size, and the time of the learner's matmul at it."""
    is_verified: bool = True

    @property
    def left(self) -> list[str]:
        return [name for name, status in self.statuses.items() if status != "passed"]

    @property
    def passed(self) -> int:
        return len(self.statuses) - len(self.left)

    @property
    def is_started(self) -> bool:
        return any(status != "not started" for status in self.statuses.values())

    @property
    def _marks(self) -> list[tuple[str, str]]:
        return [_MARKS.get(status, _TRIED) for status in self.statuses.values()]

    @property
    def _figures(self) -> list[str]:
        best = ""
        if self.best:
            size, timing = self.best
            best = f"{timing.duration} at {size}³, {timing.origin}"
            best += "" if self.is_verified else " (never verified)"
        return [f"{self.passed} of {len(self.statuses)}", best]


@dataclass(frozen=True, repr=False)
class Progress:
    labs: Sequence[LabProgress]
    note: str
    has_links: bool = True
    """Colab cannot follow a link to a file beside the notebook."""

    @property
    def title(self) -> str:
        passed = sum(lab.passed for lab in self.labs)
        return f"{passed} of {sum(len(lab.statuses) for lab in self.labs)} exercises passed"

    @property
    def next_lab(self) -> LabProgress | None:
        """Onward from the furthest lab that is started. Those that were skipped come last."""
        furthest = max((n for n, lab in enumerate(self.labs) if lab.is_started), default=0)
        return next((lab for lab in (*self.labs[furthest:], *self.labs) if lab.left), None)

    @property
    def _next_step(self) -> str:
        if lab := self.next_lab:
            return f"Next: {lab.left[0]}, in {lab.name}."
        return "You have passed every exercise."

    @property
    def _header(self) -> list[str]:
        has_times = any(lab.best for lab in self.labs)
        return ["lab", "topic", "exercises", "passed", "your best matmul" * has_times]

    def __repr__(self) -> str:
        rows = [
            [lab.name, lab.title, "".join(mark for mark, _ in lab._marks), *lab._figures]
            for lab in self.labs
        ]
        table = html.text_table(self._header, rows, [0, 1, 2, 4])
        return "\n".join([self.title, self._next_step, table, self.note])

    def _repr_html_(self) -> str:
        rows: list[list[object]] = []
        for part, labs in groupby(self.labs, lambda lab: lab.part):
            rows.append([html.element("div", "font-weight:600;margin-top:5px", part), *[""] * 4])
            rows += [self._row(lab) for lab in labs]
        colour = BLUE if self.next_lab else GREEN
        return html.card(
            colour,
            html.heading(self.title, colour),
            html.paragraph(self._next_step),
            html.table(self._header, rows, [0, 1, 2, 4]),
            html.paragraph(f"● passed, ◐ tried, ○ not started. {self.note}", GREY),
        )

    def _row(self, lab: LabProgress) -> list[object]:
        link = html.tag("a", lab.name, href=f"{lab.name}.ipynb", style=f"color:{BLUE}")
        marks = (html.element("span", f"color:{colour}", mark) for mark, colour in lab._marks)
        title = lab.title + " ← next" * (lab is self.next_lab)
        exercises = html.element("span", "letter-spacing:2px", *marks)
        return [link if self.has_links else lab.name, title, exercises, *lab._figures]
