"""An exercise whose function gives a table, a column or a word, for inputs that are made up."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.course.value_exercise import TOLERANCE
from warplab.course.verdict import (
    Diagnosis,
    Verdict,
    describe_exception,
    is_nothing,
    returns_nothing,
    right_in,
)
from warplab.wording import counted

Case = tuple[Any, ...]


@dataclass(frozen=True)
class TableExercise:
    """An exercise whose answer returns a DataFrame, a Series or a string.

    `name`: the permanent name that `wl.check` takes.
    `cases`: makes the arguments of each call anew, since an answer may change its input.
    `expected`, `describe`: from a case, give the right result, and the text that a learner sees.
    `mistakes`: maps advice to a mistaken function. An answer that always agrees gets that advice.
    `keys`: the columns that identify a row, if the rows may be in any order.
    `held_out_count`: how many of the last cases a handout lacks. Only the grader tests those.
    """

    evidence = "values"
    name: str
    cases: Callable[[], Sequence[Case]]
    expected: Callable[..., Any]
    describe: Callable[..., str]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    keys: Sequence[str] = ()
    held_out_count: int = 0

    def judge(self, answer: Callable[..., Any]) -> Verdict:
        given = []
        for number, case in enumerate(self.cases()):
            try:
                given.append(answer(*case))
            except (Exception, SystemExit) as error:
                return self._failure(number, describe_exception(error, "It raises"))
        if all(map(is_nothing, given)):
            return returns_nothing(self.name)

        for number, fault in enumerate(self._faults(given, self.expected)):
            if fault:
                mistakes = self.mistakes.items()
                advice = [text for text, wrong in mistakes if not any(self._faults(given, wrong))]
                return self._failure(number, fault, *map(Diagnosis, advice))
        return Verdict(self.name, "passed", [right_in(len(given))])

    def _failure(self, number: int, *reasons: str) -> Verdict:
        case = f"The check made up this input:\n{self.describe(*self.cases()[number])}"
        return Verdict(self.name, "failed", [*reasons, case])

    def _faults(self, given: list[Any], formula: Callable[..., Any]) -> list[str | None]:
        pairs = zip(given, self.cases(), strict=True)
        return [self._fault(value, formula(*case)) for value, case in pairs]

    def _fault(self, value: Any, wanted: Any) -> str | None:
        import pandas as pd

        if isinstance(wanted, str | float):
            value = value.item() if isinstance(value, np.generic) else value
            is_right = isinstance(value, str | float) and value == wanted
            return None if is_right else f"It returns {reprlib.repr(value)}, which is not right."
        try:
            if isinstance(wanted, pd.Series):
                return _column_fault(value, wanted, "the result")
            return self._table_fault(pd.DataFrame(value), wanted)
        except Exception:
            shape = "a column of numbers" if isinstance(wanted, pd.Series) else "a table"
            return f"It returns a {type(value).__name__} that cannot be read as {shape}."

    def _table_fault(self, table: Any, wanted: Any) -> str | None:
        if len(table) != len(wanted):
            return f"It gives {counted(len(table), 'row')}, and there should be {len(wanted)}."
        if missing := [name for name in wanted if name not in table]:
            return f"It has no column {missing[0]!r}. It needs: {', '.join(wanted)}."
        if self.keys:
            table, wanted = (
                each.sort_values(list(self.keys), ignore_index=True) for each in (table, wanted)
            )
        faults = (_column_fault(table[name], wanted[name], repr(name)) for name in wanted)
        return next(filter(None, faults), None)


def _column_fault(column: Any, wanted: Any, name: str) -> str | None:
    import pandas as pd

    if isinstance(column, pd.DataFrame):
        return "It returns a whole table, and should return one column."
    if len(column) != len(wanted):
        return f"It gives {counted(len(column), 'value')}, and there should be {len(wanted)}."
    # pandas lines columns up by their labels, so another order is just as right.
    if isinstance(column, pd.Series) and set(column.index) == set(wanted.index):
        column = column.loc[wanted.index]
    for label, value, right in zip(wanted.index, column, wanted, strict=True):
        if not pd.api.types.is_scalar(value):
            return f"In row {label!r}, {name} is a {type(value).__name__}, and no plain value."
        is_text = isinstance(right, str) or isinstance(value, str)
        if not (value == right if is_text else np.isclose(value, right, rtol=TOLERANCE, atol=0)):
            shown = repr(value) if isinstance(value, str) else f"{value:.4g}"
            return f"In row {label!r}, {name} is {shown}, which is not right."
    return None
