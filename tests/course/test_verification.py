"""A time is shown only for a kernel that is right at the timed size."""

import copy
import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.toy_goals import give_lab_00
from warplab.answers import tiled, wmma
from warplab.course import verification
from warplab.course.checking import gains
from warplab.course.goal import Goal
from warplab.course.verification import large_matmul, verifying, why_wrong
from warplab.runtime.recording import record
from warplab.runtime.replay.partial import replay_in_part

SIDE = 256
LARGE = large_matmul(SIDE, SIDE, 32, "float32")
HEAD = """extern "C" __global__
void f(const float* A, const float* B, float* C, int m, int n, int k) {
    int col = blockIdx.x * 16 + threadIdx.x, row = blockIdx.y * 16 + threadIdx.y;
    float total = 0;
"""
LOOP = "for (int i = 0; i < k; i++) total += A[row * k + i] * B[i * n + col];"
STORE = "C[row * n + col] = total;"


def launcher(body, depth=1):
    kernel = wl.RawKernel(HEAD + body + "}", "f")

    def launch(A, B, C):
        (m, k), n = A.shape, C.shape[-1]
        kernel((n // 16, m // 16, depth), (16, 16), (A, B, C, m, n, k))

    return launch


def test_a_full_disk_is_no_wrong_result():
    def answer(A, B, C):
        raise wl.MachineError("warplab could not use a file: No space left on device.")

    with pytest.raises(wl.MachineError, match="No space left"):
        why_wrong(answer, LARGE)


def small(name, body):
    source = f'extern "C" __global__ void {name}(const float* x, float* y, int n) {{'
    kernel = wl.RawKernel(f"{source} int i = blockIdx.x * 256 + threadIdx.x; {body} }}", name)
    return lambda x, y: kernel((y.size // 256,), (256,), (x, y, y.size))


HALF_OF_K = (
    "for (int i = blockIdx.z * k / 2; i < (blockIdx.z + 1) * k / 2; i++)"
    " total += A[row * k + i] * B[i * n + col];"
)


def split_by_atomics(A, B, C):
    small("clear", "y[i] = 0;")(C, C)
    launcher(HALF_OF_K + "atomicAdd(&C[row * n + col], total);", 2)(A, B, C)


def split_by_workspace(A, B, C, add="x[i] + x[n + i]"):
    parts = cuda.device_array((2, *C.shape), np.float32)
    launcher(HALF_OF_K + "C[(blockIdx.z * m + row) * n + col] = total;", 2)(A, B, parts)
    small("add", f"y[i] = {add};")(parts, C)


def through_copies(A, B, C):
    own, result = cuda.device_array_like(B), cuda.device_array_like(C)
    small("copy", "y[n - 1 - i] = x[n - 1 - i];")(B, own)
    launcher(LOOP + STORE)(A, own, result)
    C.copy_to_device(result)


def with_a_queue(A, B, C):
    kernel = wl.RawKernel(
        HEAD.replace("int k)", "int k, int* next)")
        + """__shared__ int tile;
        if (threadIdx.x + threadIdx.y == 0) tile = atomicAdd(next, 1);
        __syncthreads();
        row = tile / (n / 16) * 16 + threadIdx.y, col = tile % (n / 16) * 16 + threadIdx.x;"""
        + f"{LOOP} {STORE} }}",
        "f",
    )
    counter = cuda.to_device(np.zeros(1, np.int32))
    kernel((C.size // 256,), (16, 16), (A, B, C, *C.shape, len(B), counter))


@pytest.mark.parametrize(
    "answer",
    [launcher(LOOP + STORE), split_by_atomics, split_by_workspace, through_copies, with_a_queue],
)
def test_what_is_worked_out_is_what_a_full_run_gives(answer):
    problem = LARGE.problem
    inputs = problem.random_inputs(1)
    wanted = np.zeros((SIDE, SIDE), bool)
    wanted[100, 37] = wanted[-1, 0] = True
    recording = record(answer, [*problem.inputs, problem.output])
    result = replay_in_part(recording, inputs, problem.output, wanted)

    assert result.known[96:112, 32:48].all() or answer is split_by_workspace
    assert result.known[wanted].all() and not result.unwritten.any()
    assert (problem.errors(result.values, inputs)[result.known] <= 1).all()
    # Only blocks that draw their work from a queue must all run.
    assert result.known.all() if answer is with_a_queue else result.known.mean() < 0.05
    assert why_wrong(answer, LARGE) == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (launcher(LOOP + f"if (row != 77 || col != 130) {STORE}"), "1 of the 65,536 elements"),
        (launcher(LOOP + f"if (blockIdx.x != 5) {STORE}"), "never written, starting at C[0, 80]"),
        (launcher(LOOP.replace("i < k", "i < min(k, 31)") + STORE), "that the emulator worked"),
        (launcher(LOOP.replace("A[row", "A[row % 240") + STORE), "C[240, 0] is"),
        (launcher(LOOP.replace("+ col", "+ col % 240") + STORE), "C[0, 240] is"),
        (launcher(LOOP + "C[row * n + col + (row == 99) * m * n] = total;"), "OutOfBoundsError"),
        (launcher(HALF_OF_K + "atomicAdd(&C[row * n + col], total);", 2), "UninitializedError"),
        (lambda *arrays: split_by_workspace(*arrays, add="x[i]"), "are wrong"),
        (lambda A, B, C: None, "launches no kernel"),
    ],
)
def test_a_slip_anywhere_in_the_grid_is_named(answer, cause):
    assert cause in "\n".join(why_wrong(answer, LARGE))


def test_a_grid_that_can_be_neither_surveyed_nor_run_gets_no_time(monkeypatch):
    monkeypatch.setenv("WARPLAB_MAX_SECONDS", "10")
    reasons = why_wrong(with_a_queue, large_matmul(4096, 4096, 512, "float32"))
    assert "may be right. Time it at a smaller size" in reasons[-1]


def fixed_grid(A, B, C):
    wmma.fed_kernel((2, 2), (32, 4, 4), wmma.arguments(A, B, C))


def test_the_ladder_neither_shows_nor_saves_the_time_of_a_fixed_grid(monkeypatch):
    saved = []
    monkeypatch.setattr("warplab.course.ladder.save_time", lambda *args: saved.append(args))
    monkeypatch.setattr("warplab.course.ladder.passes", lambda *_: True)
    ladder = wl.ladder("wmma", 512, fixed_grid, start="wmma")
    assert not saved and not any(result.is_yours for result in ladder.results)
    assert "rung" not in wl.summary("13", ladder).as_dict()
    for text in repr(ladder), ladder._repr_html_():
        assert "gets no time at 512³" in text
        assert "196,608 of the 262,144 elements of C are never written" in text


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (LOOP + STORE, ""),
        (LOOP + f"if (row != 77) {STORE}", "256 of the 65,536 elements of C are never written"),
        (LOOP + "C[row * n + col] = total + (row == 77 && col == 9);", "1 of the 65,536 elements"),
    ],
)
def test_the_route_for_a_gpu_compares_every_element(body, cause):
    reasons = verification._why_wrong_on_gpu(launcher(body), replace(LARGE, band=64))
    assert cause in reasons[1] if cause else reasons == []


def test_on_a_gpu_a_fixed_grid_gets_no_time(real_gpu):
    assert why_wrong(wmma.matmul, large := large_matmul(4096, 4096, 4096, "float16")) == []
    assert "never written" in why_wrong(fixed_grid, large)[1]


@pytest.fixture
def goal(monkeypatch):
    verify = verifying(lambda a, b, c: large_matmul(*c, a[1], "float32"))
    give_lab_00(Goal("toy.time", "Time", 1, verify=verify))
    yield lambda timing: wl.gain("toy.time", replace(timing, seconds=1), timing)
    gains.latest_gains.clear()


def arrays():
    return np.ones((SIDE, 32), "f4"), np.ones((32, SIDE), "f4"), np.zeros((SIDE, SIDE), "f4")


def test_a_goal_takes_only_the_time_of_a_right_result(goal):
    assert goal(wl.bench(tiled.matmul, *arrays())).is_met
    assert goal(wl.profile(tiled.matmul, *arrays(), sample=True).predicted).is_met

    lazy = wl.bench(launcher(LOOP + f"if (row < 128) {STORE}"), *arrays())
    gain = goal(lazy)
    assert not gain.is_met and "never written" in repr(gain) and lazy.duration not in repr(gain)
    assert wl.summary("00").as_dict()["goals"]["toy.time"]["status"] == "not verified"
    assert "does not come from wl.bench" in repr(goal(wl.Timing(1e-3, "predicted", "T4")))


def test_mending_a_kernel_does_not_earn_it_the_time_of_the_broken_one(goal):
    versions = [launcher(LOOP + f"if (row < 128) {STORE}"), launcher(LOOP + STORE)]
    timing = wl.bench(lambda *given: versions[0](*given), *arrays())
    del versions[0]
    assert "Run the cell that times it again" in repr(goal(timing))


def test_a_timing_is_still_plain_data():
    timing = wl.bench(lambda *given: tiled.matmul(*given), *arrays())
    assert pickle.loads(pickle.dumps(timing)) == copy.deepcopy(timing) == timing
    assert asdict(timing)["call"] is None
