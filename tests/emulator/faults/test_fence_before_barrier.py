"""The last block to finish sums what all the threads of all the blocks have written."""

import numpy as np
import pytest

import warplab as wl

SOURCE = """
__global__ void last_sums(int* parts, unsigned* done, int* total) {
    __shared__ bool is_last;
    %s
    if (threadIdx.x == 0) is_last = atomicAdd(done, 1) == gridDim.x - 1;
    __syncthreads();
    if (is_last)
        for (int block = 0; block < gridDim.x; block++)
            atomicAdd(total, parts[block * 64 + threadIdx.x]);
}"""
STEPS = {
    "w": "parts[blockIdx.x * 64 + threadIdx.x] = 1;",
    "f": "__threadfence();",
    "h": "if (threadIdx.x < 32) __threadfence();",
    "l": "__threadfence_block();",
    "b": "__syncthreads();",
}


def total_after(steps):
    wl.setup(backend="emulator")
    kernel = wl.RawKernel(SOURCE % " ".join(STEPS[step] for step in steps), "last_sums")
    total = np.zeros(1, np.int32)
    kernel((3,), (64,), (np.zeros(192, np.int32), np.zeros(1, np.uint32), total))
    return total[0]


def test_one_thread_may_set_the_flag_for_all_that_fenced_before_a_barrier():
    assert total_after("wfb") == 192


@pytest.mark.parametrize("steps", ["wb", "wf", "fwb", "whb", "wlb"])
def test_each_writer_needs_its_fence_and_then_the_barrier(steps):
    with pytest.raises(wl.RaceError):
        total_after(steps)
