"""Matrix products whose every layout and wait was chosen by Triton's compiler."""

import re

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import BFLOAT16
from support.kernels.triton_ptx import Descriptor, run_triton, triton

tl = triton.language


@triton.jit
def product(
    A,
    B,
    C,
    K,
    SIDE: tl.constexpr,
    STEP: tl.constexpr,
    A_BY_ROWS: tl.constexpr,
    B_BY_ROWS: tl.constexpr,
    TOTAL: tl.constexpr,
):
    """Each program makes SIDE rows of C, which is SIDE wide."""
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), TOTAL)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        a = tl.load(A + (rows * K + k[None, :] if A_BY_ROWS else k[None, :] * 2 * SIDE + rows))
        b = tl.load(B + (k[:, None] * SIDE + columns if B_BY_ROWS else columns * K + k[:, None]))
        total = tl.dot(a, b, total, out_dtype=TOTAL)
    tl.store(C + rows * SIDE + columns, total)


def check_product(
    architecture, dtype, total="f4", side=64, step=32, by_rows=(True, True), **options
):
    rng, k = np.random.default_rng(0), 5 * step
    A, B = rng.integers(-3, 4, (2 * side, k)), rng.integers(-3, 4, (k, side))
    a, b = (
        np.ascontiguousarray(matrix if is_by_rows else matrix.T).astype(dtype)
        for matrix, is_by_rows in zip((A, B), by_rows, strict=True)
    )
    C = np.zeros((2 * side, side), total)
    constants = {"SIDE": side, "STEP": step, "A_BY_ROWS": by_rows[0], "B_BY_ROWS": by_rows[1]}
    constants["TOTAL"] = {"f4": tl.float32, "f2": tl.float16, "i4": tl.int32}[total]
    ptx = run_triton(product, architecture, (2,), (a, b, C, k), constants, **options)
    np.testing.assert_array_equal(C, A @ B)
    return ptx


@pytest.mark.parametrize(
    ("dtype", "total", "by_rows", "spelling"),
    [
        ("f2", "f4", (True, True), "m16n8k16.row.col.f32.f16.f16.f32"),
        ("f2", "f2", (False, False), "m16n8k16.row.col.f16.f16.f16.f16"),
        (BFLOAT16, "f4", (True, False), "m16n8k16.row.col.f32.bf16.bf16.f32"),
        ("f4", "f4", (True, False), "m16n8k8.row.col.f32.tf32.tf32.f32"),
        ("i1", "i4", (True, False), "m16n8k32.row.col.satfinite.s32.s8.s8.s32"),
        ("float8_e4m3fn", "f4", (True, False), "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
    ],
)
def test_mma_and_ldmatrix(dtype, total, by_rows, spelling):
    architecture = 89 if "e4m3" in spelling else 80
    ptx = check_product(architecture, dtype, total, by_rows=by_rows, num_stages=1)
    assert f"mma.sync.aligned.{spelling}" in ptx and "ldmatrix" in ptx


@pytest.mark.parametrize(
    ("dtype", "total", "side", "step", "by_rows", "warps", "spelling"),
    [
        ("f2", "f4", 64, 64, (True, True), 4, "m64n64k16.f32.f16.f16"),
        ("f2", "f2", 64, 32, (True, False), 4, "m64n64k16.f16.f16.f16"),
        (BFLOAT16, "f4", 128, 16, (False, False), 8, "m64n128k16.f32.bf16.bf16"),
        ("f4", "f4", 64, 16, (True, False), 4, "m64n64k8.f32.tf32.tf32"),
        ("i1", "i4", 64, 128, (True, False), 4, "m64n64k32.s32.s8.s8"),
        ("float8_e5m2", "f4", 64, 32, (True, False), 4, "m64n64k32.f32.e5m2.e5m2"),
    ],
)
def test_wgmma(dtype, total, side, step, by_rows, warps, spelling):
    ptx = check_product(90, dtype, total, side, step, by_rows, num_warps=warps, num_stages=1)
    assert f"wgmma.mma_async.sync.aligned.{spelling}" in ptx


def test_a_pipeline_of_copies_into_mma():
    ptx = check_product(80, "f2", num_stages=3)
    assert "cp.async.cg" in ptx and "mma.sync" in ptx


def test_a_pipeline_of_copies_into_wgmma():
    """Triton leaves out the proxy fence that the PTX ISA asks for after a cp.async."""
    ptx = check_product(90, "f2", num_stages=3)
    assert "cp.async.cg" in ptx and "wgmma.wait_group.sync.aligned 1" in ptx


@triton.jit
def two_products(A, B, C):
    """As in attention, the first product stays in registers to be the second's A."""
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    b = tl.load(B + square)
    first = tl.dot(tl.load(A + square), b).to(tl.float16)
    tl.store(C + square, tl.dot(first, tl.trans(b)).to(tl.float16))


def test_a_result_as_the_next_operand():
    A, B = np.random.default_rng(0).integers(-1, 2, (2, 64, 64)).astype("f2")
    C = np.zeros_like(A)
    ptx = run_triton(two_products, 90, (1,), (A, B, C), {})
    np.testing.assert_array_equal(C, A @ B @ B.T)
    assert re.search(r"wgmma.mma_async.*\}, *\{", ptx)


@triton.jit
def product_by_tma(A, B, C, K, SPECIALISES: tl.constexpr):
    row, total = tl.program_id(0) * 64, tl.zeros((64, 128), tl.float32)
    for k in tl.range(0, K, 64, warp_specialize=SPECIALISES):
        total = tl.dot(A.load([row, k]), B.load([k, 0]), total)
    tl.store(C + (row + tl.arange(0, 64)[:, None]) * 128 + tl.arange(0, 128)[None, :], total)


def check_product_by_tma(specialises, edit=str):
    rng = np.random.default_rng(0)
    A, B = (rng.integers(-2, 3, shape).astype("f4") for shape in ((128, 320), (320, 128)))
    C = np.zeros((128, 128), "f4")
    boxes = (A.astype("f2"), (64, 64)), (B.astype("f2"), (64, 128))
    arguments = [*(Descriptor(*each) for each in boxes), C, 320]
    constants = {"SPECIALISES": specialises}
    ptx = run_triton(product_by_tma, 90, (2,), arguments, constants, edit, num_stages=3)
    np.testing.assert_array_equal(C, A @ B)
    return ptx


@pytest.mark.parametrize("specialises", [False, True])
def test_tma_into_wgmma(specialises):
    ptx = check_product_by_tma(specialises)
    assert "wgmma" in ptx and ("setmaxnreg" in ptx) == specialises


def test_a_weaker_wait_is_noticed():
    def weaken(ptx):
        return ptx.replace("wgmma.wait_group.sync.aligned 1", "wgmma.wait_group.sync.aligned 2")

    with pytest.raises(wl.RaceError, match="a wgmma may still be reading"):
        check_product_by_tma(False, weaken)
