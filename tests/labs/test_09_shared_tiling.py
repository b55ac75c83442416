"""A newcomer's mistakes in lab 09."""

import numpy as np
import pytest

import warplab as wl
from mutants import sizes
from warplab.course import problems
from warplab.course.labs.lab09_shared_tiling import exercises

LARGER_PROBLEMS = {
    "tiling.reverse": (exercises._reverse, sizes.RUNS),
    "tiling.one_tile": sizes.ONE_SIZE,
    "tiling.whole_tiles": (problems.matmul, [(256, 512, 32), (96, 160, 352)]),
    "matmul.tiled": (problems.matmul, sizes.ANY),
}

TILED = """
extern "C" __global__ void tiled(const float* A, const float* B, float* C, int m, int n, int k) {
    __shared__ float a[16][16], b[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * 16 + tx, row = blockIdx.y * 16 + ty;
    float total = 0.0f;
    for (int start = 0; start < k; start += 16) {
        a[ty][tx] = (%s) && start + tx < k ? A[row * k + start + tx] : 0.0f;
        b[ty][tx] = (%s) && start + ty < k ? B[(start + ty) * n + col] : 0.0f;
        __syncthreads();
        for (int i = 0; i < 16; ++i) total += a[ty][i] * b[i][tx];
        __syncthreads();
    }
    if (row < m && col < n) C[row * n + col] = total;
}
"""
OWNS = "row < m && col < n"


@pytest.mark.parametrize(
    ("guards", "message"),
    [((OWNS, "col < n"), "copy A."), (("row < m", OWNS), "copy B."), ((OWNS, OWNS), "A and B.")],
)
def test_a_load_that_is_guarded_by_the_output(guards, message):
    kernel = wl.RawKernel(TILED % guards, "tiled")

    def matmul(A, B, C):
        (m, n), k = C.shape, A.shape[1]
        kernel((-(-n // 16), -(-m // 16)), (16, 16), (A, B, C, *map(np.int32, (m, n, k))))

    assert message in str(wl.check("matmul.tiled", matmul))


@pytest.mark.parametrize(
    ("answer", "message"),
    [(lambda tile: 2 * tile, "Divide by"), (lambda tile: 2 / tile**2, "not one of each")],
)
def test_loads(answer, message):
    assert message in str(wl.check("tiling.loads", answer))


def test_a_forgotten_shared():
    kernel = wl.RawKernel(
        """extern "C" __global__ void reverse(const float* x, float* y) {
            float staged[256];
            int t = threadIdx.x, i = blockIdx.x * 256 + t;
            staged[t] = x[i];
            __syncthreads();
            y[i] = staged[255 - t];
        }""",
        "reverse",
    )
    verdict = wl.check("tiling.reverse", lambda x, y: kernel((x.size // 256,), (256,), (x, y)))
    assert "declare it in shared memory" in str(verdict)
