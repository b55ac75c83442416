"""An exercise whose answer is a whole CUDA C++ program."""

import hashlib
import math
import os
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings.runtime import cudaGetErrorString

from warplab.course.verdict import KNOWN_EXCEPTIONS, Diagnosis, Verdict, mistake_of, right_in
from warplab.definitions.cuda_cells import bare_code, has_main
from warplab.errors import CompileError
from warplab.runtime.cells.observing import FAILURES, Case, Orders, Run, observe
from warplab.runtime.cells.program import Program, emulated_gpu
from warplab.runtime.cudart.crashes import CrashError

__all__ = ["FREES_ITS_MEMORY", "TIMES_WITH_EVENTS", "Case", "Fact", "ProgramExercise", "Run"]

_WORD = re.compile(r"\.\.\.|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[^\W\d]+|\S")
_STUB = re.compile(r"// Your code here")
_SHOWN = 200


@dataclass(frozen=True)
class Fact:
    """Something that must be true of the first case's run.

    `holds` is given the Run. `otherwise` is what the learner is told, and the kind of mistake.
    """

    holds: Callable[[Run], bool]
    otherwise: str


def _calls(run: Run, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, name)) for name in run.calls)


def _is_timed(run: Run) -> bool:
    calls = iter(run.calls)
    steps = ("cudaEventRecord", "launch", "cudaEventRecord", "cudaEventElapsedTime")
    return all(any(name.startswith(step) for name in calls) for step in steps)


TIMES_WITH_EVENTS = Fact(
    _is_timed,
    "The kernel is not timed with events. Record one event before the launch and one after it,"
    " wait for the second, and give both to cudaEventElapsedTime.",
)
FREES_ITS_MEMORY = Fact(
    lambda run: _calls(run, r"cudaFree(Async)?") >= _calls(run, FAILURES["cudaMalloc"][0]),
    "Some device memory is never freed. Each cudaMalloc needs its cudaFree.",
)


@dataclass(frozen=True)
class ProgramExercise:
    """The check builds the learner's source, and runs it on the emulator in each case.

    `name`: the permanent name that `wl.check` takes.
    `cases`: makes the Cases from a NumPy generator, which is seeded anew for each source.
    `expected`: gives the right output for a Case. Spaces and blank lines do not count, and `...`
        stands for any number.
    `tolerance`: for numbers with a point or an exponent: relative, or absolute below 1.
    `mistakes`: maps advice to a mistaken `expected`. A program that always agrees gets that advice.
    `output_file`: the file that the program must write its output to, if not to stdout.
    `needs_kernels`: whether the output must go wrong when launches are made to do nothing.
    `must_report`: any of "cudaMalloc", "cudaMemcpy" and "launch". Each such call is made to fail
        in turn. The program must print the error's text or name, and end with a status above 0.
    `facts`: more that must be true of a run, such as TIMES_WITH_EVENTS.
    `begun_by`: a regular expression that any attempt matches, and that the stub does not.
    `file_name`: the name under which it may be handed in as a bare file, such as "add.cu".
    `flags`: for nvcc, besides the learner's own. `seconds`: the limit on one run's CPU time.
    """

    evidence = "program"
    name: str
    cases: Callable[[np.random.Generator], Sequence[Case]]
    expected: Callable[[Case], str]
    tolerance: float = 1e-4
    mistakes: Mapping[str, Callable[[Case], str]] = field(default_factory=dict)
    output_file: str = ""
    needs_kernels: bool = True
    must_report: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    begun_by: str = ""
    file_name: str = ""
    flags: Sequence[str] = ()
    seconds: float = 30

    def __post_init__(self) -> None:
        if isinstance(self.must_report, str) or not set(self.must_report) <= FAILURES.keys():
            raise ValueError(f"must_report is a list of some of {', '.join(map(repr, FAILURES))}.")

    def judge(self, answer: Any) -> Verdict:
        if isinstance(program := program_of(answer), Diagnosis):
            return Verdict(self.name, "failed", [program])
        orders = self.orders(program, emulated_gpu())
        return self.assess(program, observe(orders) if orders else [])

    def orders(self, program: Program, gpu: str) -> Orders | None:
        """None if it has not been started. They hold no expected result."""
        if not has_main(program.code) or not re.search(self.begun_by, bare_code(program.code)):
            return None
        whole = Program(program.files, [*self.flags, *program.flags])
        changes = ["no kernels"] * self.needs_kernels + list(self.must_report)
        return Orders(whole, gpu, self._cases(program), changes, self.output_file, self.seconds)

    def _cases(self, program: Program) -> Sequence[Case]:
        """No program can hold the results for inputs that are drawn from its own text."""
        seed = hashlib.sha256(
            repr((self.name, [*program.files.items()], [*program.flags])).encode()
        )
        return self.cases(np.random.default_rng(list(seed.digest())))

    def assess(self, program: Program, runs: Sequence[Run]) -> Verdict:
        if not self.orders(program, ""):
            lacks = "none of your code" if has_main(program.code) else "no main function"
            return Verdict(self.name, "not started", [f"The program has {lacks} yet."])
        first, cases = runs[0], self._cases(program)
        is_idle = "launch" not in first.calls and not first.fault and first.status >= 0
        if _STUB.search(program.code) and is_idle and self._wrong(cases[0], first):
            return Verdict(self.name, "not started", ["The program launches no kernel yet."])
        if reasons := next(self._objections(cases, runs), None):
            return Verdict(self.name, "failed", reasons)
        return Verdict(self.name, "passed", [right_in(len(cases))])

    def _objections(self, cases: Sequence[Case], runs: Sequence[Run]) -> Iterator[Sequence[str]]:
        """Only the first is used, so each may count on those before it."""
        if runs[0].fault_kind == CompileError.__name__:
            yield [Diagnosis(f"CompileError: {runs[0].fault}", "The program does not compile.")]
        for number, case in enumerate(cases):
            if wrong := self._wrong(case, runs[number]):
                advice = self._advice(cases, runs)
                # Advice names the mistake better than a wrong line does.
                yield [f"It was run {_inputs(case)}.", str(wrong) if advice else wrong, *advice]
        changed = runs[len(cases) :]
        if self.needs_kernels and not (
            "launch" in runs[0].calls and self._wrong(cases[0], changed[0])
        ):
            how = "The output is right even when no kernel runs, so the host does the work."
            yield [Diagnosis(how, "The result does not come from a kernel.")]
        for call in self.must_report:
            if not (failed := [run for run in changed if run.change == call]):
                yield [Diagnosis(f"The program makes no {call}.")]
            yield from ([reason] for run in failed if (reason := _unreported(call, run)))
        yield from ([Diagnosis(fact.otherwise)] for fact in self.facts if not fact.holds(runs[0]))

    def _wrong(self, case: Case, run: Run) -> Diagnosis | None:
        if ending := _bad_ending(run, self.seconds):
            return ending
        if run.status != case.status:
            said = _last_words(run)
            text = f"It ends with status {run.status}, and it must end with {case.status}.{said}"
            return Diagnosis(text, "The exit status is wrong.")
        if self.output_file and run.written is None:
            return Diagnosis(f"It writes no file {self.output_file}.")
        return self._difference(run, self.expected(case))

    def _difference(self, run: Run, expected: str) -> Diagnosis | None:
        texts = (run.written or "") if self.output_file else run.stdout, expected
        given, wanted = ([line.strip() for line in t.split("\n") if line.strip()] for t in texts)
        for number, (line, right) in enumerate(zip_longest(given, wanted, fillvalue=""), 1):
            pairs = zip_longest(_WORD.findall(line), _WORD.findall(right), fillvalue="")
            if differing := [(a, b) for a, b in pairs if not _agree(a, b, self.tolerance)]:
                text = f"Line {number} of the output is not right."
                text += f"\n  yours     {line[:_SHOWN] or '(no such line)'}"
                text += f"\n  expected  {right[:_SHOWN] or '(no such line)'}"
                word, right_word = differing[0]
                if _number(word) is None or _number(right_word) is None:
                    text += "\nPrint anything else to stderr." * (len(given) > len(wanted))
                    return Diagnosis(text, "The output does not have the form that is asked for.")
                text += f"\nIt has {word} in place of {right_word}." * (len(right) > _SHOWN)
                return Diagnosis(text, "The result is wrong.")
        return None

    def _advice(self, cases: Sequence[Case], runs: Sequence[Run]) -> list[str]:
        pairs = list(zip(cases, runs, strict=False))
        return [
            Diagnosis(advice)
            for advice, mistaken in self.mistakes.items()
            if not any(self._difference(run, mistaken(case)) for case, run in pairs)
        ]


def program_of(answer: object) -> Program | Diagnosis:
    """With the headers that it includes, so that it can be built in any folder."""
    if isinstance(answer, Program):
        return answer.with_headers(Path())
    if isinstance(answer, str | os.PathLike) and str(answer).lower().endswith(".cu"):
        if not (path := Path(answer)).is_file():
            return Diagnosis(f"There is no file {path}.", "The program's file is missing.")
        name = re.sub(r"[^\w.-]", "_", path.stem) + ".cu"
        return Program({name: path.read_text("utf-8-sig", "replace")}).with_headers(path.parent)
    return Diagnosis(
        "Give the check a program: the name from `%%cuda --name NAME`, or a .cu file's path. This"
        f" is a {type(answer).__name__}.",
        "The check is not given a program.",
    )


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _agree(word: str, right: str, tolerance: float) -> bool:
    value, wanted = _number(word), _number(right)
    if word == right or value is None or not math.isfinite(value):
        return word == right and right != "..."
    if wanted is None or right.lstrip("+-").isdigit():
        return right == "..." or (value == wanted and abs(value) < 2**53)
    return abs(value - wanted) <= tolerance * max(1, abs(wanted))


def _inputs(case: Case) -> str:
    words = shlex.join(map(str, case.arguments))
    parts = [f"the arguments {words[:_SHOWN]}"] * bool(words)
    parts += [f"{case.stdin[:60]!r}{' and more' * (len(case.stdin) > 60)} on stdin"] * bool(
        case.stdin
    )
    parts += [f"the file {name}" for name in case.files]
    return f"with {', and '.join(parts) or 'no input'}"


def _own_stderr(run: Run) -> str:
    """Without what warplab and the compiler said."""
    ours = r"warplab: .*(\n  line .*)?|warning: .*\n  line .*"
    return re.sub(ours, "", run.stderr.replace(run.fault, ""))


def _last_words(run: Run) -> str:
    lines = _own_stderr(run).strip().splitlines()
    said = f" Its last message is:\n  {lines[-1][:_SHOWN]}" if lines else ""
    # The stand-in explains each status that it gives, above the line of the call.
    causes = re.findall(r"warplab: (.*\n  line .*)", run.stderr)
    return said + "".join(f"\n{cause}" for cause in causes[-1:])


def _bad_ending(run: Run, seconds: float) -> Diagnosis | None:
    if run.fault_kind == CrashError.__name__:
        return Diagnosis(f"CrashError: {run.fault}", "The program crashes.")
    if run.fault:
        kind = KNOWN_EXCEPTIONS.get(run.fault_kind, Exception)
        return Diagnosis(f"{kind.__name__}: {run.fault}", mistake_of(kind))
    if -run.status in (signal.SIGPROF, signal.SIGALRM):
        text = f"It was stopped at the limit of {seconds:g} seconds. Does a loop never end?"
        return Diagnosis(text, "The program does not finish.")
    if -run.status == signal.SIGXFSZ:
        return Diagnosis("It was stopped, because it prints or writes far too much.")
    if run.status < 0:
        text = f"It crashes: {signal.strsignal(-run.status)}.{_last_words(run)}"
        return Diagnosis(text, "The program crashes.")
    return None


def _unreported(call: str, run: Run) -> Diagnosis | None:
    error = FAILURES[call][1]
    words = cudaGetErrorString(error)[1].decode()
    opening = f"The check made {call} number {run.failing + 1} fail, with the error {words!r}."
    printed = run.stdout + _own_stderr(run)
    if words not in printed and error.name not in printed:
        how = "what cudaGetLastError() returns after a launch" if call == "launch" else "its status"
        text = f"{opening} The program does not print that error. Check {how}, and print"
        return Diagnosis(f"{text} cudaGetErrorString of it.", f"A failed {call} is not reported.")
    has_aborted = run.status in (-signal.SIGABRT, 128 + signal.SIGABRT)
    if not has_aborted and (run.fault or run.status <= 0):
        text = f"{opening} The program prints it, and must then end with a status that is not 0."
        return Diagnosis(text, f"The program carries on after a failed {call}.")
    return None
