"""Evidence for an exercise that is no kernel: what each call returned, raised or changed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.classroom.evidence.files import BadEvidence
from warplab.classroom.evidence.json_codec import decode, encode
from warplab.course.verdict import Answer, Described, Exercise, describe_exception, exception_kind
from warplab.numba_bridge.tensors import is_tensor


def _state(argument: Any) -> Any:
    """Of an argument that an answer may change, and an assessor then look at."""
    is_mutable = isinstance(argument, list | dict | np.ndarray) or is_tensor(argument)
    return encode(argument) if is_mutable else None


def gather_values(exercise: Exercise, answer: Answer) -> tuple[dict[str, Any], bool]:
    """The evidence, and whether the answer returned something and met no missing name.

    The exercise's own `judge` makes the calls, so they are the ones that it will make again.
    """
    calls: list[dict[str, Any]] = []
    lacks_a_name = False

    def watched(*arguments: Any) -> Any:
        nonlocal lacks_a_name
        before = list(map(_state, arguments))
        try:
            returned = encode(answer(*arguments))
        except (Exception, SystemExit) as error:
            lacks_a_name |= isinstance(error, NameError)
            calls.append({"raised": [describe_exception(error), exception_kind(error).__name__]})
            raise
        after = enumerate(map(_state, arguments))
        changed = [[place, state] for place, state in after if state != before[place]]
        calls.append({"returned": returned, "changed": changed})
        return decode(returned)

    is_begun = exercise.judge(watched).status != "not started"
    name = str(getattr(answer, "__name__", "It"))
    return {"name": name, "calls": calls}, is_begun and not lacks_a_name


@dataclass
class ReplayedAnswer:
    """Does again, call by call, what the student's function did."""

    evidence: dict[str, Any]
    fault: Exception | None = None
    """With the evidence. A judge would take it for the answer's own."""
    __name__: str = field(init=False)

    def __post_init__(self) -> None:
        self.__name__, self._calls = str(self.evidence["name"]), iter(self.evidence["calls"])

    def __call__(self, *arguments: Any) -> Any:
        try:
            if (call := next(self._calls, None)) is None:
                raise BadEvidence("it has too few calls")
            if "raised" not in call:
                for place, state in call["changed"]:
                    _change(arguments[place], decode(state))
                return decode(call["returned"])
            raised = Described(*map(str, call["raised"]))
        except Exception as fault:
            self.fault = fault
            raise
        raise raised


def _change(argument: Any, state: Any) -> None:
    """In place, since the assessor may hold the same object, or one of its parts."""
    if is_tensor(argument):
        argument.data, argument.grad = state.detach(), state.grad
    elif isinstance(argument, np.ndarray):
        argument.shape = state.shape
        argument[...] = state
    elif isinstance(argument, dict):
        argument.clear()
        argument.update(state)
    elif isinstance(argument, list):
        for place, (part, new) in enumerate(zip(argument, state, strict=False)):
            if _state(part) is not None and type(part) is type(new):
                _change(part, new)
                state[place] = part
        argument[:] = state
