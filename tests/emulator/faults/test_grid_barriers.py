"""Blocks that wait for each other finish exactly when the GPU can hold them all."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault
from warplab.emulator.launch import MAX_BATCH_BLOCKS

BARRIER = """
__device__ INLINE void meet(unsigned* arrived, unsigned round) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (POLL < round * gridDim.x);
    }
    __syncthreads();
}"""
ROTATE = """for (int turn = 0; turn < 2; ++turn) {
    int next = x[(blockIdx.x + 1) % gridDim.x];
    meet(arrived, 2 * turn + 1);
    if (threadIdx.x == 0) x[blockIdx.x] = next;
    meet(arrived, 2 * turn + 2);
}"""


def rotate(blocks, threads, poll="*(volatile unsigned*)arrived", inline="", **options):
    barrier = BARRIER.replace("POLL", poll).replace("INLINE", inline)
    x, arrived = np.arange(blocks, dtype=np.int32), np.zeros(1, np.uint32)
    cpp(ROTATE, "int* x, unsigned* arrived", barrier)(
        (blocks,), (threads,), (x, arrived), **options
    )
    assert (x == np.roll(np.arange(blocks), -2)).all()


@pytest.mark.parametrize(
    ("gpu", "threads", "shared", "resident"),
    [
        ("T4", 1024, 0, 40),  # 1,024 threads on each of 40 SMs
        ("T4", 32, 0, 640),  # 16 blocks on each, which is more than a batch
        ("T4", 32, 30_000, 80),  # 64 KiB of shared memory on each
        ("H100", 1024, 0, 264),  # 2,048 threads on each of 132, which is three batches
    ],
)
def test_a_barrier_finishes_up_to_the_last_resident_block(gpu, threads, shared, resident):
    wl.setup(gpu)
    rotate(resident, threads, shared_mem=shared)
    expected = "deadlock", f"Only {resident} of the {resident + 1} blocks", gpu, "while ("
    fault(wl.HangError, lambda: rotate(resident + 1, threads, shared_mem=shared), *expected)


@pytest.mark.parametrize(
    "form", [{"poll": "atomicAdd(arrived, 0)"}, {"inline": "__noinline__"}], ids=["atomic", "call"]
)
def test_other_ways_to_write_it(form):
    rotate(40, 32, shared_mem=40_000, **form)
    fault(wl.HangError, lambda: rotate(41, 32, shared_mem=40_000, **form), "Only 40 of")


def test_a_numba_barrier_in_a_launch_and_in_a_profile():
    @cuda.jit
    def meet(arrived):
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(arrived, 0, 1)
            while cuda.atomic.add(arrived, 0, 0) < cuda.gridDim.x:
                pass

    def launch(blocks):
        meet[blocks, 512](np.zeros(1, np.int32))

    launch(80)
    fault(wl.HangError, lambda: launch(81), "Only 80 of")
    assert wl.profile(launch, 81, gpu="A100", sample=False).launches
    with pytest.raises(wl.HangError, match="Only 80 of"):
        wl.profile(launch, 81, sample=False)


def test_blocks_that_end_make_room_for_those_that_are_waited_for():
    body = """if (threadIdx.x) return;
        atomicAdd(y, 1);
        if (blockIdx.x < WAITING) while (*(volatile int*)y < gridDim.x);"""

    def launch(waiting):
        y = np.zeros(1, np.int32)
        cpp(body.replace("WAITING", str(waiting)), "int* y")((60,), (1024,), (y,))
        return y[0]

    assert launch(39) == 60
    fault(wl.HangError, lambda: launch(40), "Only 40 of")


def test_a_wait_that_more_room_would_not_end_is_not_blamed_on_room():
    kernel = cpp("atomicAdd(y, 1); while (*(volatile int*)y <= gridDim.x);", "int* y")
    launch = (MAX_BATCH_BLOCKS + 1,), (1,), (np.zeros(1, np.int32),)
    assert "resident" not in fault(wl.HangError, lambda: kernel(*launch), "no running thread")
