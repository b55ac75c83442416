"""The evidence for a whole program: its source, and later what its runs printed."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from warplab.classroom.evidence import files
from warplab.classroom.evidence.lab_checks import needs_of
from warplab.classroom.student_assignment import StudentAssignment
from warplab.course.program_exercise import ProgramExercise, program_of
from warplab.course.verdict import Diagnosis, Verdict
from warplab.definitions.cuda_cells import bare_code, has_main
from warplab.hardware import find_gpu
from warplab.hardware.instructions import gpu_with, what_is_lacking
from warplab.runtime.cells.observing import Orders, Run, runs_from
from warplab.runtime.cells.program import Program, emulated_gpu, is_inside

RUNS_FOLDER = "runs"
"""Inside the evidence. The grader makes it anew once the notebook's process has ended."""
MOST_CHARACTERS = 2**20
RunsOf = Callable[[Orders], list[Run]]


def gather_program(answer: object) -> tuple[dict[str, Any], bool]:
    if isinstance(program := program_of(answer), Diagnosis):
        return {"not_a_program": str(program)}, False
    return {"program": asdict(program)}, has_main(program.code)


def _program_in(evidence: dict[str, Any]) -> Program:
    texts, flags = evidence["program"]["files"], evidence["program"]["flags"]
    program = Program({name: str(text) for name, text in texts.items()}, list(map(str, flags)))
    files.require(all(map(is_inside, texts)), "a file of its program is outside its folder")
    files.require(len(program.code) <= MOST_CHARACTERS, "its program has over 1 MiB of source")
    return program


def _place(folder: Path, exercise: str, orders: Orders) -> Path:
    name = hashlib.sha256(ascii((exercise, asdict(orders.program))).encode()).hexdigest()
    return folder / RUNS_FOLDER / f"{name}.json"


def to_run(folder: Path, assigned: StudentAssignment) -> Iterator[tuple[str, Orders, Path]]:
    """Each distinct program, the latest first: its exercise, and where its runs are to be put."""
    seen = set()
    for name in assigned.exercises:
        if not isinstance(exercise := assigned.exercise(name), ProgramExercise):
            continue
        for number in reversed(range(files.MOST_ANSWERS)):
            orders = None
            # Scoring meets the same fault, and reports it.
            with suppress(Exception):
                evidence = files.from_bytes(files.read(files.answer_file(folder, name, number)))
                gpu = _gpu(assigned, needs_of(name, evidence.get("needs")))
                orders = exercise.orders(_program_in(evidence), gpu)
            if orders and (place := _place(folder, name, orders)) not in seen:
                seen.add(place)
                yield name, orders, place


def _gpu(assigned: StudentAssignment, needs: str | None) -> str:
    may_lack = needs and needs != "triton" and not assigned.gpu_file
    if needs and may_lack and what_is_lacking(find_gpu(assigned.gpu), needs):
        return find_gpu(gpu_with(needs)).name
    return assigned.gpu


def stored_runs(folder: Path, exercise: str, orders: Orders) -> list[Run]:
    files.require((place := _place(folder, exercise, orders)).exists(), "its runs did not finish")
    return runs_from(files.read(place))


def judge_program(
    exercise: ProgramExercise, evidence: dict[str, Any], runs_of: RunsOf
) -> tuple[Verdict, str | None]:
    """With a digest of its source, in which comments and spaces take no part."""
    if "not_a_program" in evidence:
        reason = Diagnosis(str(evidence["not_a_program"]), "The check is not given a program.")
        return Verdict(exercise.name, "failed", [reason]), None
    orders = exercise.orders(program := _program_in(evidence), emulated_gpu())
    verdict = exercise.assess(program, runs_of(orders) if orders else [])
    digest = hashlib.sha256(ascii("".join(bare_code(program.code).split())).encode()).hexdigest()
    return verdict, None if verdict.status == "not started" else digest
