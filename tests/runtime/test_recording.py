import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.emulator.memory import regions
from warplab.runtime.device.kernel_call import KernelCall
from warplab.runtime.recording import ArraySpec, Copy, Refused, Replay, Upload, record

X, Y = (ArraySpec(name, (32,), "float32") for name in "xy")
VALUES = np.arange(32, dtype=np.float32)
add_one = wl.RawKernel(
    """__device__ float ones[2] = {1, 1};
    extern "C" __global__ void add_one(const float* x, float* y) {
        y[threadIdx.x] = x[threadIdx.x] + ones[threadIdx.x % 2];
    }""",
    "add_one",
)


@cuda.jit
def multiply(x, by, y):
    y[cuda.grid(1)] = x[cuda.grid(1)] * by[cuda.grid(1)]


def thrice_plus_one(x, y):
    first, second = cuda.device_array_like(x), cuda.device_array_like(x)
    multiply[1, 32](x, cuda.to_device(np.full(32, 3, np.float32)), first)
    second.copy_to_device(first)
    add_one((1,), (32,), (second, y))


def replayed(recording, values=VALUES):
    return Replay(recording, {"x": values}, counts=False).result(Y)[0]


def test_it_holds_each_step_in_order():
    recording = record(thrice_plus_one, [X, Y])
    assert [type(step) for step in recording.steps] == [Upload, KernelCall, Copy, KernelCall]
    assert [call.kernel.name for call in recording.calls] == ["multiply", "add_one"]
    assert list(recording.allocations.values()) == [128] * 5


def test_it_replays_on_any_inputs():
    recording = record(thrice_plus_one, [X, Y])
    for values in (VALUES, -VALUES):
        np.testing.assert_array_equal(replayed(recording, values), 3 * values + 1)
    launches = Replay(recording, {"x": VALUES}, counts=True).launches
    assert [launch.work.counters["global_load_bytes"] >= 128 for launch in launches] == [True] * 2


def test_it_replays_in_a_process_that_never_saw_the_function():
    script = (
        "import pickle, sys; from warplab.runtime.recording import Replay\n"
        "recording, inputs, output = pickle.load(sys.stdin.buffer)\n"
        "print(recording.seed, Replay(recording, inputs, True).result(output)[0].tolist())"
    )
    recording = record(thrice_plus_one, [X, Y])
    data = pickle.dumps((recording, {"x": VALUES}, Y))
    run = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert run.stdout.decode() == f"{recording.seed} {(3 * VALUES + 1).tolist()}\n", run.stderr


def test_a_replay_puts_nothing_of_its_own_at_a_recorded_address(monkeypatch):
    recording = record(thrice_plus_one, [X, Y])
    # Another process counts its addresses from the start again.
    first = min(recording.allocations) // regions.WINDOW
    monkeypatch.setattr(regions, "_next_window", itertools.count(first))
    replay = Replay(recording, {"x": VALUES}, counts=False)
    np.testing.assert_array_equal(replay.result(X)[0], VALUES)
    np.testing.assert_array_equal(replay.result(Y)[0], 3 * VALUES + 1)


def test_a_fault_waits_for_the_replay():
    recording = record(lambda x, y: add_one((1,), (33,), (x, y)), [X, Y])
    with pytest.raises(wl.OutOfBoundsError):
        replayed(recording)


def test_a_replay_says_what_was_never_written():
    recording = record(lambda x, y: add_one((1,), (10,), (x[2:], y[5:])), [X, Y])
    values, unwritten = Replay(recording, {"x": VALUES}, counts=False).result(Y)
    assert np.flatnonzero(~unwritten).tolist() == list(range(5, 15))
    np.testing.assert_array_equal(values[5:15], VALUES[2:12] + 1)


def test_column_major_arrays_keep_their_order():
    specs = [ArraySpec(name, (4, 8), "float32", "F") for name in "xy"]
    values = np.asfortranarray(VALUES.reshape(4, 8))
    replay = Replay(record(lambda x, y: add_one((1,), (32,), (x, y)), specs), {"x": values}, False)
    np.testing.assert_array_equal(replay.result(specs[1])[0], values + 1)


@pytest.mark.parametrize(
    "carry", [lambda a: a, lambda a: a[:], lambda a: a.reshape(4, 8), cuda.to_device]
)
def test_a_numpy_array_carries_a_result_between_launches(carry):
    def add_two(x, y):
        between = np.zeros(32, np.float32)
        add_one((1,), (32,), (x, between))
        add_one((1,), (32,), (carry(between), y))

    np.testing.assert_array_equal(replayed(record(add_two, [X, Y])), VALUES + 2)


def test_a_numpy_array_that_the_host_refills_is_uploaded_again():
    def refill(x, y):
        between = np.zeros(32, np.float32)
        add_one((1,), (32,), (x, between))
        between[:] = 7
        add_one((1,), (32,), (between, y))

    np.testing.assert_array_equal(replayed(record(refill, [X, Y])), np.full(32, 8))


def test_the_seed_follows_what_is_uploaded():
    def seed(values):
        return record(lambda x, y: y.copy_to_device(values), [X, Y]).seed

    assert seed(VALUES) == seed(VALUES.copy()) != seed(VALUES + 1)


def test_the_ordinary_device_is_back_after_a_refusal():
    before = cuda.to_device(VALUES)
    with pytest.raises(Refused, match="back to the host"):
        record(lambda x, y: x.copy_to_host(), [X, Y])
    np.testing.assert_array_equal(before.copy_to_host(), VALUES)
