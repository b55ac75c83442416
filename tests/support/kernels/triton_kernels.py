"""Small Triton kernels, with launchers as they are written for PyTorch."""

import pytest

triton = pytest.importorskip("triton", reason="Triton is published for Linux only")
tl = triton.language


@triton.jit
def scale_kernel(x, y, n, factor, BLOCK: tl.constexpr = 256):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, factor * tl.load(x + i, i < n), i < n)


def grid_over(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


def double(x, y, kernel=scale_kernel, **options):
    return kernel[grid_over(len(x))](x, y, len(x), 2.0, **options)


def tuned(*blocks, **options):
    configs = [triton.Config({"BLOCK": block}, num_warps=1) for block in blocks]
    return triton.autotune(configs, key=["n"], **options)(scale_kernel)


@triton.jit
def centred(values, n):
    return values - tl.sum(values) / n


@triton.jit
def centre_kernel(X, Y, n, row_stride, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(X + row * row_stride + i, i < n, other=0.0)
    tl.store(Y + row * n + i, centred(values, n), i < n)


def centre(X, Y):
    rows, n = X.shape
    centre_kernel[(rows,)](X, Y, n, X.stride(0), BLOCK=triton.next_power_of_2(n))


@triton.jit
def matmul_kernel(A, B, C, m, n, k, SIDE: tl.constexpr, STEP: tl.constexpr):
    rows = (tl.program_id(0) * SIDE + tl.arange(0, SIDE))[:, None]
    cols = (tl.program_id(1) * SIDE + tl.arange(0, SIDE))[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, STEP):
        depth = start + tl.arange(0, STEP)
        a = tl.load(A + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), other=0.0)
        b = tl.load(B + depth[:, None] * n + cols, (depth[:, None] < k) & (cols < n), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(C + rows * n + cols, total, (rows < m) & (cols < n))


def matmul(A, B, C, side=64, step=32, **options):
    (m, k), n = A.shape, B.shape[1]
    grid = triton.cdiv(m, side), triton.cdiv(n, side)
    matmul_kernel[grid](A, B, C, m, n, k, side, step, **options)


@triton.jit
def odd_block_kernel(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 2, "too small")
    tl.store(x + tl.arange(0, BLOCK), 1)
