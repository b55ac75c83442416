"""Tensor-core matmuls unlike those of labs 14 and 15: WMMA, padded tiles, and two warps a block."""

import numpy as np

import warplab as wl

_SOURCE = r"""#include <mma.h>
#include <cuda_pipeline.h>
using namespace nvcuda;
struct __align__(32) Slab { half a[64][16 + PAD], b[16][64 + PAD]; };

// Calls move(slot, where in a slab, where in a matrix, whether it exists) for four pieces.
#define PIECES(slab, at, move) _Pragma("unroll") for (int p = 0; p < 2; ++p) { \
    int r = threadIdx.x % 8 + threadIdx.x / 16 * 8 + 32 * p, c = threadIdx.x / 8 % 2 * 8; \
    move(p, &(slab).a[r][c], A + (top + r) * k + (at) + c, top + r < m && (at) + c < k); \
    r = threadIdx.x / 8 + 8 * p, c = threadIdx.x % 8 * 8; \
    move(2 + p, &(slab).b[r][c], B + ((at) + r) * n + left + c, (at) + r < k && left + c < n); }
#define TAKE(slot, to, from, ok) held[slot] = (ok) ? *(const uint4*)(from) : uint4{}
#define GIVE(slot, to, from, ok) *(uint4*)(to) = held[slot]
#define SEND(slot, to, from, ok) \
    __pipeline_memcpy_async(to, (ok) ? (from) : A, 16, (ok) ? 0 : 16)
#define LOAD(at) PIECES(slabs[0], at, TAKE)
#define SAVE(s) PIECES(slabs[s], 0, GIVE)
#define COPY(s, at) { PIECES(slabs[s], at, SEND) __pipeline_commit(); }
#define WAIT(pending) __pipeline_wait_prior(pending);
#define SYNC __syncthreads();
#define READ(s) { for (int i = 0; i < 4; ++i) \
        wmma::load_matrix_sync(a[i], &slabs[s].a[16 * i][0], 16 + PAD); \
    for (int j = 0; j < 2; ++j) \
        wmma::load_matrix_sync(b[j], &slabs[s].b[0][side + 16 * j], 64 + PAD); }
#define MULTIPLY for (int i = 0; i < 8; ++i) wmma::mma_sync(sum[i], a[i / 2], b[i % 2], sum[i]);
#define STEPS _Pragma("unroll 1") for (int at = 0, s = 0; at < k; at += 16, ++s)

extern "C" __global__ void slabs(const half* A, const half* B, float* C, int m, int n, int k) {
    __shared__ Slab slabs[3];
    int top = blockIdx.x * 64, left = blockIdx.y * 64, side = threadIdx.x / 32 * 32;
    uint4 held[4];
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[4];
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b[2];
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum[8];
    for (int i = 0; i < 8; ++i) wmma::fill_fragment(sum[i], 0.0f);
    LOOP
    for (int i = 0; i < 8; ++i) {
        int r = top + i / 2 * 16, c = left + side + i % 2 * 16;
        if (r < m && c < n) wmma::store_matrix_sync(C + r * n + c, sum[i], n, wmma::mem_row_major);
    }
}
"""


def fed_matmul(loop, pad=8):
    """`loop` is written in the source's macros."""
    kernel = wl.RawKernel(f"#define PAD {pad}\n" + _SOURCE.replace("LOOP", loop), "slabs")

    def matmul(A, B, C):
        (m, n), k = C.shape, A.shape[1]
        kernel((-(-m // 64), -(-n // 64)), (64,), (A, B, C, *map(np.int32, (m, n, k))))

    return matmul


def assert_verdict(exercise, answer, status, *phrases):
    verdict = wl.check(exercise, answer)
    assert verdict.status == status, verdict
    for phrase in phrases:
        assert phrase in str(verdict), verdict
