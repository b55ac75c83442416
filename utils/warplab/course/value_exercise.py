"""An exercise that is no kernel: a function, scored on what it returns."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from warplab.course.verdict import (
    Diagnosis,
    Verdict,
    describe_exception,
    is_nothing,
    not_an_int,
    returns_nothing,
    right_in,
)

TOLERANCE = 1e-6
"""Relative, and wide enough for an answer worked out in float32."""


@dataclass(frozen=True)
class ValueExercise:
    """An exercise whose answer is a function that returns numbers.

    `name`: the permanent name that `wl.check` takes.
    `cases`, `expected`: the arguments of each call, and a function that gives the right result.
    `mistakes`: maps advice to a mistaken function. An answer that always agrees gets that advice.
    `whole_numbers`: whether the results must be ints.
    `held_out_cases`: more cases, which a handout lacks, so that values found in it earn nothing.
    """

    evidence = "values"
    name: str
    cases: Sequence[tuple[Any, ...]]
    expected: Callable[..., Any]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    whole_numbers: bool = False
    held_out_cases: Sequence[tuple[Any, ...]] = ()

    @property
    def all_cases(self) -> list[tuple[Any, ...]]:
        return [*self.cases, *self.held_out_cases]

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        if isinstance(given := results_of(self.name, self.all_cases, answer), Verdict):
            return given
        for case, value in zip(self.all_cases, given, strict=True):
            opening = f"{call_text(answer, case)} returns {briefly(value)}"
            if not _agree(value, self.expected(*case)):
                reasons = [f"{opening}, which is not right.", *self._advice(given)]
                return Verdict(self.name, "failed", reasons)
            if self.whole_numbers and np.asarray(value).dtype.kind not in "iu":
                reason = not_an_int(f"{opening}, and it must be an int.")
                return Verdict(self.name, "failed", [reason])
        return Verdict(self.name, "passed", [right_in(len(given))])

    def _advice(self, given: list[Any]) -> list[str]:
        pairs = list(zip(given, self.all_cases, strict=True))
        return [
            Diagnosis(advice)
            for advice, mistaken in self.mistakes.items()
            if all(_agree(v, mistaken(*case)) for v, case in pairs)
        ]


def results_of(
    name: str, cases: Sequence[tuple[Any, ...]], answer: Callable[..., Any]
) -> list[Any] | Verdict:
    """What the answer returns in each case, or the verdict if it raises or is a stub."""
    given = []
    for case in cases:
        try:
            given.append(answer(*case))
        except (Exception, SystemExit) as error:
            reason = describe_exception(error, f"{call_text(answer, case)} raises")
            return Verdict(name, "failed", [reason])
    return returns_nothing(name) if all(map(is_nothing, given)) else given


def call_text(answer: Callable[..., Any], case: tuple[Any, ...]) -> str:
    return f"{getattr(answer, '__name__', 'It')}({', '.join(map(repr, case))})"


def briefly(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except Exception:
        return f"a value of type {type(value).__name__}"


def as_array(value: Any, kinds: str = "iuf") -> np.ndarray | None:
    """None unless it is numbers, of one of these kinds of NumPy's dtypes."""
    try:
        numbers = np.asarray(float(value) if isinstance(value, Fraction | Decimal) else value)
    except Exception:
        return None
    return numbers if numbers.dtype.kind in kinds else None


def _agree(value: Any, expected: Any) -> bool:
    if (numbers := as_array(value)) is None or numbers.shape != np.shape(expected):
        return False
    return bool(np.allclose(numbers, expected, rtol=TOLERANCE, atol=0))
