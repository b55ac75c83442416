"""The source text that takes the place of an exercise with a formula, in a student's process."""

import base64
import io
import pickle
import sys
import zlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from warplab.classroom.evidence.json_codec import decode, encode
from warplab.course.sealed_exercise import seals_of
from warplab.course.table_exercise import TableExercise
from warplab.course.trial_exercise import TrialExercise
from warplab.course.value_exercise import ValueExercise
from warplab.numba_bridge.tensors import is_tensor

Sealable = ValueExercise | TableExercise | TrialExercise
Form = Callable[[Sealable, Mapping[str, str], ModuleType], str]
IMPORTS = """\
from warplab.course.sealed_exercise import InputsOnly, SealedExercise, unpacked
from warplab.course.table_exercise import TableExercise
from warplab.course.trial_exercise import TrialExercise
"""


def for_a_handout(exercise: Sealable, written: Mapping[str, str], module: ModuleType) -> str:
    """It lacks the held-out cases. `written` has the source of the exercise's arguments."""
    name = repr(exercise.name)
    if isinstance(exercise, ValueExercise):
        rest = ", ".join(map(repr, (*seals_of(exercise), exercise.whole_numbers)))
        return f"SealedExercise({name}, {written['cases']}, {rest})"

    def shown(items: Any) -> list[Any]:
        return list(items)[: -exercise.held_out_count or None]

    if isinstance(exercise, TrialExercise):
        return f"TrialExercise({name}, lambda: {_packed(shown(exercise.trials()), module)})"

    def look_up(formula: Any) -> str:
        cases = shown(exercise.cases())
        results = {exercise.describe(*case): formula(*case) for case in cases}
        if len(results) < len(cases):
            raise ValueError("`describe` gives two cases the same words")
        return f"lambda *case: {_packed(results, module)}[({written['describe']})(*case)]"

    mistakes = ", ".join(f"{text!r}: {look_up(each)}" for text, each in exercise.mistakes.items())
    return (
        f"TableExercise({name}, lambda: {_packed(shown(exercise.cases()), module)},"
        f" {look_up(exercise.expected)}, {written['describe']}, {{{mistakes}}}, {exercise.keys!r})"
    )


def for_grading(exercise: Sealable, written: Mapping[str, str], module: ModuleType) -> str:
    """It has the inputs of all cases, and no result."""
    if isinstance(exercise, ValueExercise):
        cases = f"lambda: [*({written['cases']}), *({written.get('held_out_cases', '')})]"
    elif isinstance(exercise, TableExercise):
        cases = written["cases"]
    else:
        cases = f"lambda: {_packed([trial.arguments for trial in exercise.trials()], module)}"
    return f"InputsOnly({exercise.name!r}, {cases})"


def _packed(value: object, module: ModuleType) -> str:
    """An expression for it. A closure or a lambda cannot be packed, and raises an error."""
    own: dict[str, None] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            """The module of a teacher's checks has another name once its text has changed."""
            name = getattr(part, "__name__", "") if callable(part) else ""
            is_named = vars(module).get(name, own) is part
            if is_named and getattr(part, "__module__", None) == module.__name__:
                own[name] = None
                return name
            return None

        def reducer_override(self, part: Any) -> Any:
            """The pickles of PyTorch and pandas depend on their versions."""
            pd = sys.modules.get("pandas")
            if is_tensor(part) and part.requires_grad:
                raise pickle.PicklingError("a tensor is part of an autograd graph")
            if is_tensor(part) or (pd and isinstance(part, pd.DataFrame | pd.Series)):
                return decode, (encode(part),)
            return NotImplemented

    Pickler(file := io.BytesIO(), protocol=5).dump(value)
    names = ", ".join(f"{name!r}: {name}" for name in own)
    return f"unpacked({base64.b64encode(zlib.compress(file.getvalue())).decode()!r}, {{{names}}})"
