"""An exercise whose answer runs on several processes. They use gloo, so a verdict needs no GPU."""

import dis
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from warplab.course.verdict import (
    Answer,
    Verdict,
    describe_exception,
    only_in_students_process,
    right_in,
)
from warplab.runtime.workers.pool import WorkerRun, run_workers, worker_session

_DO_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


class Wrong(Exception):
    pass


class OverBudget(Exception):
    pass


@dataclass(frozen=True)
class WorkerExercise:
    evidence = None
    why_not_gradable = only_in_students_process("watches the answer on several processes")
    name: str
    cases: Iterable[tuple[Any, ...]]
    description: str
    """Completes "With ...", once a case is formatted into it."""
    trial: Callable[..., str]
    """Given the answer and a case, raises Wrong or OverBudget, or says what it found."""

    def judge(self, answer: Answer) -> Verdict:
        if _is_stub(answer):
            return Verdict(self.name, "not started", ["The function does nothing yet."])
        findings, excesses = [], []
        with worker_session():
            for case in self.cases:
                opening = f"With {self.description.format(*case)}:"
                try:
                    findings.append(f"{opening} {self.trial(answer, *case)}")
                except OverBudget as excess:
                    excesses += [opening, str(excess)]
                except Wrong as mistake:
                    return Verdict(self.name, "failed", [opening, str(mistake)])
                except Exception as error:
                    return Verdict(self.name, "failed", [opening, describe_exception(error)])
        if excesses:
            return Verdict(self.name, "right, but over budget", excesses[:2])
        return Verdict(self.name, "passed", [right_in(len(findings)), findings[0]])


def on_workers(workers: int, function: Answer) -> WorkerRun:
    """A nested function travels by value, so that the workers need not import warplab."""
    return run_workers(function, workers=workers, backend="gloo", timeout=120)


def require(problem: str | None) -> None:
    if problem:
        raise Wrong(problem)


def _is_stub(answer: Answer) -> bool:
    """Known without the seconds that it takes to start processes."""
    code = getattr(answer, "__code__", None)
    return code is not None and {i.opname for i in dis.get_instructions(code)} <= _DO_NOTHING
