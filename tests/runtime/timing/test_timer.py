"""The timer's logic on a made-up clock, its kernels on the emulator, and NVML with a stand-in."""

import itertools
import random

import numpy as np
import pynvml
import pytest
from numba import cuda

import warplab as wl
from support.simulated_timeline import Timeline
from warplab.runtime.real_gpu import nvml
from warplab.runtime.real_gpu.nvml import Reading
from warplab.runtime.timing import timer, timer_kernels


@pytest.fixture
def gpu():
    return Timeline()


def measure(run, gpu):
    return timer.measure_in_turn([run], instruments=gpu)[0].timing()


@pytest.mark.parametrize("launches", [1, 5, 900])
def test_short_launches_are_timed_at_the_gpus_pace_and_not_pythons(gpu, launches):
    def run():
        for _ in range(launches):
            gpu.launch(2e-6, python=1e-4)

    (series,) = timer.measure_in_turn([run], instruments=gpu)
    result = series.timing()
    assert (result.seconds, result.spread) == pytest.approx((launches * 2e-6, 0), abs=1e-9)
    assert result.includes_host is None and len(series.times) >= timer.MIN_RUNS


def test_a_run_that_python_held_up_is_thrown_away(gpu):
    calls, chance = itertools.count(), random.Random(0)

    def run():
        gpu.launch(1e-5)
        gpu.launch(1e-5, python=chance.uniform(0, 0.02) if next(calls) % 3 else 1e-5)

    result = measure(run, gpu)
    assert (result.seconds, result.spread) == pytest.approx((2e-5, 0), abs=1e-9)
    assert result.includes_host is None


def test_compiling_is_not_timed_and_every_run_follows_a_flush(gpu):
    result = measure(lambda: gpu.launch(1e-3, python=1e-5 if gpu.work else 5), gpu)
    assert result.seconds == pytest.approx(1e-3)
    names = [name for name, *_ in gpu.work[1:]]
    assert names == ["flush", "delay", "kernel"] * (len(names) // 3)


@pytest.mark.parametrize("seconds", [1e-4, 0.05, 3])
def test_a_function_that_synchronises_is_timed_with_the_host_and_says_so(gpu, seconds):
    def run():
        for _ in range(2):
            gpu.launch(seconds, python=1e-4)
            gpu.synchronize()

    result = measure(run, gpu)
    assert result.seconds == pytest.approx(2 * (seconds + 1e-4), abs=3e-5)
    assert result.includes_host == timer.WAITS
    delays = gpu.seconds_of("delay")
    assert len(delays) <= timer.MAX_MISSES and max(delays) <= timer.LONGEST_DELAY + 1e-9


@pytest.mark.parametrize("synchronises", [False, True])
def test_work_on_a_non_blocking_stream_is_not_hidden_by_the_delay(gpu, synchronises):
    def run():
        gpu.launch_aside(1e-3)
        if synchronises:
            gpu.synchronize()

    result = measure(run, gpu)
    assert result.seconds == pytest.approx(1e-3, rel=0.03) and result.includes_host


@pytest.mark.parametrize(("seconds", "runs"), [(1e-5, 100), (0.09, 5), (0.4, 3), (2.3, 1)])
def test_the_gpu_is_not_run_for_longer_than_needed(gpu, seconds, runs):
    def first():
        gpu.launch(1e-6)

    (series,) = timer.measure_in_turn([lambda: gpu.launch(seconds)], [first], gpu)
    assert len(series.times) == runs and (series.timing().spread is None) == (runs < 3)
    assert sum(gpu.seconds_of("kernel")) <= timer.ENOUGH_SECONDS + seconds


@pytest.mark.parametrize("slow", [0.01, 2])
def test_functions_take_turns(gpu, slow):
    runs = [lambda: gpu.launch(slow, name="ours"), lambda: gpu.launch(1e-3, name="theirs")]
    ours, theirs = timer.measure_in_turn(runs, instruments=gpu)
    assert (ours.timing().seconds, theirs.timing().seconds) == pytest.approx((slow, 1e-3))
    names = [name for name, *_ in gpu.work if name in ("ours", "theirs")]
    turns = names.count("ours")
    assert names[: 2 * turns] == ["ours", "theirs"] * turns and len(theirs.times) >= timer.MIN_RUNS


def test_the_clock_is_that_of_the_gpu_at_work(gpu):
    def clock_during(seconds):
        result = measure(lambda: gpu.launch(seconds), gpu)
        return result.clock_mhz, result.throttled_by

    assert clock_during(1e-3) == (1590, None)
    assert clock_during(0.5) == (900, "power")
    gpu.read_clock = lambda: None
    assert clock_during(1e-3) == (None, None)


def test_the_delay_ends_even_if_the_gpus_timer_stands_still(monkeypatch):
    monkeypatch.setattr("warplab.emulator.state.time_registers.FIRST_STEP", 0)
    short, long = (wl.profile(timer_kernels.delay, s).counters for s in (1e-5, 1e-4))
    assert 5 < long["warp_instructions"] / short["warp_instructions"] < 11
    assert not long["global_load_requests"] and not long["global_store_requests"]


def test_the_flush_reads_every_byte_and_writes_none():
    zeros = cuda.to_device(np.zeros((50_000, 4), np.uint32))
    counters = wl.profile(timer_kernels.flush_l2, zeros, wl.current_gpu()).counters
    assert counters["global_load_sectors"] * 32 == zeros.nbytes
    assert not counters["global_store_requests"]


def test_the_flushs_buffer_is_zeros_and_several_times_l2():
    zeros = timer_kernels.flush_buffer(wl.current_gpu())
    assert zeros.nbytes == 16 * 2**20 and not zeros.copy_to_host().any()


@pytest.mark.parametrize(
    ("bits", "causes"),
    [
        (0x1 | 0x2, ()),
        (0x4, ("power",)),
        (0x8 | 0x40, ("heat",)),
        (0x4 | 0x20, ("power", "heat")),
        (0x8, ("a hardware slowdown",)),
    ],
)
def test_nvmls_reasons_are_named(monkeypatch, bits, causes):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-a": "handle"}.get)
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetClockInfo", lambda *asked: {("handle", 1): 585}[asked]
    )
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: bits)
    assert nvml.read("GPU-a") == Reading(585, causes)


def test_a_gpu_that_nvml_does_not_know_has_no_reading():
    assert nvml.read("GPU-00000000-0000-0000-0000-000000000000") is None
