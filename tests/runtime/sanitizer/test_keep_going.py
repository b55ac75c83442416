"""Carrying on after faults, and accepting races, from Python."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault, run_cpp
from warplab.classroom.evidence import files
from warplab.classroom.evidence.answers import gather, judge_evidence
from warplab.course.catalogue import COURSE
from warplab.course.checking.check import judge
from warplab.course.verdict import Verdict

ACCEPT = "// warplab: accept race"
TEST_FIRST = "if (t > y[0]) atomicMax(y, t);"


@contextmanager
def faults(*expected, **options):
    """Each of `expected` is a kind, a count and what the fault ended."""
    with pytest.raises(wl.KernelError, match=r"^\d+ fault"), wl.keep_going(**options) as report:
        yield report
    assert [(each.kind, each.count, each.ended) for each in report.faults] == list(expected)


def test_each_distinct_fault_is_printed_once_and_counted(capsys, tmp_path):
    body = """for (int i = 0; i < 3; ++i) y[0] = t + i;
    __syncthreads();
    y[t] = x[t + 60] + 100;
    x[t] = t;"""
    with faults(
        ("RaceError", 2, None),
        ("OutOfBoundsError", 2, None),
        ("RaceError", 2, None),
        report=tmp_path / "faults.json",
    ):
        run_cpp(body)
        x, y = run_cpp(body)
    assert y.tolist() == [161, 162, 163, 164] + [100] * 60 and x.tolist() == list(range(64))
    assert capsys.readouterr().err.count("Error: ") == 3
    report = json.loads((tmp_path / "faults.json").read_text())
    assert (report["version"], report["complete"], report["accepted_races"]) == (1, True, [])
    texts = [line["text"] for line in report["faults"][2]["lines"]]
    assert texts == ["y[t] = x[t + 60] + 100;", "x[t] = t;"]


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        ("y[t - 2] = 5; x[t] = 0;", "OutOfBoundsError", [5, 5, 0, 0]),
        ("y[t] = 1 + atomicAdd(x + t / 2 * 99 + t % 2, 9);", "OutOfBoundsError", [2, 3, 1, 1]),
        ("y[t] = 1 + *(int*)(t % 2 * (long)(x + t));", "OutOfBoundsError", [1, 3, 1, 5]),
        ("y[t] = *(int*)((char*)x + 2 * t);", "MisalignedError", [1, 0, 2, 0]),
        (
            "__shared__ int s[2]; s[t] = t + 1; __syncthreads(); y[t] = s[t % 2];",
            "OutOfBoundsError",
            [1, 2, 1, 2],
        ),
        (
            "__shared__ int s[4]; if (t) s[t] = t; __syncthreads(); y[t] = s[t];",
            "UninitializedError",
            [-1, 1, 2, 3],
        ),
    ],
)
def test_what_a_faulting_access_does(body, kind, expected):
    with faults((kind, 1, None)):
        _, y = run_cpp(body, threads=4)
    assert y.tolist() == expected


def test_numba_and_a_slice_whose_neighbours_stay_whole():
    @cuda.jit
    def fill(x):
        x[cuda.grid(1)] = 1

    whole = cuda.to_device(np.zeros(8))
    with faults(("OutOfBoundsError", 1, None)) as report:
        fill[1, 6](whole[2:5])
    assert whole.copy_to_host().tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
    assert report.faults[0].lines[0]["file"] == __file__


def test_faults_that_end_only_their_launch():
    with faults(("DeviceAssertError", 1, "launch"), ("BarrierError", 1, "launch")):
        run_cpp("assert(t != 3);")
        run_cpp("if (t < 7) __syncthreads(); else { y[t] = 1; __syncwarp(); }", threads=32)
        assert run_cpp("y[t] = 2;")[1].all()


def test_other_errors_are_raised_at_once():
    with pytest.raises(wl.CompileError), wl.keep_going() as report:
        run_cpp("y[t] = nothing;")
    assert (report.faults[0].ended, report.is_complete) == ("program", False)
    fault(wl.RaceError, lambda: run_cpp(TEST_FIRST))


def test_a_race_between_streams():
    kernel, x = cpp("*x = 1;", "int* x"), cuda.to_device(np.zeros(1, np.int32))
    with faults(("RaceError", 1, None)):
        for stream in (cuda.stream(), cuda.stream()):
            kernel((1,), (1,), (x,), stream=stream)


@pytest.mark.parametrize("sample", [False, True])
def test_profiles(sample):
    def launcher(body):
        return lambda y: cpp(f"int t = threadIdx.x;\n{body}", "int* y")((2,), (64,), (y,))

    y = np.zeros(64, np.int32)
    assert wl.profile(launcher(TEST_FIRST + ACCEPT), y, sample=sample).launches
    with faults(("OutOfBoundsError", 1, None)):
        assert wl.profile(launcher("atomicAdd(y + t + 1, 1);"), y, sample=sample).launches


def test_a_comment_accepts_a_race_with_no_option(capsys):
    assert run_cpp(TEST_FIRST + ACCEPT, blocks=2)[1][0] == 63
    with wl.keep_going() as report:
        run_cpp(TEST_FIRST + ACCEPT, blocks=2)
    assert [(race.kernel, race.accepted_by) for race in report.accepted_races] == [
        ("k", ["comment"])
    ]
    assert "1 accepted race" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["largest", "test_keep_going.py"])
def test_an_option_accepts_a_race(name):
    source = """__global__ void largest(int* best) {
        if ((int)threadIdx.x > *best) atomicMax(best, (int)threadIdx.x);
    }"""
    kernel, best = wl.RawKernel(source, "largest"), np.zeros(1, np.int32)
    with faults(("RaceError", 1, None), accept_races=[f"{name}:1"]) as report:
        kernel((1,), (64,), (best,))
    assert report.unused_acceptances == [f"{name}:1"]
    with wl.keep_going([f"{name}:{report.faults[0].lines[0]['line']}"]) as report:
        kernel((1,), (64,), (best := np.zeros(1, np.int32),))
    assert (best[0], len(report.accepted_races), report.unused_acceptances) == (63, 1, [])


@pytest.mark.parametrize("accepted", ["x[t] = __ldcg(y);", "if (t == 9) __stcg(y, 4);"])
def test_an_accepted_race_hides_no_other_on_the_same_element(accepted):
    body = f"if (t == 1) x[64] = __ldcg(y);\n{accepted} {ACCEPT}\nif (t == 2) __stcg(y, 1);"
    fault(wl.RaceError, lambda: run_cpp(body, size=65), "x[64] = ", "__stcg(y, 1)")
    fault(wl.OutOfBoundsError, lambda: run_cpp(f"y[t + 1] = 1; {ACCEPT}"))


def test_bad_options(tmp_path):
    (mine := tmp_path / "mine.json").write_text("{}")
    for options in ({"accept_races": ["k"]}, {"report": "program.py"}, {"report": mine}):
        with pytest.raises(ValueError), wl.keep_going(**options):
            pass
    assert mine.read_text() == "{}"


@cuda.jit
def racing_matmul(A, B, C):
    column, row = cuda.grid(2)
    if row < C.shape[0] and column < C.shape[1]:
        total = np.float32(0)
        for k in range(A.shape[1]):
            total += A[row, k] * B[k, column]
        C[row, column] = total + 0 * C[0, 0]  # warplab: accept race


def matmul(A, B, C):
    C.copy_to_device(np.zeros(C.shape, C.dtype))
    racing_matmul[(C.shape[1] // 16 + 1, C.shape[0] // 16 + 1), (16, 16)](A, B, C)


def test_checks_and_the_grader_ignore_it_all():
    exercise = COURSE.exercise("matmul.naive")
    with wl.keep_going() as report:
        matmul(*(cuda.to_device(np.ones((4, 4), np.float32)) for _ in "ABC"))
        verdict = wl.check("matmul.naive", matmul)
        graded = judge_evidence(exercise, files.to_bytes(gather(exercise, matmul)[0]), timed=False)
        assert wl.find_fault(run_cpp, TEST_FIRST + ACCEPT).error
    assert report.accepted_races and not report.faults
    assert "RaceError" in str(verdict) and "RaceError" in str(graded.verdict)


def test_an_answer_cannot_keep_going_by_itself():
    class CallsTheAnswer:
        name = "calls"

        def judge(self, answer):
            fault(wl.RaceError, answer)
            return Verdict(self.name, "passed", [])

    def answer():
        with wl.keep_going():
            run_cpp(TEST_FIRST + ACCEPT)

    assert judge(CallsTheAnswer(), answer).passed
