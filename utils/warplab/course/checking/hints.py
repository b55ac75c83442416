"""Three hints for each exercise: a nudge, the idea, and nearly the code."""

import json
from dataclasses import dataclass
from importlib import resources

from warplab.course.catalogue import current_catalogue

STEPS = ("a nudge", "the idea", "nearly the code")

LEFT_OUT = "Your assignment leaves this hint out."

_shown: dict[str, int] = {}


@dataclass(frozen=True, repr=False)
class Hint:
    step: int
    text: str

    def __repr__(self) -> str:
        again = " Run this again for the next." * (self.step < len(STEPS) and self.text != LEFT_OUT)
        return f"Hint {self.step} of {len(STEPS)}, {STEPS[self.step - 1]}.{again}\n\n{self.text}"

    def _repr_markdown_(self) -> str:
        title, _, text = repr(self).partition("\n")
        return f"*{title}*\n{text}"


def hint(exercise: str, step: int | None = None) -> Hint:
    """Return the next hint for the `exercise` of that name, or the hint at `step`: 1, 2 or 3."""
    lab = current_catalogue().lab_of(exercise)
    if step is None:
        step = min(_shown.get(exercise, 0) + 1, len(STEPS))
    if step not in range(1, len(STEPS) + 1):
        raise ValueError(f"A hint's step is 1, 2 or 3, not {step!r}.")
    hints = current_catalogue().hints.get(exercise) or _course_hints(lab.number, exercise)
    _shown[exercise] = int(step)
    return Hint(int(step), hints[int(step) - 1])


def _course_hints(lab: str, exercise: str) -> list[str]:
    file = resources.files("warplab.answers").joinpath(f"hints_{lab}.json")
    if not file.is_file():
        return [LEFT_OUT] * len(STEPS)
    return list(json.loads(file.read_text("utf-8"))[exercise])
