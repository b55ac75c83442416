"""Matmuls as a learner might write them, unlike the solutions, with a way to spoil each."""

import numpy as np
from numba import cuda, float32

import warplab as wl


def blocks(size, side):
    return -(-size // side)


def cpp_kernel(body, element="float", prelude="", **constants):
    declared = "".join(f"constexpr int {name} = {value};\n" for name, value in constants.items())
    parameters = f"const {element}* A, const {element}* B, float* C, int m, int n, int k"
    source = f'{prelude}\n{declared}extern "C" __global__ void mine({parameters}) {{{body}}}'
    return wl.RawKernel(source, "mine")


def launching(kernel, block, covers=None, depth=1, **options):
    """`covers` is the columns and rows of C that one block computes."""
    columns, rows = covers or block

    def matmul(A, B, C):
        (m, n), k = C.shape, A.shape[1]
        grid = (blocks(n, columns), blocks(m, rows), depth)
        kernel(grid, block, (A, B, C, *np.int32([m, n, k])), **options)

    return matmul


def changed(source, *replacements):
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    return source


PLAIN = """
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= m) return;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += A[y * k + i] * B[i * n + x];
    C[y * n + x] = sum;
"""


def plain(*replacements, block=(32, 8), **options):
    return launching(cpp_kernel(changed(PLAIN, *replacements), **options), block)


TILED = """
    __shared__ float a[ROWS][STEP + PAD], b[STEP][COLUMNS + PAD];
    constexpr int WIDE = COLUMNS / EACH, THREADS = WIDE * ROWS / EACH;
    int t = threadIdx.x, x = t % WIDE, y = t / WIDE;
    int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
    float sum[EACH][EACH] = {};
    for (int s = 0; s < k; s += STEP) {
        for (int e = t; e < ROWS * STEP; e += THREADS) {
            int r = e / STEP, c = e % STEP;
            a[r][c] = top + r < m && s + c < k ? A[(top + r) * k + s + c] : 0;
        }
        for (int e = t; e < STEP * COLUMNS; e += THREADS) {
            int r = e / COLUMNS, c = e % COLUMNS;
            b[r][c] = s + r < k && left + c < n ? B[(s + r) * n + left + c] : 0;
        }
        __syncthreads();  // filled
        for (int i = 0; i < STEP; i++)
            for (int r = 0; r < EACH; r++)
                for (int c = 0; c < EACH; c++) sum[r][c] += a[y * EACH + r][i] * b[i][x * EACH + c];
        __syncthreads();  // used
    }
    for (int r = 0; r < EACH; r++)
        for (int c = 0; c < EACH; c++) {
            int row = top + y * EACH + r, column = left + x * EACH + c;
            if (row < m && column < n) C[row * n + column] = sum[r][c];
        }
"""


def tiled(rows, columns, step, *replacements, each=1, pad=0, **options):
    sizes = {"ROWS": rows, "COLUMNS": columns, "STEP": step, "EACH": each, "PAD": pad}
    kernel = cpp_kernel(changed(TILED, *replacements), **sizes)
    return launching(kernel, (rows * columns // each**2,), (columns, rows), **options)


WMMA_PRELUDE = "#include <mma.h>\nusing namespace nvcuda::wmma;"
WMMA = """
    __shared__ __align__(32) half a[ROWS * 16], b[16 * COLUMNS];
    __shared__ __align__(32) float c[ROWS * COLUMNS];
    constexpr int WIDE = COLUMNS / N, THREADS = 32 * WIDE * ROWS / M;
    int t = threadIdx.x, x = t / 32 % WIDE * N, y = t / 32 / WIDE * M;
    int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
    fragment<matrix_a, M, N, 16, half, row_major> from_a;
    fragment<matrix_b, M, N, 16, half, col_major> from_b;
    fragment<accumulator, M, N, 16, float> sum;
    fill_fragment(sum, 0);
    for (int s = 0; s < k; s += 16) {
        for (int e = t; e < ROWS * 16; e += THREADS)
            a[e] = top + e / 16 < m ? A[(top + e / 16) * k + s + e % 16] : half(0);
        for (int e = t; e < 16 * COLUMNS; e += THREADS) {
            int r = e / COLUMNS, column = e % COLUMNS;
            b[column * 16 + r] = left + column < n ? B[(s + r) * n + left + column] : half(0);
        }
        __syncthreads();
        load_matrix_sync(from_a, a + y * 16, 16);
        load_matrix_sync(from_b, b + x * 16, 16);
        mma_sync(sum, from_a, from_b, sum);
        __syncthreads();
    }
    store_matrix_sync(c + y * COLUMNS + x, sum, COLUMNS, mem_row_major);
    __syncthreads();
    for (int e = t; e < ROWS * COLUMNS; e += THREADS) {
        int row = top + e / COLUMNS, column = left + e % COLUMNS;
        if (row < m && column < n) C[row * n + column] = c[e];
    }
"""


def wmma(m, n, side, *replacements):
    """Fragments of m×n×16, B staged column-major, and an epilogue through shared memory."""
    sizes = {"M": m, "N": n, "ROWS": side, "COLUMNS": side}
    kernel = cpp_kernel(changed(WMMA, *replacements), "half", WMMA_PRELUDE, **sizes)
    return launching(kernel, (32 * side * side // (m * n),), (side, side))


@cuda.jit
def numba_plain(A, B, C):
    x, y = cuda.grid(2)
    if y < C.shape[0] and x < C.shape[1]:
        dot = float32(0)
        for i in range(B.shape[0]):
            dot += A[y, i] * B[i, x]
        C[y, x] = dot


def covering(C, block=(16, 16)):
    return (blocks(C.shape[1], block[0]), blocks(C.shape[0], block[1])), block
