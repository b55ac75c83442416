"""One answer's way through: gathered as bytes in one process, and marked in another."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from warplab.classroom.evidence import files
from warplab.classroom.evidence.kernels import code_digest
from warplab.classroom.evidence.launches import ReplayedLaunches, gather_launches
from warplab.classroom.evidence.leaderboard import NotTimed, predicted_seconds
from warplab.classroom.evidence.programs import RunsOf, gather_program, judge_program
from warplab.classroom.evidence.values import ReplayedAnswer, gather_values
from warplab.course.checking.check import not_a_function
from warplab.course.kernel_exercise import KERNEL_ITSELF, KernelExercise, is_kernel
from warplab.course.program_exercise import ProgramExercise
from warplab.course.verdict import Exercise, Verdict, mistake_of
from warplab.definitions.judging import with_current_definitions
from warplab.machine import MachineError
from warplab.runtime.recording import RecordedAnswer

MOST_REASONS, LONGEST_REASON = 40, 8000


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    code_digest: str | None = None
    predicted_seconds: float | None = None


@with_current_definitions
def gather(exercise: Exercise, answer: Any) -> tuple[dict[str, Any], bool]:
    """The evidence, and whether it is settled: not a stub, and not waiting for a later cell."""
    if isinstance(exercise, ProgramExercise):
        return gather_program(answer)
    if isinstance(exercise, KernelExercise) and is_kernel(answer):
        return {"is_kernel": True}, True
    if not callable(answer):
        return {"not_callable": type(answer).__name__}, True
    if isinstance(exercise, KernelExercise):
        return gather_launches(exercise, answer)
    return gather_values(exercise, answer)


def unreadable(exercise: Exercise, fault: BaseException) -> Judged:
    cause = str(fault) if isinstance(fault, files.BadEvidence) else "it is damaged"
    reason = f"The grader cannot use what this answer left: {cause}."
    mistake = "The grader cannot use what the answer left."
    return Judged(_tidy(Verdict(exercise.name, "failed", [reason], mistake=mistake)))


def judge_evidence(
    exercise: Exercise, data: bytes, *, timed: bool, runs_of: RunsOf | None = None
) -> Judged:
    """On the GPU in use. It gives a verdict, unless a machine was at fault: that is an OSError."""
    try:
        evidence = files.from_bytes(data)
        if isinstance(exercise, ProgramExercise):
            assert runs_of, "a program is never run by the process that scores it"
            judged = Judged(*judge_program(exercise, evidence, runs_of))
        elif "is_kernel" in evidence:
            judged = Judged(Verdict(exercise.name, "failed", [KERNEL_ITSELF]))
        elif "not_callable" in evidence:
            reason = not_a_function(str(evidence["not_callable"]))
            judged = Judged(Verdict(exercise.name, "failed", [reason]))
        elif isinstance(exercise, KernelExercise):
            # No answer can hold the results for inputs that are drawn from the answer itself.
            launches = ReplayedLaunches(evidence, salt=hashlib.sha256(data).digest())
            judged = _judge_launches(exercise, launches, timed)
        else:
            judged = Judged(exercise.judge(answer := ReplayedAnswer(evidence)))
            if answer.fault:
                raise answer.fault
    except OSError:
        raise
    except Exception as fault:
        return unreadable(exercise, fault)
    if judged.verdict.mistake == mistake_of(MachineError):
        raise MachineError(judged.verdict.reasons[-1].removeprefix("MachineError: "))
    return replace(judged, verdict=_tidy(judged.verdict))


def _judge_launches(exercise: KernelExercise, launches: ReplayedLaunches, timed: bool) -> Judged:
    answer = RecordedAnswer(launches)
    verdict = exercise.judge(answer)
    if launches.fault:
        raise launches.fault
    if verdict.status == "not started":
        return Judged(verdict)
    checked, seconds = list(launches.kernels.values()), None
    if verdict.status == "failed":
        # The numbers in the message are then those that the student saw at home.
        at_home = exercise.judge(RecordedAnswer(replace(launches, salt=b"")))
        verdict = at_home if at_home.status == "failed" else verdict
    elif verdict.passed and timed:
        try:
            seconds = predicted_seconds(exercise, answer, checked)
        except NotTimed as refusal:
            verdict = replace(verdict, reasons=[*verdict.reasons, *refusal.args])
    return Judged(verdict, code_digest(checked), seconds)


def _tidy(verdict: Verdict) -> Verdict:
    reasons = [files.printable(each, LONGEST_REASON) for each in verdict.reasons[:MOST_REASONS]]
    return replace(verdict, reasons=reasons)
