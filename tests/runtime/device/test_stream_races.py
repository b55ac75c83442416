"""What streams and the host may do to the same memory, and the timeline that shows it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numba import cuda

import warplab as wl

SOURCE = """extern "C" __global__ void twice(float* x, int first, int stride) {
    x[first + threadIdx.x * stride] *= 2;
}
extern "C" __global__ void count(float* x) { atomicAdd(x, 1.0f); }"""
twice_kernel, count_kernel = wl.RawKernel(SOURCE, "twice"), wl.RawKernel(SOURCE, "count")


def twice(array, stream, first=0, stride=1):
    twice_kernel((1,), (32,), (array, first, stride), stream=stream)


class Job:
    def __init__(self):
        self.x, self.y = (cuda.pinned_array(64, np.float32) for _ in range(2))
        self.x[:], self.y[:] = 1, 0
        self.array = cuda.to_device(self.x)
        self.one, self.two, self.three = (cuda.stream() for _ in range(3))


@pytest.fixture
def job():
    return Job()


def link(first, second):
    event = cuda.event()
    event.record(first)
    event.wait(second)


def test_a_kernel_must_wait_for_a_copy_in_another_stream(job):
    job.array.copy_to_device(job.x, stream=job.one)
    with pytest.raises(
        wl.RaceError,
        match=r"(?s)x\[0\].*copy_to_device.*kernel twice +line \d+ +twice_kernel.*event",
    ):
        twice(job.array, job.two)


@pytest.mark.parametrize(
    "order",
    [
        lambda job: link(job.one, job.two),
        lambda job: (link(job.one, job.three), link(job.three, job.two)),
        lambda job: job.one.synchronize(),
        lambda job: cuda.synchronize(),
        lambda job: count_kernel((1,), (1,), (cuda.to_device(np.zeros(1, np.float32)),)),
        lambda job: cuda.device_array(1).copy_to_host(stream=job.one),
    ],
)
def test_each_way_to_order_two_streams(job, order):
    job.array.copy_to_device(job.x, stream=job.one)
    order(job)
    twice(job.array, job.two)
    assert job.array[0] == 2


@pytest.mark.parametrize("wait", ["get", "scalar", "event", "Numba's view", None])
def test_each_way_to_order_two_of_cupys_streams(wait):
    import cupy

    array, kernel = cupy.ones(32, np.float32), cupy.RawKernel(SOURCE, "twice")
    first, second, event = cupy.cuda.Stream(), cupy.cuda.Stream(), cupy.cuda.Event()
    arguments = array, np.int32(0), np.int32(1)
    with first:
        kernel((1,), (32,), arguments)
        event.record()
        waits = {
            "get": array.get,
            "scalar": lambda: float(array[0]),
            "event": lambda: second.wait_event(event),
            "Numba's view": lambda: cuda.as_cuda_array(array),
        }
        waits.get(wait, lambda: None)()
    with second, nullcontext() if wait else pytest.raises(wl.RaceError):
        kernel((1,), (32,), arguments)
        assert (array.get() == 4).all()


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_a_numba_launch_waits_for_cupys_stream():
    import cupy

    @cuda.jit
    def add_one(x):
        x[cuda.grid(1)] += 1

    array = cupy.ones(32, np.float32)
    with cupy.cuda.Stream() as stream:
        twice(array, stream)
        add_one[1, 32, cuda.stream()](array)
    assert (array.get() == 3).all()


def test_streams_and_events_outlive_a_second_setup(job):
    event = cuda.event()
    wl.setup()
    twice(job.array, job.one)
    event.record(job.one)
    event.wait(job.two)
    job.array.copy_to_host(job.y, stream=job.two)
    job.two.synchronize()
    assert job.y[0] == 2


def test_threads_may_each_use_a_stream():
    def run(job):
        for _ in range(4):
            job.array.copy_to_device(job.x, stream=job.one)
            twice(job.array, job.one)
            job.array.copy_to_host(job.x, stream=job.one)
            (event := cuda.event()).record(job.one)
            event.synchronize()
        return job.x[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [Job() for _ in range(3)])) == [16] * 3


def test_a_launch_in_the_default_stream_orders_the_others(job):
    other = cuda.to_device(job.x)
    twice(job.array, job.one)
    twice(other, None)
    twice(job.array, job.two)
    assert job.array[0] == 4


@pytest.mark.parametrize("mistake", ["recorded too soon", "the wrong way", "another stream"])
def test_a_wait_that_orders_nothing(job, mistake):
    if mistake == "recorded too soon":
        link(job.one, job.two)
    twice(job.array, job.one)
    if mistake == "the wrong way":
        link(job.two, job.one)
    job.three.synchronize()
    with pytest.raises(wl.RaceError):
        job.array.copy_to_host(job.y, stream=job.two)


def test_a_buffer_that_is_reused_too_early(job):
    job.array.copy_to_host(job.y, stream=job.one)
    with pytest.raises(wl.RaceError, match="reused too early"):
        job.array.copy_to_device(job.x, stream=job.two)


@pytest.mark.parametrize(("first", "stride"), [(32, 1), (1, 2)])
def test_streams_may_share_an_array_but_not_an_element(job, first, stride):
    twice(job.array, job.one, 0, stride)
    twice(job.array, job.two, first, stride)
    with pytest.raises(wl.RaceError, match=r"x\[3[12]\]"):
        twice(job.array, job.three, 31)


def test_atomics_and_reads_need_no_order(job):
    for stream in (job.one, job.two):
        count_kernel((1,), (32,), (job.array,), stream=stream)
        job.array[32:].copy_to_host(cuda.pinned_array(32, np.float32), stream=stream)
    assert job.array[0] == 65


def test_a_result_arrives_only_when_the_host_waits_for_it(job):
    job.array.copy_to_host(job.y, stream=job.one)
    job.two.synchronize()
    assert np.isnan(job.y).all()
    (event := cuda.event()).record(job.one)
    event.synchronize()
    assert (job.y == 1).all()


def test_a_result_can_go_back_up_and_can_replace_its_input(job):
    for _ in range(2):
        job.array.copy_to_device(job.x, stream=job.one)
        twice(job.array, job.one)
        job.array.copy_to_host(job.x, stream=job.one)
    with pytest.raises(wl.RaceError, match="same pinned memory"):
        cuda.to_device(job.x, stream=job.two)
    cuda.synchronize()
    assert job.x[0] == 4


def test_the_host_must_leave_a_pinned_source_alone_but_not_a_pageable_one(job):
    job.array.copy_to_device(pageable := np.ones(64, np.float32), stream=job.one)
    pageable[3] = 5
    job.array.copy_to_device(job.x, stream=job.one)
    job.x[3] = 5
    with pytest.raises(wl.RaceError, match=r"(?s)host wrote.*copy_to_device\(job.x"):
        job.one.synchronize()
    job.one.synchronize()


def test_a_callback_and_a_new_device_see_the_result(job):
    seen = []
    job.array.copy_to_host(job.y, stream=job.one)
    job.one.add_callback(lambda *_: seen.append(job.y[0]))
    job.array.copy_to_host(job.x, stream=job.one)
    wl.setup(gpu="A100", backend="emulator")
    assert (seen, job.x[0]) == ([1], 1)


def test_the_timeline_has_each_operation_on_its_engine():
    def run():
        x, array = cuda.pinned_array((2, 2**18), np.float32), cuda.device_array((2, 2**18), "f4")
        for row in range(2):
            stream = cuda.stream()
            array[row].copy_to_device(x[row], stream=stream)
            twice(array[row], stream)
            array[row].copy_to_host(x[row], stream=stream)

    timeline = wl.timeline(run, gpu="A100")
    up, kernel, down, second_up, _, last = timeline.spans
    assert (up.start, kernel.name, kernel.engine) == (0, "twice", "SMs")
    assert up.end == kernel.start == second_up.start and kernel.end == down.start < second_up.end
    assert last.end == pytest.approx(timeline.predicted.seconds)
    assert timeline.busy_seconds("copies to the device") == pytest.approx(2 * up.end)
    assert "predicted for the A100" in repr(timeline)
    assert b"stream 2" in wl.timeline_picture(timeline, 1e-3).data


def test_the_timeline_says_that_arrays_are_made_inside(job):
    with pytest.raises(wl.LaunchError, match="made inside"):
        wl.timeline(twice, job.array, None)


@pytest.mark.parametrize("waits", [False, True])
def test_a_sampled_result_misleads_the_host_only_once_it_has_arrived(waits):
    starts = []

    def run():
        starts.append(None)
        array, stream = cuda.to_device(np.zeros(1, np.float32)), cuda.stream()
        for _ in range(2):
            count_kernel((1024,), (32,), (array,), stream=stream)
            array.copy_to_host(cuda.pinned_array(1, np.float32), stream=stream)
            if waits:
                stream.synchronize()

    wl.bench(run)
    # A misled function is started again, with its launches in full.
    assert len(starts) == 1 + waits
