"""An exercise that is no kernel, and whose inputs or results are more than a few numbers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from warplab.course.verdict import (
    Diagnosis,
    Verdict,
    describe_exception,
    is_nothing,
    returns_nothing,
    right_in,
)

Assessor = Callable[[Any], str | None]
"""Given what an answer returned, says what is wrong with it, if anything."""


@dataclass(frozen=True)
class Trial:
    """One call of an answer, with these `arguments`.

    `description` completes "With ...", as in "a batch of 3 rows". `assess` takes what the answer
    returned, and gives a sentence on what is wrong with it, or None.
    """

    description: str
    arguments: tuple[Any, ...]
    assess: Assessor


@dataclass(frozen=True)
class TrialExercise:
    """An exercise whose answer takes or returns arrays, tensors or models.

    `name`: the permanent name that `wl.check` takes.
    `trials`: makes the Trials for each check, so no answer spoils them and PyTorch loads late.
    `held_out_count`: how many of the last trials a handout lacks. Only the grader tests those.
    """

    evidence: ClassVar[str | None] = "values"
    name: str
    trials: Callable[[], Iterable[Trial]]
    held_out_count: int = 0

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        count = 0
        for count, trial in enumerate(self.trials(), 1):
            try:
                value = answer(*trial.arguments)
                if count == 1 and is_nothing(value):
                    return returns_nothing(self.name)
                problem = trial.assess(value)
            except (Exception, SystemExit) as error:
                problem = describe_exception(error)
            if problem:
                return Verdict(self.name, "failed", [f"With {trial.description}:", problem])
        return Verdict(self.name, "passed", [right_in(count)])


@dataclass(frozen=True)
class PerPart:
    """An Assessor for an answer that returns several things, with one for each of them."""

    assessors: Sequence[Assessor]
    if_miscounted: str

    def __call__(self, value: Any) -> str | None:
        if not isinstance(value, tuple | list) or len(value) != len(self.assessors):
            return self.if_miscounted
        problems = (assess(part) for assess, part in zip(self.assessors, value, strict=True))
        return next(filter(None, problems), None)


def each(**parts: Assessor) -> Assessor:
    """For parts with names, in this order. A Near with no `what` of its own goes by its name."""
    named = [
        replace(part, what=f"`{name}`")
        if isinstance(part, Near) and part.what == Near.what
        else part
        for name, part in parts.items()
    ]
    return PerPart(named, f"It should return {len(parts)} things: {', '.join(parts)}.")


def as_numbers(value: Any) -> np.ndarray | None:
    """A number, list, array or tensor as float64, or None for anything else."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu().double()
        array = np.asarray(value)
        return array.astype(np.float64) if array.dtype.kind in "biufV" else None
    except (TypeError, ValueError, RuntimeError):
        return None


@dataclass(frozen=True)
class Near:
    """An Assessor that compares a number, array or tensor with `expected`, to `rtol` and `atol`.

    `mistakes` maps advice to a mistaken value. `what` names the value in the message.
    """

    expected: Any
    rtol: float = 1e-5
    atol: float = 0
    mistakes: Mapping[str, Any] = field(default_factory=dict)
    what: str = "The result"

    def __call__(self, value: Any) -> str | None:
        if (given := as_numbers(value)) is None:
            return f"{self.what} is a {type(value).__name__}, and should be numbers."
        if not (problem := self._difference(given, self.expected)):
            return None
        for advice, mistaken in self.mistakes.items():
            if not self._difference(given, mistaken):
                return Diagnosis(f"{problem} {advice}", advice)
        return problem

    def _difference(self, given: np.ndarray, expected: Any) -> str | None:
        wanted = as_numbers(expected)
        assert wanted is not None
        if given.shape != wanted.shape:
            return f"{self.what} has the shape {given.shape}, and should have {wanted.shape}."
        wrong = ~np.isclose(given, wanted, self.rtol, self.atol, equal_nan=True)
        if not wrong.any():
            return None
        if not given.ndim:
            return f"{self.what} is {given:.6g}, which is not right."
        first = tuple(np.argwhere(wrong)[0].tolist())
        return (
            f"{self.what} is wrong in {wrong.sum():,} of its {wrong.size:,} elements."
            f" At {list(first)} it is {given[first]:.6g}, and should be {wanted[first]:.6g}."
        )
