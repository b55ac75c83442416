"""Local memory costs what it moves through L1, L2 and DRAM."""

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import use_gpu
from warplab.model.demand import L1
from warplab.model.prediction import DRAM

SOURCE = """extern "C" __global__ void k(float* y, int n, int step) {
    float a[512], s = 0;
    int i = blockIdx.x * 256 + threadIdx.x, shift = threadIdx.x * step;
    #pragma unroll 1
    for (int j = 0; j < n; j++) a[(j + shift) & (n - 1)] = j + i;
    #pragma unroll 1
    for (int j = 0; j < n; j++) s += a[(n - 1 - j + shift) & (n - 1)];
    y[i] = s;
}"""
KERNEL = wl.RawKernel(SOURCE, "k")


def profile(blocks, used, step=0):
    use_gpu("A100")
    y = np.zeros(blocks * 256, np.float32)
    return wl.profile(lambda y: KERNEL((blocks,), (256,), (y, used, step)), y, sample=True)


@pytest.mark.parametrize(
    ("blocks", "used", "in_l2", "in_dram"),
    [
        (4096, 16, 0, 0),  # 128 KB on an SM fit in its 192 KB, however large the array is
        (108, 256, 0.25, 0),  # 256 KB on an SM; 28 MB in all fit in L2's 42
        (4096, 512, 0.95, 0.91),  # 4 MB on an SM; 453 MB in all
    ],
)
def test_traffic_goes_as_far_as_the_live_bytes_need(blocks, used, in_l2, in_dram):
    launch, output = profile(blocks, used).launches[0], blocks * 256 * 4
    moved = 2 * used * output
    assert (launch.prediction.l2_bytes - output) / moved == pytest.approx(in_l2, abs=0.01)
    assert (launch.prediction.dram_bytes - output) / moved == pytest.approx(in_dram, abs=0.01)


def test_a_large_array_is_bound_by_dram_and_the_verdict_says_why():
    result = profile(4096, 512)
    assert result.predicted.bound == DRAM and result.predicted.seconds > 0.9 * 2**32 / 1555e9
    assert "uses local memory, and 2,048 bytes for each thread do not fit in L2" in repr(result)


def test_lanes_that_use_different_elements_move_more():
    alike, apart = (profile(4096, 512, step).launches[0] for step in (0, 1))
    assert apart.prediction.l2_bytes == pytest.approx(8 * alike.prediction.l2_bytes, rel=0.01)
    assert apart.busy[L1] > 3 * alike.busy[L1]
