"""An exercise whose answer says where things go. Many are right, so its effect is judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warplab.course.value_exercise import as_array, call_text, results_of
from warplab.course.verdict import Verdict, not_an_int

Case = tuple[int, ...]
Places = Mapping[Case, Any]
"""For each case, an int or a tuple of ints."""


@dataclass(frozen=True)
class PlacementExercise:
    """An exercise whose answer maps indices to places, where many mappings are right.

    `name`: the permanent name that `wl.check` takes.
    `cases`, `shape`: the arguments of each call; () if it returns an int, or (2,) for a pair.
    `find_fault`: takes each case's place, and gives a sentence on what is wrong, or None.
    `praise`: what the verdict says on a pass.
    """

    evidence = "values"
    name: str
    cases: Sequence[Case]
    find_fault: Callable[[Places], str | None]
    praise: str
    shape: tuple[int, ...] = ()

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        if isinstance(results := results_of(self.name, self.cases, answer), Verdict):
            return results
        given = {}
        for case, value in zip(self.cases, results, strict=True):
            if (whole := as_array(value, "iu")) is None or whole.shape != self.shape:
                wanted = "a pair of ints" if self.shape else "an int"
                reason = f"{call_text(answer, case)} must return {wanted}."
                advice = "In Python, // divides to an int."
                return Verdict(self.name, "failed", [not_an_int(f"{reason} {advice}")])
            given[case] = tuple(whole.tolist()) if self.shape else int(whole)
        if fault := self.find_fault(given):
            return Verdict(self.name, "failed", [fault])
        return Verdict(self.name, "passed", [self.praise])
