import math

import numpy as np
import pytest

import warplab as wl
from mutants import sizes
from support.kernels.triton_kernels import matmul, matmul_kernel, scale_kernel, tl, triton
from warplab.course.labs.lab24_triton import exercises

LARGER_PROBLEMS = {
    "triton.bias_relu": (exercises._bias_relu, sizes.IMAGES),
    "triton.softmax": (exercises._softmax_problem, [(530, 1021), (7, 5000)]),
    "triton.matmul": (sizes.half_matmul, [(496, 1008, 48), (261, 135, 333)]),
    "triton.fed_matmul": (sizes.half_matmul, [(496, 1008, 48), (144, 272, 592)]),
}


@pytest.fixture(autouse=True)
def a100(emulated_t4):
    wl.setup("A100", "emulator")


def says(verdict, status, words):
    assert verdict.status == status and words in str(verdict), verdict


def test_loads_per_thread():
    name = "triton.loads_per_thread"
    assert wl.check(name, lambda n, size, warps: math.ceil(n * size / warps / 512)).passed
    says(wl.check(name, lambda n, size, warps: n // warps // 32), "failed", "its elements")
    says(wl.check(name, lambda n, size, warps: n * size // warps // 512), "failed", "needs a load")


@triton.jit
def flat_kernel(X, bias, Y, size, n, MISTAKE: tl.constexpr):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(X + i, None if MISTAKE == "no mask" else i < size)
    x += tl.load(bias + (i // n if MISTAKE == "by row" else i % n), i < size)
    tl.store(Y + i, tl.where(x > 0, x, 0), i < size)


def bias_relu(mistake=""):
    return lambda X, bias, Y: flat_kernel[(triton.cdiv(X.numel(), 256),)](
        X, bias, Y, X.numel(), X.shape[1], mistake
    )


def test_bias_relu():
    assert wl.check("triton.bias_relu", bias_relu()).passed
    says(wl.check("triton.bias_relu", bias_relu("by row")), "failed", "picked by the row")
    says(wl.check("triton.bias_relu", bias_relu("no mask")), "failed", "x = tl.load(X + i, None")


@triton.jit
def softmax_kernel(X, Y, n, other, shift, RELOADS: tl.constexpr):
    i = tl.arange(0, 1024)
    at = tl.program_id(0) * n + i
    x = tl.load(X + at, i < n, other)
    largest = shift * tl.max(x)
    total = tl.sum(tl.exp(x - largest))
    if RELOADS:
        x = tl.load(X + at, i < n, volatile=True)
    tl.store(Y + at, tl.exp(x - largest) * (1 / total), i < n)


def softmax(other=-1e30, shift=1.0, reloads=False):
    return lambda X, Y: softmax_kernel[(len(X),)](
        X, Y, X.shape[1], other, shift, reloads, num_warps=8
    )


def test_softmax():
    assert wl.check("triton.softmax", softmax()).passed
    says(wl.check("triton.softmax", softmax(other=0.0)), "failed", "count as scores of 0")
    says(wl.check("triton.softmax", softmax(shift=0.0)), "failed", "exp overflows")
    says(wl.check("triton.softmax", softmax(reloads=True)), "right, but over budget", "row once")


def test_a_small_tile_without_a_pipeline_is_a_matmul_but_is_not_fed():
    def plain(A, B, C):
        matmul(A, B, C, num_stages=1)

    assert wl.check("triton.matmul", plain).passed
    verdict = wl.check("triton.fed_matmul", plain)
    says(verdict, "right, but over budget", "Make the tile larger")
    assert "Raise num_stages" in str(verdict)


def test_other_settings_feed_it_too():
    assert wl.check("triton.fed_matmul", lambda *x: matmul(*x, side=128, num_warps=8)).passed


def for_amd(side, step, **options):
    types = ["*fp16", "*fp16", "*fp32", *["i32"] * 3, *["constexpr"] * 2]
    source = triton.compiler.ASTSource(
        matmul_kernel,
        dict(zip(matmul_kernel.arg_names, types, strict=True)),
        {"SIDE": side, "STEP": step},
        {(position,): [["tt.divisibility", 16]] for position in range(6)},
    )
    target = triton.backends.compiler.GPUTarget("hip", "gfx942", 64)
    return lambda: triton.compile(source, target, {"num_warps": 8, **options})


def test_amd_matmul():
    name, x = "triton.amd_matmul", np.ones(16, np.float32)
    assert wl.check(name, for_amd(256, 16, num_stages=2)).passed
    says(wl.check(name, for_amd(256, 32, num_stages=4)), "failed", "96 KiB of shared memory")
    says(wl.check(name, for_amd(64, 32)), "failed", "Its tile is 64 × 64")
    says(
        wl.check(name, lambda: scale_kernel[(1,)](x, x, 16, 2.0)), "failed", "no kernel for an AMD"
    )
