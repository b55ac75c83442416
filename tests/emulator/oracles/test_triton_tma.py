"""Triton chooses each box and swizzle, and reads the tiles by its own idea of their layout."""

import numpy as np
import pytest

from support.kernels.triton_ptx import Descriptor, run_triton, triton

tl = triton.language


@triton.jit
def load_box(source, target, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    top = tl.program_id(0) * ROWS
    offsets = (top + tl.arange(0, ROWS))[:, None] * COLUMNS + tl.arange(0, COLUMNS)
    tl.store(target + offsets, source.load([top, 0]))


@triton.jit
def store_box(source, target, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    top = tl.program_id(0) * ROWS
    offsets = (top + tl.arange(0, ROWS))[:, None] * COLUMNS + tl.arange(0, COLUMNS)
    target.store([top, 0], tl.load(source + offsets))


@triton.jit
def matmul(a, b, c, k, SIDE: tl.constexpr, STEP: tl.constexpr):
    top, left = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, STEP):
        total = tl.dot(a.load([top, start]), b.load([start, left]), total)
    c.store([top, left], total)


@pytest.mark.parametrize("columns", [16, 32, 128], ids=lambda columns: f"{2 * columns} bytes")
def test_threads_agree_with_tma_on_each_swizzle(columns):
    """Threads take one end of each copy, so an error cannot cancel between a load and a store."""
    x = np.random.default_rng(0).standard_normal((27, columns)).astype(np.float16)
    loaded, stored = np.ones((32, columns), np.float16), np.zeros_like(x)
    box, constants = (16, columns), {"ROWS": 16, "COLUMNS": columns}
    run_triton(load_box, 90, (2,), [Descriptor(x, box), loaded], constants)
    np.testing.assert_array_equal(loaded, np.pad(x, ((0, 5), (0, 0))))
    run_triton(store_box, 90, (2,), [loaded, Descriptor(stored, box)], constants)
    np.testing.assert_array_equal(stored, x)


def test_a_pipelined_matmul():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(s).astype(np.float16) for s in ((80, 296), (296, 72)))
    c = np.zeros((80, 72), np.float32)
    arguments = [*(Descriptor(array, (64, 64)) for array in (a, b, c)), len(b)]
    ptx = run_triton(matmul, 90, (2, 2), arguments, {"SIDE": 64, "STEP": 64}, num_stages=3)
    assert "cp.async.bulk.tensor.2d" in ptx and "wgmma" in ptx
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-3)
