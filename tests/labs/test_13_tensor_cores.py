import numpy as np
import pytest

import warplab as wl
from mutants import sizes
from support.kernels.fed_matmuls import assert_verdict

LARGER_PROBLEMS = {
    "tensor.one_tile": sizes.ONE_SIZE,
    "matmul.wmma": (sizes.half_matmul, sizes.SIXTEENS),
    "tensor.patch": (sizes.half_matmul, sizes.WHOLE),
    "matmul.wmma_shared": (sizes.half_matmul, sizes.SIXTEENS),
}

SOURCE = r"""#include <mma.h>
using namespace nvcuda::wmma;
extern "C" __global__ void strided(const half* A, const half* B, float* C, int n, int k) {
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    for (int at = 0; at < k; at += 16) {
        load_matrix_sync(a, A + 16 * blockIdx.x * k + at, %s);
        load_matrix_sync(b, B + at * n + 16 * blockIdx.y, %s);
        mma_sync(sum, a, b, sum);
    }
    store_matrix_sync(C + 16 * (blockIdx.x * n + blockIdx.y), sum, n, mem_row_major);
}
"""


@pytest.mark.parametrize(
    ("strides", "status", "phrase"),
    [
        (("k", "n"), "passed", "Right"),
        (("16", "n"), "failed", "A is read with a stride of 16"),
        (("k", "16"), "failed", "B is read with a stride of 16"),
        (("16", "16"), "failed", "A and B are read with a stride of 16"),
    ],
)
def test_a_fragments_width_is_no_stride(strides, status, phrase):
    kernel = wl.RawKernel(SOURCE % strides, "strided")

    def matmul(A, B, C):
        (m, n), k = C.shape, A.shape[1]
        kernel((m // 16, n // 16), (32,), (A, B, C, np.int32(n), np.int32(k)))

    assert_verdict("matmul.wmma", matmul, status, phrase)
