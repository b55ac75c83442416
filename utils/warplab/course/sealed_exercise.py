"""Exercises as a student's process has them: with digests or data in place of their formulas."""

import base64
import hashlib
import io
import math
import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.course.value_exercise import (
    TOLERANCE,
    ValueExercise,
    as_array,
    briefly,
    call_text,
    results_of,
)
from warplab.course.verdict import Diagnosis, Verdict, not_an_int, right_in

_STEP = 1.3 * TOLERANCE
"""Logarithms are rounded to steps of this size. A right number lies in the middle half of its
step, so an error of 0.3 TOLERANCE always passes, and one of TOLERANCE never does."""
_MOST_SHOWN = 10

Seal = tuple[str, str]
"""For each number, 1 if its steps are shifted by a half; and one digest of all the cases.

A digest for each case would give a small whole number away to a loop over the first hundred."""


@dataclass(frozen=True)
class SealedExercise:
    evidence = "values"
    name: str
    cases: Sequence[tuple[Any, ...]]
    seal: Seal
    mistakes: Mapping[str, Seal] = field(default_factory=dict)
    whole_numbers: bool = False

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        if isinstance(given := results_of(self.name, self.cases, answer), Verdict):
            return given
        calls = [
            f"{call_text(answer, case)} returns {briefly(value)}"
            for case, value in zip(self.cases, given, strict=True)
        ]
        if not _fits(given, self.seal):
            shown = calls[:_MOST_SHOWN] + ["and so on"] * (len(calls) > _MOST_SHOWN)
            advice = [Diagnosis(text) for text, seal in self.mistakes.items() if _fits(given, seal)]
            reason = "\n  ".join(["At least one of these is not right:", *shown])
            return Verdict(self.name, "failed", [reason, *advice])
        for call, value in zip(calls, given, strict=True):
            if self.whole_numbers and np.asarray(value).dtype.kind not in "iu":
                return Verdict(self.name, "failed", [not_an_int(f"{call}, and it must be an int.")])
        return Verdict(self.name, "passed", [right_in(len(self.cases))])


@dataclass(frozen=True)
class InputsOnly:
    """While a notebook is graded: it calls the answer in every case, and knows no result."""

    evidence = "values"
    name: str
    cases: Callable[[], Sequence[tuple[Any, ...]]]

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        if isinstance(given := results_of(self.name, self.cases(), answer), Verdict):
            return given
        return Verdict(self.name, "passed", ["The results are scored afterwards."])


def unpacked(data: str, own: Mapping[str, object]) -> Any:
    """A fresh copy of what `assign` packed. `own` has what that needs of the checks' module."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> object:
            return own[name]

    return Unpickler(io.BytesIO(zlib.decompress(base64.b64decode(data)))).load()


def seals_of(exercise: ValueExercise) -> tuple[Seal, dict[str, Seal]]:
    """Of the right formula, and of each mistaken one that has a value in every case."""

    def seal(formula: Callable[..., Any]) -> Seal:
        arrays = [np.asarray(formula(*case), float) for case in exercise.cases]
        places = (_place(number) % 1 for array in arrays for number in array.flat)
        shifts = "".join("0" if 0.25 <= place < 0.75 else "1" for place in places)
        return shifts, _digest(arrays, shifts)

    mistakes = {}
    for advice, mistaken in exercise.mistakes.items():
        with suppress(ArithmeticError, TypeError, ValueError):
            mistakes[advice] = seal(mistaken)
    return seal(exercise.expected), mistakes


def _place(number: float) -> float:
    return math.log(abs(number)) / _STEP if number and math.isfinite(number) else 0.5


def _digest(arrays: Sequence[np.ndarray], shifts: str) -> str:
    numbers = [float(number) for array in arrays for number in array.flat]
    steps = [
        (number > 0, math.floor(_place(number) + int(shift) / 2))
        if number and math.isfinite(number)
        else number + 0.0  # Minus zero becomes zero.
        for number, shift in zip(numbers, shifts, strict=True)
    ]
    return hashlib.sha256(repr(([array.shape for array in arrays], steps)).encode()).hexdigest()


def _fits(given: Sequence[Any], seal: Seal) -> bool:
    shifts, digest = seal
    arrays = [array for array in map(as_array, given) if array is not None]
    is_as_long = len(arrays) == len(given) and sum(array.size for array in arrays) == len(shifts)
    return is_as_long and _digest(arrays, shifts) == digest
