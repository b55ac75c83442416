import gc
import weakref

import numpy as np
import pytest

import warplab as wl
from support.kernels import matmuls
from warplab.emulator.counters import tracer

GATHER = """extern "C" __global__ void gather(const float* x, const int* at, float* y, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int turn = 0; turn < turns; ++turn)
        if (int place = at[turn * gridDim.x * blockDim.x + i]; place >= 0) sum += x[place];
    y[i] = sum;
}"""


def trace_of_gather(places):
    turns, blocks, threads = places.shape
    kernel = wl.RawKernel(GATHER, "gather")
    arrays = np.ones(5000, np.float32), places, np.zeros(blocks * threads, np.float32)
    profile = wl.profile(lambda *a: kernel((blocks,), (threads,), (*a, np.int32(turns))), *arrays)
    return profile.launches[0].trace


def read_from_x(trace, block, thread):
    (x,) = (array for array in trace.arrays if array.label.name == "x")
    sweeps = [sweep for sweep in trace.sweeps if sweep.base == x.base]
    return {int(at) // 4 for s in sweeps for at in s.used_by(block, slice(thread, thread + 1))}


def random_places(*shape):
    return np.random.default_rng(0).integers(-1000, 4000, shape, dtype=np.int32)


def regular_places(*shape):
    """Each turn is the first one, shifted, but for one lane that moves and one that drops out."""
    places = (
        abs(random_places(1, *shape[1:])) + 3 * np.arange(shape[0], dtype=np.int32)[:, None, None]
    )
    places[5, -1, -1] += 1
    places[7, 1, 3] = -1
    return places


def triangular_places(*shape):
    places = regular_places(*shape)
    for turn in range(shape[0]):
        places[turn].reshape(-1)[: 9 * turn] = -1
    return places


def test_threads_that_leave_a_loop_one_by_one_take_little_room():
    places = np.arange(256, dtype=np.int32) + np.arange(256, dtype=np.int32)[:, None]
    places[np.tril_indices(256, -1)] = -1
    trace = trace_of_gather(places.reshape(256, 2, 128))
    assert read_from_x(trace, 1, 2) == set(range(130, 261))
    assert len({id(sweep.offsets) for sweep in trace.sweeps}) < 10


@pytest.mark.parametrize("make", [random_places, regular_places, triangular_places])
def test_each_threads_accesses_are_kept_exactly(make):
    places = make(10, 3, 40)
    trace = trace_of_gather(places)
    for block, thread in np.ndindex(3, 40):
        wanted = places[:, block, thread]
        assert read_from_x(trace, block, thread) == set(wanted[wanted >= 0].tolist())


def test_blocks_of_later_batches_are_traced_too():
    places = random_places(2, 700, 32)
    trace = trace_of_gather(places)
    assert trace.blocks_run == 700
    assert trace.blocks == [*range(16), 350, 699]
    assert read_from_x(trace, 699, 9) == {int(at) for at in places[:, 699, 9] if at >= 0} != set()


def test_a_full_trace_keeps_the_first_block_and_then_stops(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_BYTES", 30_000)
    places = abs(random_places(20, 8, 64))
    trace = trace_of_gather(places)
    assert trace.cut == set(range(1, 8))
    assert read_from_x(trace, 0, 5) == set(places[:, 0, 5].tolist())

    trace = trace_of_gather(abs(random_places(200, 8, 64)))
    assert trace.cut == set(range(8))
    assert sum(sweep.offsets.nbytes for sweep in trace.sweeps) < 60_000


def test_a_long_regular_loop_takes_one_sweep_for_each_array():
    profile = wl.profile(matmuls.plain(), *wl.matrices(512), sample=True)
    trace = profile.launches[0].trace
    assert sorted(len(sweep.shifts) for sweep in trace.sweeps) == [1, 512, 512]
    assert trace.blocks_run == len(trace.blocks) < trace.launch.blocks


def test_a_split_is_found_in_a_block_whose_accesses_are_not_traced():
    places = np.zeros((1, 700, 64), np.int32)
    places[0, 601, 33] = -1
    trace = trace_of_gather(places)
    (path,) = trace.paths.values()
    assert 601 not in trace.blocks
    assert (path.block, path.warp) == (601, 1)
    assert [stretch.lanes for stretch in path.stretches] == [0xFFFFFFFF, 0xFFFFFFFD, 0xFFFFFFFF]


def test_a_profile_keeps_no_device_memory_alive(monkeypatch):
    regions, access = [], tracer.AccessTracer.access

    def noting(self, instruction, kind, region, *rest):
        regions.append(weakref.ref(region.data))
        access(self, instruction, kind, region, *rest)

    monkeypatch.setattr(tracer.AccessTracer, "access", noting)
    profile = wl.profile(matmuls.tiled(16, 16, 16), *wl.matrices(32))
    gc.collect()
    assert profile.launches[0].trace.sweeps
    assert regions
    assert all(region() is None for region in regions)
