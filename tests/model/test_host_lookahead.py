"""A function that steers by its kernels' results gets its true launches from a sample too."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numba import cuda

import warplab as wl
from support.kernels.small_kernels import use_gpu
from warplab.runtime.backend import current
from warplab.runtime.device import launch_profiler

BLOCKS, THREADS, ROUNDS = 200, 32, 4
SIZE = BLOCKS * THREADS
STEP = wl.RawKernel(
    """extern "C" __global__ void step(int* x, int* changed) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, value = x[i];
    x[i] = max(value - 1, 0);
    if (value > 0) *changed = 1;
}""",
    "step",
)
DOUBLE = wl.RawKernel(
    """extern "C" __global__ void twice(const int* x, int* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = 2 * x[i];
}""",
    "twice",
)


@pytest.fixture(autouse=True)
def a100():
    use_gpu("A100")


def step(x, changed):
    STEP((x.shape[0] // THREADS,), (THREADS,), (x, changed))


def double(x, y):
    DOUBLE((BLOCKS,), (THREADS,), (x, y))


def values(size=SIZE):
    """One element, in a block that no sample has, needs every round."""
    x = np.zeros(size, np.int32)
    x[size * 37 // 100] = ROUNDS - 1
    return x


def cleared(array):
    array[:] = 0
    return array


FLAGS = {
    "NumPy": (lambda: np.zeros(1, np.int32), lambda flag: flag[0]),
    "managed": (lambda: cleared(cuda.managed_array(1, np.int32)), lambda flag: flag[0]),
    "mapped": (lambda: cleared(cuda.mapped_array(1, np.int32)), np.any),
    "device": (lambda: cuda.to_device(np.zeros(1, np.int32)), lambda flag: flag.copy_to_host()[0]),
    "item": (lambda: torch.zeros(1, dtype=torch.int32), lambda flag: flag.item()),
    "computed": (lambda: torch.zeros(1, dtype=torch.int32), lambda flag: (flag + 1).max() > 1),
    "tolist": (lambda: torch.zeros(1, dtype=torch.int32), lambda flag: flag.tolist()[0]),
    "numpy()": (lambda: torch.zeros(1, dtype=torch.int32), lambda flag: flag.numpy()[0]),
}


@pytest.mark.parametrize("size", [THREADS, SIZE])
@pytest.mark.parametrize("kind", FLAGS)
def test_a_loop_on_a_flag(kind, size):
    make, read = FLAGS[kind]

    def solve(x):
        for _ in range(20):
            changed = make()
            step(x, changed)
            if not read(changed):
                break

    profile = wl.profile(solve, cuda.to_device(values(size)), sample=True)
    assert (len(profile.launches), profile.caveat) == (ROUNDS, None)


def until_all_are_zero(x):
    while x.any():
        step(x, np.zeros(1, np.int32))


def through_an_object(x):
    state = SimpleNamespace(flags=[np.ones(1, np.int32)])

    def goes_on():
        return state.flags[0][0]

    while goes_on():
        state.flags[0][0] = 0
        step(x, state.flags[0])


def by_a_count(x):
    count = np.zeros(1, np.int32)
    step(x, count)
    for _ in range(3 * count[0]):
        step(x, count)


def by_a_tensors_numpy_twin(x):
    flag = np.ones(1, np.int32)
    tensor = torch.from_numpy(flag)
    while flag[0]:
        flag[0] = 0
        step(x, tensor)


@pytest.mark.parametrize(
    "solve", [until_all_are_zero, through_an_object, by_a_count, by_a_tensors_numpy_twin]
)
def test_other_ways_to_steer(solve):
    sampled, full = (wl.profile(solve, values(), sample=sample) for sample in (True, False))
    assert len(sampled.launches) == len(full.launches) >= ROUNDS - 1


@cuda.jit
def numba_step(x, changed):
    i = cuda.grid(1)
    if x[i] > 0:
        x[i] -= 1
        changed[0] = 1


@torch.library.custom_op("warplab_tests::step", mutates_args=("x", "changed"))
def step_operator(x: torch.Tensor, changed: torch.Tensor) -> None:
    step(x, changed)


@pytest.mark.parametrize("how", ["configured", "forall", "partial", "operator"])
def test_however_the_launch_is_written(how):
    launch, place = {
        "configured": (numba_step[BLOCKS, THREADS], np.asarray),
        "forall": (lambda *a: numba_step.forall(SIZE, THREADS)(*a), np.asarray),
        "partial": (partial(step), np.asarray),
        "operator": (torch.ops.warplab_tests.step, torch.from_numpy),
    }[how]

    def solve(x):
        while True:
            launch(x, changed := place(np.zeros(1, np.int32)))
            if not changed[0]:
                return

    assert len(wl.profile(solve, place(values()), sample=True).launches) == ROUNDS


def test_a_function_whose_source_is_gone_is_taken_to_steer():
    names = {"step": step, "np": np}
    exec("def solve(x):\n while x.any(): step(x, np.zeros(1, np.int32))", names)
    assert len(wl.profile(names["solve"], values(), sample=True).launches) == ROUNDS - 1


def test_arrays_that_it_does_not_get_as_arguments_are_left_alone():
    x = values()
    first, second = (wl.bench(lambda: until_all_are_zero(x)) for _ in range(2))
    assert first == second and np.array_equal(x, values())


def swaps(x, y):
    for _ in range(3):
        double(x, y[: len(x)])
        x, y = y, x
    cuda.synchronize()
    return x.sum()


def copies_back_last(x, y):
    on_device = cuda.to_device(y)
    for turn in range(2):
        if turn < x.size:
            double(x, on_device)
    return on_device.copy_to_host().max()


def computes_on_tensors(x, y):
    x, y = torch.from_numpy(x).clone(), torch.zeros(SIZE, dtype=torch.int32)
    for _ in range(2):
        double(x, y)
        x = y + 1


@pytest.mark.parametrize("function", [swaps, copies_back_last, computes_on_tensors])
def test_a_function_that_does_not_steer_is_still_sampled(function):
    profile = wl.profile(function, values(), values(), sample=True)
    assert not any(launch.work.is_complete for launch in profile.launches)
    assert profile.caveat is None


@pytest.mark.parametrize("steers", [True, False])
def test_beside_a_gpu_that_runs_nothing_a_read_of_its_arrays_is_a_caveat(steers):
    def reads(x, flag):
        numba_step[1, THREADS](x, flag)
        if flag.copy_to_host()[0]:
            numba_step[1, THREADS](x, flag)

    def only_launches(x, flag):
        for _ in range(2):
            numba_step[1, THREADS](x, flag)

    beside = launch_profiler.LaunchProfiler(
        wl.current_gpu(), launch_profiler.Strategy.SAMPLE_INSTEAD_OF_GPU
    )
    arrays = tuple(cuda.to_device(np.zeros(size, np.int32)) for size in (THREADS, 1))
    with current().profiling(beside):
        beside.call(reads if steers else only_launches, arrays)
    assert bool(beside.caveat) == steers


def test_a_loop_that_no_sample_can_end_is_stopped(monkeypatch):
    monkeypatch.setattr("warplab.runtime.device.launch_profiler.SECONDS_IN_FULL", 1e-9)
    monkeypatch.setattr(launch_profiler, "MAX_MISLED_LAUNCHES", 3)
    with pytest.raises(wl.LaunchError, match="still launching after 4 launches"):
        wl.profile(until_all_are_zero, values(), sample=True)
    assert "may read the results of step" in wl.profile(by_a_count, values(), sample=True).caveat
