import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

CPP = """
#include <cstdio>
#include <cstdlib>
__global__ void spin(float* y) {
    float x = threadIdx.x;
    for (int turn = 0; turn < 999; turn++) x = x * 0.5f + 1;
    if (x < 0 || blockIdx.x + threadIdx.x == 0) *y = x;
}
int main() {
    float *y, small, large;
    cudaMalloc(&y, 4);
    for (int turn = 0; turn < 3; turn++) {
        cudaMemset(y, 0, 4);
        spin<<<1, 64>>>(y);
    }
    cudaMemcpy(&small, y, 4, cudaMemcpyDeviceToHost);
    spin<<<1000000, 64>>>(y);
    cudaMemcpy(&large, y, 4, cudaMemcpyDeviceToHost);
    printf("%g %.1e", small, large);
    exit(0);
}
"""
PYTHON = """
import sys
import numpy as np
from numba import cuda

@cuda.jit
def bump(y):
    y[cuda.grid(1)] += 1

y = cuda.to_device(np.zeros(64, np.float32))
for _ in range(3):
    bump[2, 32](y)
print(y.copy_to_host().sum())
sys.exit(7)
"""


LOOPS = """
#include <cooperative_groups.h>
#include <cstdio>
__global__ void pass_on(int* y) {
    y[blockIdx.x] = blockIdx.x + 5;
    cooperative_groups::this_grid().sync();
    y[2 + blockIdx.x] = y[1 - blockIdx.x];
}
int main() {
    int *y, host[4];
    cudaMalloc(&y, 16);
    void* arguments[] = {&y};
    for (int turn = 0; turn < 3; turn++) {
        cudaMemset(y, 0, 16);
        cudaLaunchCooperativeKernel((void*)pass_on, 2, 1, arguments);
    }
    cudaMemcpy(host, y, 16, cudaMemcpyDeviceToHost);
    printf("%d %d", host[2], host[3]);
    void (*plain)(int*) = pass_on;
    plain(y);
}
"""


def run(option, file, text):
    file.write_text(text)
    command = [sys.executable, "-m", "warplab", "run", "--gpu", "T4", option, file]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_a_sampled_program_does_not_exit_with_0(tmp_path):
    result = run("--sample", tmp_path / "a.cu", CPP)
    assert (result.returncode, result.stdout) == (3, "2 3.4e+38"), result.stderr
    assert "spin: 3 launches" in result.stderr and result.stderr.count("ONLY SAMPLED") == 1


def test_a_grid_barrier_can_be_repeated_and_a_kernel_cannot_be_called(tmp_path):
    result = run("--profile", tmp_path / "a.cu", LOOPS)
    assert (result.returncode, result.stdout) == (1, "6 5"), result.stderr
    assert "with no <<< >>>" in result.stderr


def test_a_profiled_script_keeps_its_results_and_status(tmp_path):
    result = run("--profile", tmp_path / "a.py", PYTHON)
    assert (result.returncode, result.stdout) == (7, "192.0\n"), result.stderr
    assert "bump: 3 launches" in result.stderr and "y[cuda.grid(1)] += 1" in result.stderr
