"""Lanes that a masked load leaves undefined are a fault only if they reach a result."""

import numpy as np
import pytest

import warplab as wl
from support.faults import fault
from support.kernels.triton_kernels import tl, triton
from warplab.triton_bridge.compiling import rebuild_triton

torch = pytest.importorskip("torch")


@triton.jit
def lanes_kernel(x, y, n, USE: tl.constexpr):
    i = tl.arange(0, 128)
    scale = tl.load(x + i, i < n)
    values = tl.load(x + i, i < n, cache_modifier=".cg")
    if USE == "max":
        tl.store(y, tl.max(values))
    elif USE == "min":
        tl.store(y, tl.min(values))
    elif USE == "sum":
        tl.store(y, tl.sum(values))
    elif USE == "store":
        tl.store(y + i, values)
    elif USE == "where":
        tl.store(y, tl.sum(tl.where(i < n, values, 0)))
    tl.store(y + 128 + i, tl.sin(scale.to(tl.float32)), (i < n) & (scale != 0))


@pytest.mark.parametrize(
    ("use", "dtype"), [("max", "f4"), ("min", "f4"), ("sum", "i4"), ("store", "f2")]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_masked_lane_that_reaches_a_result(use, dtype, sign):
    x, y = np.full(128, 3 * sign, dtype), np.zeros(256, dtype)
    launch = lanes_kernel[(1,)]
    message = fault(wl.UninitializedError, lambda: launch(x, y, 127, use), "other=", "values = tl")
    assert "scale = " not in message
    launch(x, y, 128, use)


@pytest.mark.parametrize("use", ["where", "none"])
def test_masked_lanes_that_are_thrown_away(use):
    lanes_kernel[(1,)](np.ones(101, np.float16), y := np.zeros(256, np.float16), 101, use)
    assert y[0] == 101 * (use == "where") and y[128:229].all() and not y[229:].any()


@triton.jit
def dot_kernel(A, B, C, m, k):
    i = tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 32):
        a = tl.load(A + i[:, None] * k + start + i, (i[:, None] < m) & (start + i < k))
        b = tl.load(B + (start + i[:, None]) * 32 + i, start + i[:, None] < k, other=0.0)
        total += tl.dot(a, b)
    tl.store(C + i[:, None] * 32 + i, total, i[:, None] < m)


def test_masked_lanes_of_a_pipelined_load_on_tensor_cores():
    wl.setup("A100", "emulator")

    def product(m, k):
        A, B, C = np.ones((m, k), "f2"), np.ones((k, 32), "f2"), np.zeros((m, 32), "f4")
        assert "cp.async" in dot_kernel[(1,)](A, B, C, m, k).asm["ptx"] and (k == C).all()

    product(20, 64)
    fault(wl.UninitializedError, lambda: product(20, 48), "C[0, 0]", "a = tl.load")


def test_the_grader_sees_masked_lanes_too():
    x = np.ones(128, np.float32)
    kernel = wl.profile(lanes_kernel[(1,)], x, np.zeros(256, "f4"), 128, "max").launches[0].kernel
    rebuilt = rebuild_triton(kernel.name, kernel.origin, (7, 5))
    assert rebuilt.source.undefined_loads == kernel.source.undefined_loads != frozenset()
