"""What the cells of a handout call."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from warplab.classroom.variants.draw import choose_variant, normal_id
from warplab.classroom.variants.exercises import plain_exercise, variant_exercise
from warplab.classroom.variants.task import task_text
from warplab.course.catalogue import current_catalogue, use_catalogue
from warplab.course.checking.check import judge
from warplab.course.verdict import Exercise, Verdict

_NO_ID = "Put your id in the STUDENT_ID cell, in quotes, and run it. Then draw your variant."


@dataclass(frozen=True, repr=False)
class Task:
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


@dataclass(frozen=True)
class _NotDrawn:
    """Keeps `wl.check` from passing the plain answer in place of a variant."""

    name: str

    def judge(self, answer: Callable[..., object]) -> Verdict:
        return Verdict(self.name, "not started", [f"Your variant is not drawn yet. {_NO_ID}"])


def _set_variant(variant: Exercise) -> None:
    catalogue = current_catalogue()
    use_catalogue(replace(catalogue, variants={**catalogue.variants, variant.name: variant}))


def draw_variant(exercise: str, student_id: object, key: str) -> Task:
    """Show the student's variant. From now on `wl.check` judges the exercise in that form."""
    if student_id is None or not normal_id(str(student_id)):
        _set_variant(_NotDrawn(exercise))
        return Task(_NO_ID)
    variant = choose_variant(exercise, str(student_id), key)
    _set_variant(variant_exercise(exercise, variant))
    return Task(task_text(exercise, variant))


def warm_up(exercise: str, answer: Callable[..., object]) -> Verdict:
    """Judge the lab's plain task, which the lab's later cells use and which earns no points."""
    if exercise not in current_catalogue().variants:
        _set_variant(_NotDrawn(exercise))
    verdict = judge(plain_exercise(exercise), answer)
    note = "This is the warm-up. The points are for your variant, at the end of the lab."
    return replace(verdict, reasons=[*verdict.reasons, note])
