"""The two kernels that the timer launches before each run."""

from typing import Any

import numpy as np
from numba import cuda

from warplab.hardware import GPU
from warplab.numba_bridge.arrays import clear
from warplab.runtime.cuda_cpp.raw_kernel import RawKernel

L2_MULTIPLE = 4
"""L2 does not always evict its oldest line, so reading as much as it holds is not enough."""
_THREADS, _BLOCKS_PER_SM = 256, 4

_SOURCE = r"""
// It waits for nothing but the time, and for a fixed number of turns at most, so it cannot hang.
extern "C" __global__ void delay(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    for (long long turn = 0; turn < nanoseconds / 250; ++turn) {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        long long left = nanoseconds - (now - start);
        if (left <= 0) return;
        __nanosleep(min(left, 1000LL));
    }
}

// Lines that are only read stay clean, so the next kernel need not write them back to evict them.
extern "C" __global__ void flush_l2(uint4* zeros, long long count) {
    unsigned seen = 0;
    long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        uint4 four = __ldcg(zeros + i);
        seen |= four.x | four.y | four.z | four.w;
    }
    if (seen) zeros[0].x = 0;  // Never true. Without it the compiler would drop the loads.
}
"""
_delay, _flush_l2 = (RawKernel(_SOURCE, name) for name in ("delay", "flush_l2"))


def delay(seconds: float) -> None:
    """Keep the default stream busy with one thread, which touches no memory."""
    _delay((1,), (1,), (round(seconds * 1e9),))


def flush_buffer(gpu: GPU) -> Any:
    zeros = cuda.device_array((round(L2_MULTIPLE * gpu.l2_mib * 2**20) // 16, 4), np.uint32)
    clear(zeros)
    return zeros


def flush_l2(zeros: Any, gpu: GPU) -> None:
    """Push everything out of L2. What the last run left dirty is written back now."""
    _flush_l2((gpu.sms * _BLOCKS_PER_SM,), (_THREADS,), (zeros, zeros.shape[0]))
