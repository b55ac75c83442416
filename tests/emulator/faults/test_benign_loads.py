"""A value that is thrown away, or that only seeds a compare-and-swap, is no race."""

import numpy as np
import pytest

import warplab as wl
from support.faults import cpp, fault, run_cpp

CLAMPED = """int v[3], n = 150;
for (int u = 0; u < 3; u++) v[u] = __ldcg(x + min(n - 1, t + 64 * u));
for (int u = 0; u < 3; u++) if (t + 64 * u < n) x[t + 64 * u] = 2 * v[u];
"""
MAXIMUM = """int seen = {load}, first = seen, guess;
do {{ guess = seen; seen = atomicCAS(y + t % 2, guess, max(t, guess)); }} while (seen != guess);
"""


def test_a_clamped_load_that_is_not_stored():
    x, _ = run_cpp(CLAMPED, size=150)
    assert x.tolist() == list(range(2, 302, 2))


def test_a_clamped_load_that_is_not_selected():
    body = """int sum = 0, n = y[0] + 40;
    int v = __ldcg(x + min(t, 39));
    sum += t < n ? v : 0;
    if (t < n) x[t] = 0;
    y[t + 1] = sum;"""
    assert run_cpp(body, size=65)[1][1:].tolist() == [*range(1, 41), *[0] * 24]


@pytest.mark.parametrize(
    "body",
    [
        CLAMPED + "if (t == 40) y[0] = v[2];",
        CLAMPED + "y[t] = t == 22 ? v[2] : 0;",
        CLAMPED + "y[t] = __shfl_down_sync(~0u, v[2], 1);",
        CLAMPED + "if (v[2] == 7) y[t] = 1;",
        CLAMPED + "if (y[t] == 0) y[t] = v[2];",
        CLAMPED + "for (int i = 0; i < y[t] + 2; ++i) y[64 + t] += v[2];",
        # The one that is used comes first, and many that are not come after it.
        "if (t == 22) y[0] = __ldcg(x + 149);" + CLAMPED,
    ],
)
def test_one_thread_that_uses_the_value_races(body):
    fault(wl.RaceError, lambda: run_cpp(body, size=150), "x[149]")


@pytest.mark.parametrize("load", ["y[t % 2]", "__ldcg(y + t % 2)", "*(volatile int*)(y + t % 2)"])
def test_the_seed_of_a_swap(load):
    _, y = run_cpp(MAXIMUM.format(load=load) + "x[blockIdx.x * 64 + t] = guess;", blocks=2)
    assert y[:2].tolist() == [62, 63]


@pytest.mark.parametrize(
    "more", ["x[t] = first;", "if (t == 5) y[0] = 9;", "x[t] = __ldcg(y + 1);"]
)
def test_races_beside_a_swap(more):
    fault(wl.RaceError, lambda: run_cpp(MAXIMUM.format(load="__ldcg(y + t % 2)") + more), "y[")


@pytest.mark.parametrize(("array", "load"), [("x", "x[1]"), ("x", "__ldcg(x + 1)"), ("s", "s[1]")])
def test_a_swap_of_16_bits(array, load):
    body = f"""__shared__ unsigned short s[4];
    int t = threadIdx.x;
    if (t < 4) s[t] = 0;
    __syncthreads();
    unsigned short seen = {load}, guess;
    do {{
        guess = seen;
        seen = atomicCAS(&{array}[1], guess, (unsigned short)(guess + 1));
    }} while (seen != guess);
    if (t == 0) {array}[0] = 7;
    __syncthreads();
    if (t < 4) x[t] = {array}[t];"""
    cpp(body, "unsigned short* x")((1,), (30,), (x := np.zeros(4, np.uint16),))
    assert x.tolist() == [7, 30, 0, 0]
