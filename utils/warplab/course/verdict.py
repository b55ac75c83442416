"""The outcome of a check."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from warplab.errors import KernelError
from warplab.ptx.source import LIBRARY_FOLDERS, quote_line
from warplab.views.drawing import html
from warplab.views.drawing.canvas import GREEN, GREY, RED, Picture

Answer = Callable[..., Any]
Status = Literal["passed", "right, but over budget", "failed", "not started", "not checked"]

COLOURS: dict[Status, str] = {
    "passed": GREEN,
    "right, but over budget": RED,
    "failed": RED,
    "not started": GREY,
    "not checked": GREY,
}
_SCORES: dict[Status, float] = {"passed": 1.0, "right, but over budget": 0.5}


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: str
    status: Status
    reasons: Sequence[str]
    picture: Picture | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def score(self) -> float:
        return _SCORES.get(self.status, 0.0)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([f"{self.exercise}: {self.status}", *self.reasons])

    def _repr_html_(self) -> str:
        colour = COLOURS[self.status]
        parts = [html.heading(f"{self.exercise}: {self.status}", colour)]
        parts += [html.paragraph(reason) for reason in self.reasons]
        if self.picture:
            parts.append(html.Html(self.picture._repr_html_()))
        if colour == RED:
            parts.append(html.paragraph(f'For a hint, run wl.hint("{self.exercise}").', GREY))
        return html.card(colour, *parts)


class Exercise(Protocol):
    @property
    def name(self) -> str: ...

    def judge(self, answer: Answer) -> Verdict: ...


class Described(Exception):
    """Stands for an exception in another process. Its message is that one's description."""


def right_in(cases: int) -> str:
    return {1: "Right.", 2: "Right in both cases."}.get(cases, f"Right in all {cases} cases.")


def describe_exception(error: BaseException) -> str:
    """Its message, and the learner's own line unless the message quotes one."""
    if isinstance(error, Described):
        return str(error)
    message = type(error).__name__
    # The learner may have written its __str__ too.
    with suppress(Exception):
        message = f"{message}: {error}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if f.line and not f.filename.startswith(LIBRARY_FOLDERS)]
    if own and not isinstance(error, KernelError):
        message += f"\n  {quote_line(own[-1].lineno or 0, own[-1].line or '')}"
    return message
