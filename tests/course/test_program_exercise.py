"""The check of a whole program."""

from dataclasses import replace

import pytest

from support.kernels.whole_program import SOURCE, SQUARES, expected
from warplab.course.checking.check import judge
from warplab.course.program_exercise import FREES_ITS_MEMORY, TIMES_WITH_EVENTS, Run
from warplab.runtime.cells.program import Program

PROGRAM = Program({"cell.cu": SOURCE})
PLAIN = replace(SQUARES, must_report=(), needs_kernels=False)


def changed(*pairs):
    source = SOURCE
    for old, new in pairs:
        assert old in source
        source = source.replace(old, new)
    return Program({"cell.cu": source})


def on_runs(exercise, **fields):
    """The verdict if the runs are right, but for these fields."""
    cases = exercise.orders(PROGRAM, "T4").cases
    runs = [replace(Run(stdout=expected(case), calls=["launch"]), **fields) for case in cases]
    return exercise.assess(PROGRAM, runs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "edits", "mistake", "said"),
    [
        (PLAIN, [("sum += x[i];", "sum += y;")], "The program does not compile.", "line 18"),
        (
            PLAIN,
            [("x[i] *= x[i];", "x[0] += x[i];  // warplab: accept race")],
            "Threads race with no barrier between them.",
            "line 8",
        ),
        (
            PLAIN,
            [("check(cudaFree(d));", "return *d;")],
            "The host code misuses memory or the CUDA runtime.",
            "line 20",
        ),
        (
            replace(PLAIN, needs_kernels=True),
            [("x[i] *= x[i]", "x[i] += 0"), ("sum += x[i]", "sum += x[i] * x[i]")],
            "The result does not come from a kernel.",
            "the host does the work",
        ),
        (
            replace(SQUARES, needs_kernels=False),
            [("check(cudaGetLastError());", "cudaGetLastError();")],
            "A failed launch is not reported.",
            "cudaGetLastError()",
        ),
        (
            replace(PLAIN, seconds=2),
            [("int n =", "for (volatile int k = 0; !k;); int n =")],
            "The program does not finish.",
            "2 seconds",
        ),
    ],
)
def test_a_mistake_is_named(exercise, edits, mistake, said):
    verdict = judge(exercise, changed(*edits))
    assert (verdict.status, verdict.mistake) == ("failed", mistake), verdict
    assert said in str(verdict)


def test_a_stub_is_not_started_and_anything_else_is_no_program():
    assert judge(SQUARES, Program({"cell.cu": "// Your code here"})).status == "not started"
    assert judge(replace(SQUARES, begun_by="cudaEvent"), PROGRAM).status == "not started"
    stub = Program({"cell.cu": "int main() {\n// Your code here: 1 line.\n}"})
    assert SQUARES.assess(stub, [Run()]).status == "not started"
    assert judge(SQUARES, print).mistake == "The check is not given a program."
    assert "no file gone.cu" in str(judge(SQUARES, "gone.cu"))


def test_any_edit_draws_other_inputs():
    variants = [PROGRAM, changed(("{\n", "{ \n")), Program({"a.cu": SOURCE})]
    variants.append(Program(PROGRAM.files, ["-DSUM=5"]))
    assert len({SQUARES.orders(each, "T4").cases[0].stdin for each in variants}) == 4


@pytest.mark.parametrize(
    ("wanted", "printed", "is_right"),
    [
        ("x = 1.5\ntime ... ms", "x=1.50001\n\n time 2e-3 ms\n", True),
        ("x = 1.5", "x = 1.501", False),
        ("x = 1.5", "x = nan", False),
        ("x = 1.5", "x = 1.4\nx = 1.5", False),
        ("x = 1.5", "x = 1.5\nx = 1.4", False),
        ("x = 1.5", "", False),
        ("n = 1000000", "n = 1000001", False),
        ("time ...", "time ...", False),
        ("time ...", "time inf", False),
    ],
)
def test_how_output_is_compared(wanted, printed, is_right):
    assert on_runs(replace(PLAIN, expected=lambda _: wanted), stdout=printed).passed == is_right


def test_status_files_advice_and_facts():
    assert on_runs(PLAIN, status=3).mistake == "The exit status is wrong."
    crashed = on_runs(PLAIN, status=134, fault="it called abort()", fault_kind="CrashError")
    assert crashed.mistake == "The program crashes."
    assert on_runs(PLAIN, status=-11).mistake == "The program crashes."
    assert on_runs(replace(PLAIN, output_file="out")).mistake == "It writes no file out."
    advised = replace(PLAIN, mistakes={"Copy it back.": lambda _: "sum = 0"})
    assert on_runs(advised, stdout="sum = 0").mistake == "Copy it back."
    strict = replace(PLAIN, facts=[TIMES_WITH_EVENTS, FREES_ITS_MEMORY])
    timed = ["cudaMalloc", "cudaEventRecord", "launch", "cudaEventRecord", "cudaEventElapsedTime"]
    assert on_runs(strict, calls=[*timed, "cudaFree"]).passed
    assert on_runs(strict, calls=timed).mistake == FREES_ITS_MEMORY.otherwise
    assert on_runs(strict, calls=timed[2:]).mistake == TIMES_WITH_EVENTS.otherwise
